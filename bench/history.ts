// Times the lookup of one job in a history of 2,000,000, on each store, while jobs end and the oldest are pruned.
// The time is that of the whole call through the access point, of which the manager's is a part.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { AdRecord } from "../src/languages/classad/index.ts";
import type { JobId } from "../src/languages/joblog/events.ts";
import type { Selection } from "../src/protocol/requests.ts";
import { ENDS_A_SECOND, fillHistory, siteWithOnePastJob } from "./site/past-jobs.ts";
import type { Site } from "./site/site.ts";
import { clusterOf } from "./site/workload.ts";
import type { Bench } from "./support/bench.ts";
import { percentile } from "./support/measures.ts";
import { onEachStore, type StoreChoice } from "./support/stores.js";

const OWNER = "user0";
/** Long enough for several rounds of pruning. */
const LOOKING_MS = 16_000;
const QUIET_LOOKUPS = 500;
const PAUSE_MS = 5;
const ENDING_CLUSTERS = 20;

const WAYS: Record<string, (id: JobId) => Selection> = {
  "by id": (id) => ({ targets: [id] }),
  "by a constraint": ({ cluster, proc }) => ({ constraint: `ClusterId == ${cluster} && ProcId == ${proc}` }),
};

export default function history(bench: Bench): Promise<void> {
  const size = bench.sized(2_000_000);
  return onEachStore(bench, async (choice) => {
    const site = await siteWithOnePastJob(bench.folder, `${choice.knobs}\nKUNTUR_HISTORY_MAX_JOBS = ${size}`, OWNER);
    try {
      const ids = idsOf(size);
      await fillHistory(site, choice, OWNER, ids);
      await measure(bench, choice, site, ids);
    } finally {
      await site.close();
    }
  });
}

/** A tenth of the jobs are one cluster. The others are clusters of 1 to 200. */
function idsOf(size: number): JobId[] {
  const ids: JobId[] = [];
  const add = (cluster: number, count: number): void => {
    for (let proc = 0; proc < count && ids.length < size; proc++) ids.push({ cluster, proc });
  };
  let cluster = 2;
  for (; ids.length < 0.9 * size; cluster++) add(cluster, 1 + (cluster % 200));
  add(cluster, size);
  return ids;
}

async function lookUp(site: Site, selection: Selection): Promise<AdRecord[]> {
  const { rows, next } = await site.queueOf(OWNER).call({ kind: "queryHistory", selection });
  assert.equal(next, undefined, "the answer took more than one call");
  return rows;
}

/** Returns the milliseconds that it took. */
async function findOne(site: Site, ids: JobId[], selectionOf: (id: JobId) => Selection): Promise<number> {
  // The older half may be pruned meanwhile.
  const id = ids[Math.floor((ids.length * (1 + Math.random())) / 2)] ?? assert.fail();
  const startMs = performance.now();
  const rows = await lookUp(site, selectionOf(id));
  const tookMs = performance.now() - startMs;
  const found = rows.map(({ ClusterId, ProcId }) => ({ cluster: ClusterId, proc: ProcId }));
  assert.deepEqual(found, [id]);
  return tookMs;
}

async function measure({ figure, note }: Bench, { name }: StoreChoice, site: Site, ids: JobId[]): Promise<void> {
  note(`${name}: ${ids.length} past jobs`);
  const ways = Object.entries(WAYS).map(([way, selectionOf]) => ({ way, selectionOf, timesMs: [] as number[] }));
  for (const { way, selectionOf } of ways) {
    const [timesMs, { cpuSeconds }] = [[] as number[], site.manager];
    while (timesMs.length < QUIET_LOOKUPS) timesMs.push(await findOne(site, ids, selectionOf));
    figure(`${name}, ${way}: median in a quiet pool`, percentile(timesMs, 0.5), "ms", { atMost: 10 });
    figure(`${name}, ${way}: the manager's CPU`, (1000 * (site.manager.cpuSeconds - cpuSeconds)) / QUIET_LOOKUPS, "ms");
  }

  note(`${name}: while ${ENDS_A_SECOND} jobs end a second, and as many are pruned`);
  for (let count = 0; count < ENDING_CLUSTERS; count++) await site.submit(OWNER, clusterOf(0));
  for (const endMs = performance.now() + LOOKING_MS; performance.now() < endMs; await sleep(PAUSE_MS))
    for (const { selectionOf, timesMs } of ways) timesMs.push(await findOne(site, ids, selectionOf));
  assert.deepEqual(await lookUp(site, { targets: ids.slice(0, 1) }), [], "the oldest job was not pruned");
  for (const { way, timesMs } of ways) {
    figure(`${name}, ${way}: median`, percentile(timesMs, 0.5), "ms");
    figure(`${name}, ${way}: 99th percentile`, percentile(timesMs, 0.99), "ms", { atMost: 10 });
  }
}
