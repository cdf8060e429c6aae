import { setTimeout as sleep } from "node:timers/promises";
import type { Connection } from "../../client/connection.ts";
import { Status } from "../../core/queue/job.ts";
import type { ClusterDraft } from "../../languages/submit/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest, Selection } from "../../protocol/requests.ts";
import type { Counts } from "./progress.ts";
import { anyWaitsForTime } from "./waiting.ts";

export interface Watch {
  readonly queue: Connection<QueueRequest>;
  readonly clusters: readonly ClusterDraft[];
  /** No other machine will come, so jobs that wait while nothing runs would wait for ever. */
  readonly isPersonal: boolean;
  readonly signal: AbortSignal;
  readonly isMachineTesting: () => Promise<boolean>;
  readonly update: (counts: Counts) => void;
}

const SHORTEST_PAUSE_MS = 25;
const MAX_PAUSE_MS = 250;
/** Longer than the manager takes to apply a job's `periodic_release`, or to match it once a slot is free. */
export const STALL_MS = 3000;

export function selectionOf(clusters: readonly ClusterDraft[]): Selection {
  return { targets: clusters.map(({ id }) => ({ cluster: id })) };
}

/** Follows the jobs until none of them will move without help, and returns the last counts. */
export async function watchJobs(watch: Watch): Promise<Counts> {
  const mayBeReleased = watch.clusters.some(({ template }) => typeof template.PeriodicRelease === "object");
  let lastMovedMs = performance.now();
  for (let pauseMs = SHORTEST_PAUSE_MS; ; pauseMs = Math.min(MAX_PAUSE_MS, pauseMs + 5)) {
    const { counts, idle, anythingRuns } = await takeStock(watch);
    watch.update(counts);
    if (counts.running > 0 || (idle > 0 && (anythingRuns || !watch.isPersonal))) lastMovedMs = performance.now();
    const mayStillMove = counts.running + idle > 0 || (counts.held > 0 && mayBeReleased);
    if (!mayStillMove || watch.signal.aborted) return counts;
    if (performance.now() - lastMovedMs > STALL_MS) {
      const isEarly =
        (await watch.isMachineTesting()) || (await anyWaitsForTime(watch.queue, selectionOf(watch.clusters)));
      if (!isEarly) return counts;
      lastMovedMs = performance.now();
    }
    await sleep(pauseMs);
  }
}

async function takeStock({ queue, clusters }: Watch): Promise<{ counts: Counts; idle: number; anythingRuns: boolean }> {
  const tally: number[] = [];
  const lastProcs = new Map<unknown, number>();
  let anythingRuns = false;
  const request = { kind: "groupJobs" as const, selection: selectionOf(clusters), projection: ["ClusterId"] };
  for await (const { rows, totals } of pagesOf((paging) => queue.call({ ...request, ...paging }))) {
    anythingRuns = Boolean(totals.all[Status.running]);
    for (const { ad, lastProc, counts } of rows) {
      lastProcs.set(ad.ClusterId, lastProc);
      for (const [status, count] of counts.entries()) tally[status] = (tally[status] ?? 0) + count;
    }
  }
  const countOf = (status: Status): number => tally[status] ?? 0;
  const [idle, held] = [countOf(Status.idle), countOf(Status.held)];
  // A job that is removed or complete is not over until it has left the queue, unless it has asked to stay.
  const staying = clusters.some(({ template }) => template.LeaveJobInQueue);
  const running =
    countOf(Status.running) +
    countOf(Status.suspended) +
    (staying ? 0 : countOf(Status.removed) + countOf(Status.completed));
  let total = 0;
  let unmaterialized = 0;
  for (const { id, template, jobs } of clusters) {
    const isLate = "JobMaterializeLimit" in template || "JobMaterializeMaxIdle" in template;
    total += jobs.length;
    unmaterialized += isLate ? jobs.length - 1 - (lastProcs.get(id) ?? jobs.length - 1) : 0;
  }
  return { counts: { total, done: total - unmaterialized - idle - held - running, running, held }, idle, anythingRuns };
}
