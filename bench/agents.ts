// Times job starts on 1,000 real agents over TLS, on each store. Then it kills the manager in the middle of more jobs.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { draftOf } from "./site/drafts.ts";
import { CORES_PER_AGENT, Fleet, MEAN_JOB_MS } from "./site/fleet.ts";
import { Site, until } from "./site/site.ts";
import type { Bench } from "./support/bench.ts";
import { freePort, onEachStore, type StoreChoice } from "./support/stores.js";

const STARTS_A_SECOND = { SQLite: 2000, PostgreSQL: 1000 };
const USERS = ["ann", "bob", "cy", "dee"];
const DESCRIPTION = "executable = work.sh\narguments = $(Process)\nlog = work.log\nshould_transfer_files = YES";

export default function agents(bench: Bench): Promise<void> {
  return onEachStore(bench, async (store) => {
    const address = `127.0.0.1:${await freePort()}`;
    const knobs = `${store.knobs}\nCOLLECTOR_HOST = ${address}\nMAX_JOBS_RUNNING = 1000000\nALLOW_ADMINISTRATOR = *\nALLOW_DAEMON = *`;
    const site = new Site(bench.folder, knobs);
    const fleet = new Fleet(site.manager, address);
    try {
      await measure(bench, store, site, fleet);
    } finally {
      fleet.close();
      await site.close();
    }
  });
}

async function measure({ sized, scale, figure, note }: Bench, { name }: StoreChoice, site: Site, fleet: Fleet) {
  const { manager } = site;
  const [agentCount, timedJobs, laterJobs] = [sized(1000), USERS.length * sized(15_000), USERS.length * sized(4000)];
  note(`${name}: ${agentCount} agents of ${CORES_PER_AGENT} cores, and ${timedJobs} jobs of about ${MEAN_JOB_MS} ms`);
  await fleet.enlist(agentCount);
  await until(() => fleet.answered.size === agentCount);

  const drafts = draftsOf(timedJobs);
  const [startMs, cpuSeconds, ownCpu] = [performance.now(), manager.cpuSeconds, process.cpuUsage()];
  await submit(site, drafts);
  await until(() => fleet.launches.length >= timedJobs);
  const rate = timedJobs / ((performance.now() - startMs) / 1000);
  await until(() => site.logged.terminated === timedJobs);
  const { user, system } = process.cpuUsage(ownCpu);
  figure(`${name}: starts, from the submit on`, rate, "a second", {
    atLeast: STARTS_A_SECOND[name] * Math.min(1, scale),
  });
  figure(`${name}: the manager's CPU for a job`, (1000 * (manager.cpuSeconds - cpuSeconds)) / timedJobs, "ms");
  figure(`${name}: the agents' and the access point's`, (user + system) / 1000 / timedJobs, "ms");
  figure(`${name}: the manager's peak memory`, manager.memory.peakMib, "MiB");

  await submit(site, draftsOf(laterJobs));
  await until(() => fleet.launches.length >= timedJobs + laterJobs / 2);
  await manager.kill();
  const killedAtMs = performance.now();
  manager.start();
  (await manager.dial()).close();
  fleet.answered.clear();
  await until(() => fleet.answered.size === agentCount);
  figure(`${name}: from kill -9 until every agent is back`, (performance.now() - killedAtMs) / 1000, "s");
  await proveEachRanOnce(site, fleet, timedJobs + laterJobs);
}

function draftsOf(jobs: number) {
  return USERS.map((user) => ({ user, draft: draftOf(`${DESCRIPTION}\nqueue ${jobs / USERS.length}`, user) }));
}

async function submit(site: Site, drafts: ReturnType<typeof draftsOf>): Promise<void> {
  for (const { user, draft } of drafts) await site.submit(user, draft);
}

async function proveEachRanOnce(site: Site, { launches, stops }: Fleet, jobs: number): Promise<void> {
  const queue = site.queueOf("ann");
  await until(() => launches.length >= jobs);
  for (let isEmpty = false; !isEmpty; await sleep(100))
    isEmpty = (await queue.call({ kind: "queryJobs", selection: {}, limit: 1 })).rows.length === 0;
  const completed: string[] = [];
  const selection = { constraint: "JobStatus == 4 && ExitCode == 0 && NumJobStarts == 1" };
  let after: string | undefined;
  do {
    const page = await queue.call({ kind: "queryHistory", selection, projection: ["ClusterId", "ProcId"], after });
    completed.push(
      ...page.rows.map(({ ClusterId, ProcId }) => `${JSON.stringify(ClusterId)}.${JSON.stringify(ProcId)}`),
    );
    after = page.next;
  } while (after !== undefined);
  assert.equal(stops, 0, "running jobs were killed");
  assert.equal(new Set(completed).size, jobs, "jobs are missing from the history");
  assert.deepEqual(launches.toSorted(), completed.toSorted(), "the history is not what was launched");
}
