// What `kuntur run` says when its jobs have ended.
import { printError } from "../../client/command.ts";
import type { Connection } from "../../client/connection.ts";
import type { PreparedDag } from "../../dagman/prepare-dag.ts";
import { ClassAd, ListValue } from "../../languages/classad/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest, Selection } from "../../protocol/requests.ts";
import { queuedAndPastJobs } from "../jobs/search.ts";
import { jobIdOf } from "../listing/job-id.ts";
import { printable } from "../listing/text.ts";
import { counted } from "../orders/describe.ts";
import type { Counts } from "./progress.ts";
import { type Submitted, selectionOf } from "./submit.ts";
import type { DagOutcome, Failure } from "./watch.ts";

const MAX_FAILURES_LISTED = 20;

export function printFailures(failures: readonly Failure[], labelOf = (_failure: Failure): string => ""): void {
  for (const failure of failures.slice(0, MAX_FAILURES_LISTED))
    printError(`Job ${failure.cluster}.${failure.proc}${labelOf(failure)} ${failure.cause}\n`);
  if (failures.length > MAX_FAILURES_LISTED) printError(`... and ${failures.length - MAX_FAILURES_LISTED} more.\n`);
}

export function mendingAdvice(cluster: number): string {
  return `\`kuntur why ${cluster}\` sums them up, and \`kuntur retry ${cluster}\` runs the failed jobs again.\n`;
}

/** Returns the exit status. */
export function printTally(failures: readonly Failure[], { total }: Counts): number {
  const jobs = counted(total, "job");
  printError(failures.length > 0 ? `${failures.length} of ${jobs} failed.\n` : `${jobs} succeeded.\n`);
  return failures.length > 0 ? 1 : 0;
}

export async function printNotes({ queue, clusters }: Submitted): Promise<void> {
  printError(await growthNote(queue, selectionOf(clusters)));
  printError(await leftBehindNotes(queue, selectionOf(clusters)));
}

const GROWN = "JobStatus == 4 && NumRequestRetries > 0 && OriginalRequestMemory =!= undefined";

/** Describes the jobs that finished only once they had more memory, if there are any. */
async function growthNote(queue: Connection<QueueRequest>, selection: Selection): Promise<string> {
  const request = {
    kind: "queryHistory" as const,
    selection: { ...selection, constraint: GROWN },
    projection: ["RequestMemory"],
  };
  let [count, maxMiB] = [0, 0];
  for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging }))) {
    count += rows.length;
    for (const row of rows) maxMiB = Math.max(maxMiB, ClassAd.fromRecord(row).number("RequestMemory") ?? 0);
  }
  const jobs = count === 1 ? "1 job ran out of memory and was" : `${count} jobs ran out of memory and were`;
  return count === 0 ? "" : `${jobs} run again with more; --memory ${maxMiB}MB would avoid that.\n`;
}

/** Says how the DAG has ended, and returns the exit status. */
export function concludeDag(
  { files }: PreparedDag,
  id: number | undefined,
  { counts, ended, stuck }: DagOutcome,
): number {
  if (!ended) {
    printFailures(stuck);
    printError(`The DAG waits in the queue, and continues once that is fixed; \`kuntur rm ${id}\` removes it.\n`);
    return 1;
  }
  const nodes = counts.total === 1 ? "node" : "nodes";
  const failures = ended.string("KunturDagFailures");
  if (failures) printError(`${failures}\n`);
  if (ended.number("ExitCode") === 0) {
    // Otherwise the next run would skip the nodes that an earlier, failed one had done.
    files.retireRescuesAfter(0);
    printError(`${counts.done === counts.total ? "" : `${counts.done} of `}${counts.total} ${nodes} succeeded.\n`);
    return 0;
  }
  const removal = ended.string("RemoveReason");
  printError(
    `The DAG ${removal ? `was removed (${removal})` : "failed"} with ${counts.done} of ${counts.total} ${nodes} done; see ${files.report}. ` +
      "Run it again to do the rest.\n",
  );
  return 1;
}

const FOLDERS = "KunturLeftFolders";
const SKIPPED = "KunturSkippedFiles";
const KEPT_UNTIL = "KunturKeptUntil";
const MAX_NAMES_SHOWN = 5;

/** Describes what finished jobs made and did not return, if there is any. `since` ends the search of the history. */
export async function leftBehindNotes(
  queue: Connection<QueueRequest>,
  selection: Selection,
  since?: string,
): Promise<string> {
  const constraint = `(${FOLDERS} =!= undefined || ${SKIPPED} =!= undefined) && (${selection.constraint ?? "true"})`;
  const jobs = await queuedAndPastJobs(queue, { ...selection, constraint }, [FOLDERS, SKIPPED, KEPT_UNTIL], since);
  return foldersNote(jobs.filter((ad) => ad.has(FOLDERS))) + skippedNote(jobs.filter((ad) => ad.has(SKIPPED)));
}

function foldersNote(jobs: readonly ClassAd[]): string {
  if (jobs.length === 0) return "";
  const kept = jobs.find((ad) => ad.has(KEPT_UNTIL));
  const what = jobs.length === 1 ? "them" : "those of one job";
  const fetch = kept ? `For a limited time, \`kuntur fetch ${jobIdOf(kept)}\` brings ${what}.` : "They were not kept.";
  return (
    `Folders of ${whose(jobs)} did not return: ${namesIn(jobs, FOLDERS)}. ` +
    `${fetch} To get a folder back, list it in transfer_output_files.\n`
  );
}

function skippedNote(jobs: readonly ClassAd[]): string {
  return jobs.length === 0 ? "" : `WARNING: files of ${whose(jobs)} were not transferred: ${namesIn(jobs, SKIPPED)}\n`;
}

function whose(jobs: readonly ClassAd[]): string {
  return jobs.length === 1 && jobs[0] ? `job ${jobIdOf(jobs[0])}` : `${jobs.length} jobs`;
}

function namesIn(jobs: readonly ClassAd[], attribute: string): string {
  const lists = jobs.map((ad) => ad.evaluate(attribute)).filter((list) => list instanceof ListValue);
  const names = [...new Set(lists.flatMap((list) => list.values().filter((item) => typeof item === "string")))];
  const more = names.length > MAX_NAMES_SHOWN ? ` and ${names.length - MAX_NAMES_SHOWN} more` : "";
  return names.slice(0, MAX_NAMES_SHOWN).map(printable).join(", ") + more;
}
