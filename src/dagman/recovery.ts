import { UserError } from "../base/errors.ts";
import { Status } from "../core/queue/job.ts";
import { ClassAd } from "../languages/classad/index.ts";
import type { DagNode } from "../languages/dag/index.ts";
import { pagesOf } from "../protocol/pages.ts";
import type { JournalEntry } from "./journal.ts";
import type { DagRun } from "./own-job.ts";
import type { JobEvent } from "./workflow/node-jobs.ts";

const ENDING_ATTRIBUTES = ["ProcId", "JobStatus", "ExitBySignal", "ExitSignal", "ExitCode", "RemoveReason"];

/** Brings the workflow to where an earlier process left it, and does nothing else. */
export function replay({ workflow, jobs, pauses, files, report }: DagRun, entries: readonly JournalEntry[]): void {
  report.say("Running in RECOVERY mode...");
  for (const entry of entries) {
    if (entry.kind === "begun" || entry.kind === "finished" || entry.kind === "saved") continue;
    const node = "node" in entry ? workflow.named(entry.node) : undefined;
    if (entry.kind === "clusters") {
      if (node) jobs.add(node, entry.clusters);
      for (const event of entry.past ?? []) jobs.see(event);
    } else if (entry.kind === "paused") {
      if (node) pauses.restore(node, entry);
    } else if (workflow.step(entry)) {
      if (node) jobs.forget(node);
      if (node) pauses.end(node);
    } else {
      throw new UserError({
        code: "dag-changed",
        problem: `the DAG has changed so that ${files.journal} no longer fits it, at node ${"node" in entry && entry.node}`,
        cure: "undo the change, or remove the DAG's job and submit it again with -force",
      });
    }
  }
  report.say("...done with RECOVERY mode");
}

/**
 * For nodes that may or may not have been submitted: those whose jobs are not in the queue, with the events of any that
 * they had. Their ids are revoked first, so that no submission that is still on its way can make the answer wrong.
 */
export async function traceAbsent(
  run: DagRun,
  nodes: readonly DagNode[],
): Promise<{ absent: DagNode[]; events: JobEvent[] }> {
  const { queue, jobs, files } = run;
  const idsOf = (node: DagNode): number[] => jobs.clustersOf(node).map(({ id }) => id);
  const clusters = nodes.flatMap(idsOf);
  await queue.call({ kind: "revokeClusters", clusters });
  const queued = new Set<unknown>();
  const selection = { targets: clusters.map((cluster) => ({ cluster })), mine: true };
  for await (const { rows } of pagesOf((paging) =>
    queue.call({ kind: "groupJobs", selection, projection: ["ClusterId"], ...paging }),
  ))
    for (const { ad } of rows) queued.add(ad.ClusterId);
  const absent = nodes.filter((node) => !idsOf(node).some((id) => queued.has(id)));

  // A job leaves the queue only after its last event has been written.
  const unended = new Map(absent.flatMap((node) => jobs.clustersOf(node).map(({ id, size }) => [id, size])));
  const events: JobEvent[] = [];
  if (absent.length === 0) return { absent, events };
  files.touchNodesLog();
  for await (const batch of run.host.followLog(files.nodesLog, { signal: AbortSignal.abort() })) {
    for (const event of batch.events) {
      const count = unended.get(event.cluster);
      if (count === undefined) continue;
      events.push(event);
      if (event.kind === "terminated" || event.kind === "aborted") unended.set(event.cluster, count - 1);
    }
  }
  for (const [cluster, count] of unended)
    if (count > 0) for await (const event of pastEndings(run, cluster)) events.push(event);
  return { absent, events };
}

/** The history stands in for a log that has been deleted. */
async function* pastEndings({ queue }: DagRun, cluster: number): AsyncGenerator<JobEvent> {
  const selection = { targets: [{ cluster }], mine: true };
  const request = { kind: "queryHistory" as const, selection, projection: ENDING_ATTRIBUTES };
  for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging }))) {
    for (const ad of rows.map((row) => ClassAd.fromRecord(row))) {
      const job = { cluster, proc: ad.number("ProcId") ?? 0 };
      const exit = ad.boolean("ExitBySignal")
        ? ({ kind: "signal", signal: ad.number("ExitSignal") ?? 0, dumpedCore: false } as const)
        : ({ kind: "code", code: ad.number("ExitCode") ?? 1 } as const);
      const wasRemoved = ad.number("JobStatus") === Status.removed;
      yield wasRemoved
        ? { ...job, kind: "aborted", reason: ad.string("RemoveReason") }
        : { ...job, kind: "terminated", exit };
    }
  }
}
