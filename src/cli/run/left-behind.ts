import type { Connection } from "../../client/connection.ts";
import { ClassAd, ListValue } from "../../languages/classad/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest, Selection } from "../../protocol/requests.ts";
import { printable } from "../listing/text.ts";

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
  const projection = ["ClusterId", "ProcId", FOLDERS, SKIPPED, KEPT_UNTIL];
  const found = new Map<string, ClassAd>();
  for (const kind of ["queryJobs", "queryHistory"] as const) {
    const request = {
      kind,
      selection: { ...selection, constraint },
      projection,
      ...(kind === "queryHistory" && { since }),
    };
    for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging }))) {
      for (const ad of rows.map((row) => ClassAd.fromRecord(row))) found.set(idOf(ad), ad);
    }
  }
  const order = (name: string, a: ClassAd, b: ClassAd): number => (a.number(name) ?? 0) - (b.number(name) ?? 0);
  const jobs = [...found.values()].sort((a, b) => order("ClusterId", a, b) || order("ProcId", a, b));
  return foldersNote(jobs.filter((ad) => ad.has(FOLDERS))) + skippedNote(jobs.filter((ad) => ad.has(SKIPPED)));
}

function foldersNote(jobs: readonly ClassAd[]): string {
  if (jobs.length === 0) return "";
  const kept = jobs.find((ad) => ad.has(KEPT_UNTIL));
  const what = jobs.length === 1 ? "them" : "those of one job";
  const fetch = kept ? `For a limited time, \`kuntur fetch ${idOf(kept)}\` brings ${what}.` : "They were not kept.";
  return (
    `Folders of ${whose(jobs)} did not return: ${namesIn(jobs, FOLDERS)}. ` +
    `${fetch} To get a folder back, list it in transfer_output_files.\n`
  );
}

function skippedNote(jobs: readonly ClassAd[]): string {
  return jobs.length === 0 ? "" : `WARNING: files of ${whose(jobs)} were not transferred: ${namesIn(jobs, SKIPPED)}\n`;
}

function whose(jobs: readonly ClassAd[]): string {
  return jobs.length === 1 && jobs[0] ? `job ${idOf(jobs[0])}` : `${jobs.length} jobs`;
}

function namesIn(jobs: readonly ClassAd[], attribute: string): string {
  const lists = jobs.map((ad) => ad.evaluate(attribute)).filter((list) => list instanceof ListValue);
  const names = [...new Set(lists.flatMap((list) => list.values().filter((item) => typeof item === "string")))];
  const more = names.length > MAX_NAMES_SHOWN ? ` and ${names.length - MAX_NAMES_SHOWN} more` : "";
  return names.slice(0, MAX_NAMES_SHOWN).map(printable).join(", ") + more;
}

function idOf(ad: ClassAd): string {
  return `${ad.number("ClusterId")}.${ad.number("ProcId")}`;
}
