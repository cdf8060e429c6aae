// Times the summary of a finished sweep of 100,000 jobs, on each store, and how long others wait for the manager meanwhile.
// The time is that of the whole call through the access point.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { SweepSummary } from "../src/protocol/explanations.ts";
import { fillHistory, siteWithOnePastJob } from "./site/past-jobs.ts";
import type { Site } from "./site/site.ts";
import type { Bench } from "./support/bench.ts";
import { percentile } from "./support/measures.ts";
import { onEachStore } from "./support/stores.js";

const OWNER = "user0";
const CLUSTER = 2;
const ROUNDS = 5;
const FAILING_EVERY = 50;
const PAUSE_MS = 5;

export default function sweep(bench: Bench): Promise<void> {
  const size = bench.sized(100_000);
  const failed = Math.ceil(size / FAILING_EVERY);
  const ids = Array.from({ length: size }, (_, proc) => ({ cluster: CLUSTER, proc }));
  return onEachStore(bench, async (choice) => {
    const site = await siteWithOnePastJob(bench.folder, choice.knobs, OWNER);
    try {
      await fillHistory(site, choice, OWNER, ids, (proc) => ({
        Args: `--sample ${proc}`,
        ExitCode: proc % FAILING_EVERY === 0 ? 1 + (proc % 3) : 0,
        ResidentSetSize: 100_000 + proc,
      }));
      const [timesMs, waitsMs]: [number[], number[]] = [[], []];
      const { cpuSeconds } = site.manager;
      while (timesMs.length < ROUNDS) {
        const { summary, tookMs } = await sumUpWhileAsking(site, waitsMs);
        assert.deepEqual([summary.succeeded, summary.failed], [size - failed, failed]);
        assert.equal(summary.failures.length, Math.min(3, failed));
        timesMs.push(tookMs);
      }
      bench.note(`${choice.name}: ${size} jobs, of which ${failed} failed`);
      bench.figure(`${choice.name}: the summary, median`, percentile(timesMs, 0.5), "ms", { atMost: 1000 });
      bench.figure(`${choice.name}: the manager's CPU`, (1000 * (site.manager.cpuSeconds - cpuSeconds)) / ROUNDS, "ms");
      bench.figure(`${choice.name}: the longest wait for another answer`, Math.max(...waitsMs), "ms", { atMost: 100 });
    } finally {
      await site.close();
    }
  });
}

async function sumUpWhileAsking(site: Site, waitsMs: number[]): Promise<{ summary: SweepSummary; tookMs: number }> {
  const queue = site.queueOf(OWNER);
  const startMs = performance.now();
  const summing = queue
    .call({ kind: "whyCluster", cluster: CLUSTER })
    .then((summary) => ({ summary, tookMs: performance.now() - startMs }));
  for (;;) {
    const askedMs = performance.now();
    await queue.call({ kind: "queryJobs", selection: {} });
    waitsMs.push(performance.now() - askedMs);
    const result = await Promise.race([summing, sleep(PAUSE_MS)]);
    if (result) return result;
  }
}
