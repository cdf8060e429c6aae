import { type Arguments, type GivenOption, type Option, usageError } from "../client/command.ts";
import type { Dag } from "../languages/dag/index.ts";

/** What `condor_submit_dag` passes on to `condor_dagman`. */
export const DAG_OPTIONS = {
  force: { help: "Start afresh: replace an earlier run's files, and set its rescue files aside", shortest: 1 },
  maxjobs: { help: "Keep at most N nodes in the queue; 0 is no limit", values: ["N"], shortest: 4 },
  maxidle: { help: "Submit nothing while N jobs are idle or held", values: ["N"], shortest: 4 },
  maxpre: { help: "Run at most N PRE scripts at a time", values: ["N"], shortest: 5 },
  maxpost: { help: "Run at most N POST scripts at a time", values: ["N"], shortest: 5 },
  maxhold: { help: "Run at most N HOLD scripts at a time", values: ["N"], shortest: 4 },
  priority: { help: "Add N to every node's priority", values: ["N"], shortest: 1 },
  config: { help: "Read DAGMAN_ knobs from this file", values: ["FILE"], shortest: 3 },
  usedagdir: { help: "Run each DAG file's nodes in that file's folder", shortest: 4 },
  outfile_dir: { help: "Put the .dagman.out file in this folder", values: ["FOLDER"], shortest: 3 },
  autorescue: { help: "Whether to carry on from the newest rescue file", values: ["0|1"], shortest: 5 },
  dorescuefrom: { help: "Carry on from this rescue file, and set later ones aside", values: ["N"], shortest: 5 },
  rescuefile: { help: "Carry on from the rescue file with this name", values: ["FILE"], shortest: 3 },
  load_save: { help: "Run again from this save point", values: ["FILE"], shortest: 2 },
  dorecovery: { help: "Carry on with a run whose job has left the queue without finishing", shortest: 5 },
  alwaysrunpost: { help: "Run a node's POST script even if its PRE script has failed", shortest: 7 },
  dontalwaysrunpost: { help: "Do not, which is the default", shortest: 6 },
  "node-prepend": { help: "Put this line before every node's submit description", values: ["LINE"] },
  "node-append": { help: "Add this line to every node's submit description, before queue", values: ["LINE"] },
  dagman: { help: "Run this program in place of condor_dagman", values: ["PATH"], shortest: 4 },
  import_env: { help: "Give the DAG's job your whole environment", shortest: 3 },
  include_env: { help: "Give it these of your variables too", values: ["NAME,..."], shortest: 3 },
  insert_env: { help: "Set these variables for it", values: ["NAME=VALUE;..."], shortest: 8 },
  "keep-env": { help: "Set these variables for it to the values that they have now", values: ["NAME,..."] },
  notification: {
    help: "When the DAG's own job sends mail: Never, Always, Complete, Error or Start",
    values: ["WHEN"],
    shortest: 3,
  },
  suppress_notification: { help: "Keep the nodes from sending mail", shortest: 3 },
  dont_suppress_notification: { help: "Let them, which is the default", shortest: 6 },
  debug: { help: "Changes nothing: the .dagman.out file has one level of detail", values: ["LEVEL"], shortest: 2 },
  verbose: { help: "Changes nothing: errors are always given in full", shortest: 4 },
  allowversionmismatch: { help: "Changes nothing: versions are not compared", shortest: 6 },
  submitmethod: {
    help: "With 0, nodes get JobSubmitMethod = 0; they are always submitted directly",
    values: ["N"],
    shortest: 7,
  },
  update_submit: { help: "Replace the .condor.sub file of an earlier run", shortest: 2 },
  no_recurse: { help: "Prepare a sub-DAG only when its turn comes, which is the default", shortest: 4 },
  do_recurse: { help: "Check the sub-DAGs now, and write their .condor.sub files", shortest: 3 },
  dumprescue: { help: "check a DAG with -no_submit", shortest: 2, unsupported: true },
} as const satisfies Record<string, Option>;

/** The options that hold for sub-DAGs too. */
const DEEP_OPTIONS: ReadonlySet<string> = new Set<keyof typeof DAG_OPTIONS>([
  "force",
  "usedagdir",
  "autorescue",
  "alwaysrunpost",
  "dontalwaysrunpost",
  "suppress_notification",
  "dont_suppress_notification",
  "node-prepend",
  "node-append",
  "dagman",
  "import_env",
  "include_env",
  "insert_env",
  "keep-env",
  "submitmethod",
]);

export function option(name: string, ...values: string[]): GivenOption {
  return { name, values, modifiers: "" };
}

/** What a sub-DAG gets from the options and the file of the DAG that it is a node of. */
export function subdagOptions(outer: readonly GivenOption[], { environment }: Dag, priority: number): GivenOption[] {
  return [
    ...outer.filter(({ name }) => DEEP_OPTIONS.has(name)),
    ...(environment.copied.length > 0 ? [option("include_env", environment.copied.join())] : []),
    option("update_submit"),
    option("priority", String(priority)),
  ];
}

const EXCLUSIONS = [
  ["load_save", "dorecovery"],
  ["load_save", "dorescuefrom"],
  ["load_save", "rescuefile"],
  ["rescuefile", "dorescuefrom"],
  ["do_recurse", "no_recurse"],
] as const;

export function refuseConflicts(args: Arguments): void {
  const isGiven = (name: string): boolean => args.has(name) && args.value(name) !== "0";
  const [one, other] = EXCLUSIONS.find((pair) => pair.every(isGiven)) ?? [];
  if (one) throw usageError(`-${one} can not be used with the following flag: -${other}`, "leave one of them out");
}

/** Whether the options name the file that the run starts from. */
export function namesStart(args: Arguments): boolean {
  return args.has("load_save") || args.has("rescuefile") || Boolean(args.integer("dorescuefrom", 0));
}

export function valuesOf(args: Arguments, option: string): string[] {
  return args.all(option).flatMap(({ values }) => values);
}
