import { dirname, resolve } from "node:path";
import { type ErrorInfo, UserError } from "../base/errors.ts";
import type { Arguments } from "../client/command.ts";
import { type Config, readConfig } from "../languages/config/index.ts";
import { findKnob } from "../languages/config/knobs/lookup.ts";
import { type Dag, type DagReading, readDag, type Tolerance } from "../languages/dag/index.ts";
import { decodeUserText } from "../languages/text.ts";
import { configHost } from "../os/config.ts";
import { type GivenFile, recordsSuccess } from "./journal.ts";
import { refuseConflicts } from "./options.ts";
import type { RunFiles } from "./run-files.ts";
import type { WorkflowRules } from "./workflow/workflow.ts";

/** DAG files, with the options that they are to run under. */
export interface DagRequest {
  readonly dagFiles: readonly string[];
  readonly args: Arguments;
  readonly config: Config;
  /** The configuration file of an outer DAG that has not started yet. One that runs passes it on in the environment. */
  readonly outerConfigFile?: string;
}

export interface LoadedDag {
  readonly dag: Dag;
  readonly settings: DagSettings;
  /** The number of the rescue file that was read, or 0. */
  readonly rescue: number;
  /** What was read in its place. */
  readonly given?: GivenFile;
}

/** By default, the options and the files that are there decide which rescue file counts. */
export function loadDag(request: DagRequest, files: RunFiles, start?: Pick<LoadedDag, "rescue" | "given">): LoadedDag {
  const { dagFiles, args } = request;
  refuseConflicts(args);
  const given = start ? start.given : givenFileOf(args, files);
  const host = {
    read: (path: string) => (path === given?.file ? Buffer.from(given.text) : files.host.includes.read(path)),
  };
  const read = (rules: NameRules): DagReading =>
    readDag({ files: dagFiles, usesDagFolder: args.has("usedagdir"), ...rules }, host);
  // The rules for names may be in a file that the DAG itself names.
  let reading = read({ keepsNames: false, allowsAnyName: true });
  const settings = settingsOf(request, reading.dag);
  const { keepsNames, allowsAnyName } = settings;
  if ((keepsNames && dagFiles.length > 1) || (reading.hasOddName && !allowsAnyName))
    reading = read({ keepsNames, allowsAnyName });
  const choose = (): number => {
    const named = args.value("rescuefile");
    if (named !== undefined) return files.rescueNumberOf(named);
    const last = settings.usesRescue && !given ? files.lastRescue(settings.maxRescues) : 0;
    // A success has used the rescue files up. To read one again would pass old results off as new.
    return args.integer("dorescuefrom", 0) || (last > 0 && !recordsSuccess(files) ? last : 0);
  };
  const rescue = start?.rescue ?? choose();
  if (given || rescue > 0) reading.rescue(given?.file ?? files.rescue(rescue), settings.strictness <= 0);
  return { dag: reading.dag, settings, rescue, given };
}

/** For the start of a run only, so that a stricter site does not stop the DAGs that are under way. */
export function refuseWarnings({ dag, settings: { strictness } }: LoadedDag): void {
  const warning = dag.warnings.find(({ code }) => strictness >= (code === "unused-category" ? 2 : 3));
  if (warning) throw new UserError({ ...warning, cure: `fix that, or lower DAGMAN_USE_STRICT from ${strictness}` });
}

function givenFileOf(args: Arguments, files: RunFiles): GivenFile | undefined {
  const save = args.value("load_save");
  const file = save === undefined ? args.value("rescuefile") : files.savePoint(save, savesFolderOf(args, files, "."));
  if (file === undefined) return undefined;
  const bytes = files.host.includes.read(file);
  if (bytes) return { file, text: decodeUserText(bytes, file) };
  const problem = `the ${save === undefined ? "rescue file" : "save point"} ${file} does not exist`;
  throw new UserError({ code: "no-dag-file", problem, cure: "check its name" });
}

/** What the path of a save point is relative to. */
export function savesFolderOf(args: Arguments, files: RunFiles, folder: string): string {
  return args.has("usedagdir") ? dirname(files.first) : folder;
}

/** Each limit's option, knob, and attribute in the ad of the DAG's job. */
export const THROTTLES = {
  jobs: ["maxjobs", "DAGMAN_MAX_JOBS_SUBMITTED", "DAGMan_MaxJobs"],
  idle: ["maxidle", "DAGMAN_MAX_JOBS_IDLE", "DAGMan_MaxIdle"],
  PRE: ["maxpre", "DAGMAN_MAX_PRE_SCRIPTS", "DAGMan_MaxPreScripts"],
  POST: ["maxpost", "DAGMAN_MAX_POST_SCRIPTS", "DAGMan_MaxPostScripts"],
  HOLD: ["maxhold", "DAGMAN_MAX_HOLD_SCRIPTS", "DAGMan_MaxHoldScripts"],
} as const;

const NODES_LOG = "DAGMAN_DEFAULT_NODE_LOG";
const MAX_HOLDS = "DAGMAN_MAX_JOB_HOLDS";

export type Throttle = keyof typeof THROTTLES;

export const THROTTLE_NAMES = Object.keys(THROTTLES) as Throttle[];

/** Limits that may change while the DAG runs. 0 is none. */
export class Throttles extends Map<Throttle, number> {
  allows(throttle: Throttle, inUse: number): boolean {
    const limit = this.get(throttle) ?? 0;
    return limit === 0 || inUse < limit;
  }
}

interface NameRules {
  readonly keepsNames: boolean;
  readonly allowsAnyName: boolean;
}

export interface DagSettings extends WorkflowRules, NameRules {
  readonly configFile?: string;
  readonly strictness: number;
  readonly tolerance: Tolerance;
  readonly inherited: { readonly names: readonly string[]; readonly prefix: string };
  readonly machineAttributes?: string;
  /** With macros such as `@(DAG_FILE)` still in it. */
  readonly nodesLog?: string;
  readonly metrics: { readonly version: number; readonly hasGraph: boolean };
  /** For the submit file of the DAG's job. */
  readonly ownJob: { readonly copied: readonly string[]; readonly ending?: string; readonly insertedFile?: string };
  readonly throttles: Throttles;
  readonly priority: number;
  readonly usesRescue: boolean;
  readonly maxRescues: number;
  readonly resetsRetries: boolean;
  readonly maxSubmitAttempts: number;
  readonly maxRetryPauseSeconds: number;
  /** 0 is no limit. */
  readonly maxHolds: { readonly count: number; readonly of: "job" | "node" };
  readonly submitDelaySeconds: number;
  readonly prohibitsMultiJobs: boolean;
  readonly appendsVariables: boolean;
  readonly suppressesJobLogs: boolean;
  readonly suppressesMail: boolean;
  readonly preparesSubdags: boolean;
  readonly warnings: readonly ErrorInfo[];
}

/** An option overrides the DAG's own configuration file, and that overrides the site's. */
function settingsOf({ args, config: site, outerConfigFile }: DagRequest, dag: Dag): DagSettings {
  const configFile = configFileOf(args, dag) ?? outerConfigFile ?? site.get("DAGMAN_CONFIG_FILE");
  const own = configFile === undefined ? undefined : readOwnConfig(configFile);
  const from = (knob: string): Config => (own?.originOf(knob) ? own : site);
  const text = (knob: string): string | undefined => from(knob).get(knob);
  const list = (knob: string): string[] => from(knob).list(knob);
  const integer = (knob: string): number => from(knob).integer(knob);
  const boolean = (knob: string): boolean => from(knob).boolean(knob);
  const limitOf = ([option, knob]: (typeof THROTTLES)[Throttle]): number =>
    args.integer(option, 0) ?? Math.max(0, integer(knob));
  const autoRescue = args.value("autorescue");
  return {
    configFile,
    strictness: integer("DAGMAN_USE_STRICT"),
    keepsNames: !boolean("DAGMAN_MUNGE_NODE_NAMES"),
    allowsAnyName: boolean("DAGMAN_ALLOW_ANY_NODE_NAME_CHARACTERS"),
    tolerance: {
      failures: Math.max(0, integer("DAGMAN_NODE_JOB_FAILURE_TOLERANCE")),
      removesRest: boolean("DAGMAN_REMOVE_JOB_LIST_ON_FAILURE"),
    },
    holdsFailedJobs: boolean("DAGMAN_PUT_FAILED_JOBS_ON_HOLD"),
    inherited: { names: list("DAGMAN_INHERIT_ATTRS"), prefix: text("DAGMAN_INHERIT_ATTRS_PREFIX") ?? "" },
    machineAttributes: text("DAGMAN_RECORD_MACHINE_ATTRS"),
    nodesLog: from(NODES_LOG).isSet(NODES_LOG) ? text(NODES_LOG) : undefined,
    metrics: { version: integer("DAGMAN_METRICS_FILE_VERSION"), hasGraph: boolean("DAGMAN_REPORT_GRAPH_METRICS") },
    ownJob: {
      copied: list("DAGMAN_MANAGER_JOB_APPEND_GETENV"),
      ending: text("DAGMAN_ON_EXIT_REMOVE"),
      insertedFile: text("DAGMAN_INSERT_SUB_FILE"),
    },
    throttles: new Throttles(THROTTLE_NAMES.map((name) => [name, limitOf(THROTTLES[name])])),
    priority: args.integer("priority") ?? integer("DAGMAN_DEFAULT_PRIORITY"),
    alwaysRunPost: args.has("alwaysrunpost") || (!args.has("dontalwaysrunpost") && boolean("DAGMAN_ALWAYS_RUN_POST")),
    retriesFirst: boolean("DAGMAN_RETRY_NODE_FIRST"),
    depthFirst: boolean("DAGMAN_SUBMIT_DEPTH_FIRST"),
    usesRescue: autoRescue === undefined ? boolean("DAGMAN_AUTO_RESCUE") : !/^(0|false)$/i.test(autoRescue),
    maxRescues: integer("DAGMAN_MAX_RESCUE_NUM"),
    resetsRetries: boolean("DAGMAN_RESET_RETRIES_UPON_RESCUE"),
    maxSubmitAttempts: integer("DAGMAN_MAX_SUBMIT_ATTEMPTS"),
    maxRetryPauseSeconds: integer("KUNTUR_MAX_RETRY_PAUSE"),
    // The default is there to end a loop. It must not remove a large node whose jobs were each held once.
    maxHolds: { count: integer(MAX_HOLDS), of: from(MAX_HOLDS).isSet(MAX_HOLDS) ? "node" : "job" },
    submitDelaySeconds: integer("DAGMAN_SUBMIT_DELAY"),
    prohibitsMultiJobs: [site, own].some((config) => config?.boolean("DAGMAN_PROHIBIT_MULTI_JOBS")),
    appendsVariables: boolean("DAGMAN_DEFAULT_APPEND_VARS"),
    suppressesJobLogs: boolean("DAGMAN_SUPPRESS_JOB_LOGS"),
    suppressesMail:
      args.has("suppress_notification") ||
      (!args.has("dont_suppress_notification") && boolean("DAGMAN_SUPPRESS_NOTIFICATION")),
    preparesSubdags: boolean("DAGMAN_GENERATE_SUBDAG_SUBMITS"),
    warnings: own ? ignoredKnobs(own) : [],
  };
}

function configFileOf(args: Arguments, { config }: Dag): string | undefined {
  const given = args.value("config");
  if (given !== undefined && config && resolve(given) !== resolve(config.file)) {
    const problem = `-config names ${given}, but the DAG's CONFIG line names ${config.file}`;
    throw new UserError({ code: "two-dag-configs", problem, cure: "put all settings in one file" });
  }
  return given ?? config?.file;
}

function readOwnConfig(file: string): Config {
  const host = { ...configHost(process.env, file), environment: {}, userFolder: () => undefined };
  if (host.read(file)) return readConfig(host, { subsystem: "DAGMAN", files: [file] });
  throw new UserError({
    code: "no-dag-config",
    problem: `the DAG's configuration file ${file} does not exist`,
    cure: "check its name",
  });
}

function ignoredKnobs(own: Config): ErrorInfo[] {
  return own
    .names()
    .filter(
      (name) => /^DAGMAN_/i.test(name) && ["missing", "restriction"].includes(findKnob(name)?.support ?? "missing"),
    )
    .map((name) => ({ code: "ignored-knob", problem: `Kuntur does not act on ${name}`, at: own.originOf(name) }));
}
