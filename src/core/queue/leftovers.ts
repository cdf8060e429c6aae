import { secondsOf } from "../../base/clock.ts";
import { ClassAd, type Field, ListValue, literal, toField } from "../../languages/classad/index.ts";
import type { Job, Run } from "./job.ts";
import type { Leftovers, RunId } from "./outcome.ts";
import type { Step } from "./transitions.ts";

/** Names the run whose undelivered output waits on its machine. */
export const KEPT_RUN = "KunturKeptRun";

const LEFT_RUN = "KunturLeftRun";
const LEFT_FOLDERS = "KunturLeftFolders";
const KEPT_UNTIL = "KunturKeptUntil";
const SKIPPED = "KunturSkippedFiles";
const MAX_NAMES = 100;

/** What the job ran on. If one of these is edited, the owner wants another result than the one that was kept. */
const RECIPE = [
  "Cmd",
  "Args",
  "Arguments",
  "In",
  "TransferInput",
  "Env",
  "Environment",
  "ContainerImage",
  "DockerImage",
];

/** Records what a job's latest run left, in place of what an earlier one did. */
export function leaving({ ad }: Readonly<Job>, run: Readonly<Run>, leftovers: Leftovers | undefined): Step | undefined {
  const unset = [LEFT_RUN, LEFT_FOLDERS, KEPT_UNTIL, SKIPPED];
  if (!leftovers) return ad.hasOwn(LEFT_FOLDERS) || ad.hasOwn(SKIPPED) ? { unset } : undefined;
  const { folders, keptUntilMs, skipped } = leftovers;
  const set = {
    ...(folders.length > 0 && { [LEFT_FOLDERS]: listField(folders.slice(0, MAX_NAMES)) }),
    ...(keptUntilMs !== undefined && { [LEFT_RUN]: `${run.id}@${run.machine}`, [KEPT_UNTIL]: secondsOf(keptUntilMs) }),
    ...(skipped.length > 0 && { [SKIPPED]: listField(skipped.slice(0, MAX_NAMES)) }),
  };
  return { set, unset: unset.filter((name) => !(name in set)) };
}

/** The folders that a job left behind, and where they are if its machine kept them. */
export function leftFoldersOf(ad: ClassAd): { names: string[]; place?: { run: RunId; machine: string } } {
  const list = ad.evaluate(LEFT_FOLDERS);
  const names = list instanceof ListValue ? list.values().filter((item) => typeof item === "string") : [];
  const [, run, machine] = /^([^@]+)@(.+)$/.exec(ad.string(LEFT_RUN) ?? "") ?? [];
  return { names, place: run && machine ? { run, machine } : undefined };
}

export function recipeOf(ad: ClassAd, unedited: Run["unedited"] = {}): string {
  return JSON.stringify(ClassAd.fromRecord(unedited, ad).toRecord(RECIPE));
}

export function outputListOf(ad: ClassAd, unedited: Run["unedited"] = {}): string {
  return ClassAd.fromRecord(unedited, ad).string("TransferOutput") ?? "";
}

export function listField(names: readonly string[]): Field {
  return toField({ kind: "list", items: names.map((name) => literal(name)) });
}
