import { type ErrorInfo, UserError } from "../base/errors.ts";
import type { Arguments } from "../client/command.ts";
import { type Config, readConfig } from "../languages/config/index.ts";
import { findKnob } from "../languages/config/knobs/lookup.ts";
import { type Dag, readDag } from "../languages/dag/index.ts";
import { configHost } from "../os/config.ts";
import { recordsSuccess } from "./journal.ts";
import type { RunFiles } from "./run-files.ts";
import type { WorkflowRules } from "./workflow/workflow.ts";

/** DAG files, with the options that they are to run under. */
export interface DagRequest {
  readonly dagFiles: readonly string[];
  readonly args: Arguments;
  readonly config: Config;
}

export interface LoadedDag {
  readonly dag: Dag;
  readonly settings: DagSettings;
  /** The number of the rescue file that was read, or 0. */
  readonly rescue: number;
}

/** By default, the options and the files that are there decide which rescue file counts. */
export function loadDag({ dagFiles, args, config }: DagRequest, files: RunFiles, rescue?: number): LoadedDag {
  const reading = readDag({ files: dagFiles, usesDagFolder: args.has("usedagdir") }, files.host.includes);
  const { dag } = reading;
  const settings = settingsOf(args, dag, config);
  const newest = (): number => {
    const last = settings.usesRescue ? files.lastRescue(settings.maxRescues) : 0;
    // A success has used the rescue files up. To read one again would pass old results off as new.
    return last > 0 && !recordsSuccess(files) ? last : 0;
  };
  const number = rescue ?? (args.integer("dorescuefrom", 0) || newest());
  if (number > 0) reading.rescue(files.rescue(number));
  return { dag, settings, rescue: number };
}

/** Each limit's option, knob, and attribute in the ad of the DAG's job. */
export const THROTTLES = {
  jobs: ["maxjobs", "DAGMAN_MAX_JOBS_SUBMITTED", "DAGMan_MaxJobs"],
  idle: ["maxidle", "DAGMAN_MAX_JOBS_IDLE", "DAGMan_MaxIdle"],
  PRE: ["maxpre", "DAGMAN_MAX_PRE_SCRIPTS", "DAGMan_MaxPreScripts"],
  POST: ["maxpost", "DAGMAN_MAX_POST_SCRIPTS", "DAGMan_MaxPostScripts"],
  HOLD: ["maxhold", "DAGMAN_MAX_HOLD_SCRIPTS", "DAGMan_MaxHoldScripts"],
} as const;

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

export interface DagSettings extends WorkflowRules {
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
function settingsOf(args: Arguments, dag: Dag, site: Config): DagSettings {
  const own = ownConfigOf(args, dag, site);
  const from = (knob: string): Config => (own?.isSet(knob) ? own : site);
  const integer = (knob: string): number => from(knob).integer(knob);
  const boolean = (knob: string): boolean => from(knob).boolean(knob);
  const limitOf = ([option, knob]: (typeof THROTTLES)[Throttle]): number =>
    args.integer(option, 0) ?? Math.max(0, integer(knob));
  const autoRescue = args.value("autorescue");
  return {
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

function ownConfigOf(args: Arguments, dag: Dag, site: Config): Config | undefined {
  const given = args.value("config");
  if (given !== undefined && dag.configFile !== undefined && given !== dag.configFile) {
    const problem = `-config names ${given}, but the DAG's CONFIG line names ${dag.configFile}`;
    throw new UserError({ code: "two-dag-configs", problem, cure: "put all settings in one file" });
  }
  const file = given ?? dag.configFile ?? site.get("DAGMAN_CONFIG_FILE");
  if (file === undefined) return undefined;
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
