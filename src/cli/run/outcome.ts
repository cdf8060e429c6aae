// What `kuntur run --json` prints.
import { resolve } from "node:path";
import type { ClusterDraft } from "../../languages/submit/index.ts";
import type { DagOutcome } from "./dag.ts";
import type { Failure } from "./failures.ts";
import type { Counts } from "./watch.ts";

export function outcomeAsJson(clusters: readonly ClusterDraft[], counts: Counts, failures: readonly Failure[]): object {
  return {
    succeeded: failures.length === 0,
    clusters: clusters.map(({ id }) => id),
    total: counts.total,
    done: counts.done,
    failures: failures.map(({ cluster, proc, ...rest }) => ({ id: `${cluster}.${proc}`, ...rest })),
  };
}

/** It counts nodes, and its `failures` are the jobs that keep it from going on. */
export function dagOutcomeAsJson(
  clusters: readonly ClusterDraft[],
  { counts, ended, stuck }: DagOutcome,
  report: string,
): object {
  return {
    ...outcomeAsJson(clusters, counts, stuck),
    succeeded: ended?.number("ExitCode") === 0,
    nodeFailures: ended?.string("KunturDagFailures")?.match(/.+/g) ?? [],
    report: resolve(report),
  };
}
