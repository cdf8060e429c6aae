import { machineOfSlot } from "../../core/queue/retries.ts";
import { type ClassAd, ListValue } from "../../languages/classad/index.ts";
import { listed, timeOf } from "./phrases.ts";

/** The machine that keeps the output of the job's last run, if one does. */
export function keeperOf(ad: ClassAd): string | undefined {
  return ad.string("KunturKeptRun") ? lastMachineOf(ad) : undefined;
}

/** The new folders that default transfer has left on the machine. */
export function leftFolderDetails(id: string, ad: ClassAd, nowMs: number): string[] {
  const names = textsIn(ad, "KunturLeftFolders");
  if (names.length === 0) return [];
  const [folders, them] = names.length === 1 ? ["folder", "it"] : ["folders", "them"];
  const left = `It left the ${folders} ${listed(names)} on ${lastMachineOf(ad)}, since only files return unless transfer_output_files names ${them}.`;
  const untilMs = keptUntilMs(ad);
  if (untilMs === undefined || untilMs <= nowMs)
    return [left, `The machine ${untilMs ? "no longer keeps" : "has not kept"} ${them}.`];
  return [
    left,
    `kuntur fetch ${id} brings ${them}. The machine keeps ${them} until ${timeOf(untilMs)}, or less long if its disk runs short.`,
  ];
}

export function skippedFileDetails(ad: ClassAd): string[] {
  const skipped = textsIn(ad, "KunturSkippedFiles");
  return skipped.length > 0 ? [`These were not transferred: ${listed(skipped)}.`] : [];
}

function textsIn(ad: ClassAd, name: string): string[] {
  const value = ad.evaluate(name);
  return value instanceof ListValue ? value.values().filter((item) => typeof item === "string") : [];
}

function keptUntilMs(ad: ClassAd): number | undefined {
  const seconds = ad.number("KunturKeptUntil") ?? 0;
  return seconds > 0 && seconds < 1e11 ? 1000 * seconds : undefined;
}

function lastMachineOf(ad: ClassAd): string {
  return machineOfSlot(ad.string("LastRemoteHost") ?? "its machine");
}
