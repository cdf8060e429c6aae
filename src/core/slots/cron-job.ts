import { UserError } from "../../base/errors.ts";
import { type AdRecord, ClassAd, type Environment, type Expr, isTrue } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { parseEnvironment, splitArguments } from "../../languages/submit/quoting.ts";
import type { Metric } from "./monitors.ts";

export interface Program {
  readonly executable: string;
  readonly args: readonly string[];
  /** Added to the agent's own. */
  readonly environment?: Readonly<Record<string, string>>;
  readonly folder?: string;
  readonly input?: string;
}

/** What the knobs of a list of cron jobs begin with. */
export type CronFamily = "STARTD_CRON" | "SCHEDD_CRON" | "BENCHMARKS";

/** One entry of a list such as `STARTD_CRON_JOBLIST`. */
export interface CronJob {
  readonly name: string;
  readonly program: Program;
  readonly mode: (typeof MODES)[number];
  /** From start to start or, for `WaitForExit`, from an exit to the next start. */
  readonly periodMs: number;
  readonly prefix: string;
  /** The attribute that says when it last published. */
  readonly stamp: string;
  /** If empty, all. */
  readonly slotIds: readonly number[];
  readonly condition: Expr | undefined;
  /** With any, it is a monitor of usage. */
  readonly metrics: readonly Metric[];
  readonly killsWhenLate: boolean;
  readonly hangsUpAtReconfig: boolean;
  readonly rerunsAtReconfig: boolean;
}

const MODES = ["Periodic", "WaitForExit", "OneShot", "OnDemand"] as const;
const UNIT_SECONDS: Readonly<Record<string, number>> = { s: 1, m: 60, h: 3600 };
/** Timers cannot wait much longer. */
const MAX_PERIOD_SECONDS = 24 * 86_400;
const SELECTORS = ["SlotMergeConstraint", "SlotName", "Name", "SlotTypeId", "SlotId"];
/** A slot is found by these, so no script may change them. */
const IDENTITY = ["MyType", "Machine", "SlotType", "PartitionableSlot", "DynamicSlot"];

/** Throws a `UserError` if the job's knobs make no sense. */
export function cronJobOf(
  config: Config,
  name: string,
  family: CronFamily = "STARTD_CRON",
  builtIn?: Program,
): CronJob {
  const knob = (suffix: string): string => `${family}_${name}_${suffix}`;
  const given = family === "BENCHMARKS" ? "OnDemand" : (config.get(knob("MODE")) ?? "Periodic");
  const mode = MODES.find((known) => known.toLowerCase() === given.toLowerCase());
  if (!mode) throw badKnob(config, knob("MODE"), "write Periodic, WaitForExit or OneShot");
  const prefix = config.string(knob("PREFIX")).replace(/^"(.*)"$/, "$1");
  if (!/^\w*$/.test(prefix)) throw badKnob(config, knob("PREFIX"), "use letters, digits and underscores");
  const slotIds = config.list(knob("SLOTS")).map(Number);
  if (!slotIds.every(Number.isInteger)) throw badKnob(config, knob("SLOTS"), "list slot numbers, as in 1, 2");
  return {
    name,
    program: builtIn ?? programOf(config, family, knob),
    stamp: family === "BENCHMARKS" ? "LastBenchmark" : `${prefix}LastUpdate`,
    mode,
    periodMs: 1000 * periodSecondsOf(config, knob("PERIOD"), mode),
    prefix,
    slotIds,
    condition: config.expr(knob("CONDITION")),
    metrics: family === "STARTD_CRON" ? metricsOf(config, knob("METRICS")) : [],
    killsWhenLate: config.boolean(knob("KILL"), false),
    hangsUpAtReconfig: config.boolean(knob("RECONFIG"), false),
    rerunsAtReconfig: config.boolean(knob("RECONFIG_RERUN"), false),
  };
}

/** What a job's ads add to one slot. An ad that names its slots wins over one for all. */
export function attributesFor(
  job: CronJob,
  ads: readonly ClassAd[],
  slot: ClassAd,
  env: Environment,
): AdRecord | undefined {
  const fitting = ads.filter((ad) => isFor(job, ad, slot, env));
  const chosen = [...fitting.filter((ad) => !isAimed(ad, slot)), ...fitting.filter((ad) => isAimed(ad, slot))];
  if (chosen.length === 0) return undefined;
  const merged = new ClassAd();
  for (const ad of chosen) merged.assign(ad.toRecord());
  for (const name of [...SELECTORS, ...IDENTITY, ...job.metrics.map((metric) => attributeOf(job, metric))])
    merged.delete(name);
  return merged.toRecord();
}

export function isFor(job: CronJob, ad: ClassAd, slot: ClassAd, env: Environment): boolean {
  if (job.slotIds.length > 0 && !job.slotIds.includes(slot.number("SlotID") ?? 0)) return false;
  return !isAimed(ad, slot) || selects(ad, slot, env);
}

/** An access point has one ad, so there is nothing to select. */
function isAimed(ad: ClassAd, slot: ClassAd): boolean {
  return slot.has("SlotID") && SELECTORS.some((name) => ad.has(name));
}

/** Under which name a monitor prints a metric. */
export function attributeOf({ prefix }: CronJob, { kind, name }: Metric): string {
  return `${prefix}Uptime${name}${kind === "SUM" ? "Seconds" : "PeakUsage"}`;
}

function metricsOf(config: Config, knob: string): Metric[] {
  return config.list(knob).map((entry) => {
    const [, kind, name] = /^(SUM|PEAK):([a-z]\w{0,79})$/i.exec(entry) ?? [];
    if (name === undefined) throw badKnob(config, knob, "list metrics, as in SUM:Coils, PEAK:CoilsMemory");
    // Their figures would replace those that memory limits and accounting rely on.
    if (/^(Cpus|Memory|Disk)$/i.test(name))
      throw badKnob(config, knob, `Kuntur measures ${name} itself; use another name`);
    return { kind: kind?.toUpperCase() === "SUM" ? "SUM" : "PEAK", name };
  });
}

/** Whether a cron job whose program `counts` measures a resource. */
export function isMonitoredByCron(config: Config, resource: string, counts: (program: string) => boolean): boolean {
  const metric = new RegExp(`:${resource}(Memory)?$`, "i");
  return config
    .list("STARTD_CRON_JOBLIST")
    .filter((name) => counts(config.string(`STARTD_CRON_${name}_EXECUTABLE`)))
    .some((name) => config.list(`STARTD_CRON_${name}_METRICS`).some((entry) => metric.test(entry)));
}

function selects(ad: ClassAd, slot: ClassAd, env: Environment): boolean {
  if (ad.has("SlotMergeConstraint")) return isTrue(ad.evaluate("SlotMergeConstraint", slot, env));
  const name = ad.string("SlotName") ?? ad.string("Name");
  if (name !== undefined) return (slot.string("Name") ?? "").toLowerCase().startsWith(name.toLowerCase());
  const attribute = ad.has("SlotTypeId") ? "SlotTypeId" : "SlotId";
  return ad.number(attribute) === slot.number(attribute);
}

function programOf(config: Config, family: CronFamily, knob: (suffix: string) => string): Program {
  const executable = config.get(knob("EXECUTABLE"));
  if (executable === undefined) throw badKnob(config, knob("EXECUTABLE"), "give the program's full path");
  const variables = parseEnvironment(config.string(knob("ENV")));
  const configVal = config.get(`${family}_CONFIG_VAL`);
  if (configVal !== undefined) variables.set(`${family}_CONFIG_VAL`, configVal);
  return {
    executable,
    args: splitArguments(config.string(knob("ARGS"))),
    environment: Object.fromEntries(variables),
    folder: config.get(knob("CWD")),
  };
}

function periodSecondsOf(config: Config, knob: string, mode: CronJob["mode"]): number {
  const [, count, unit = ""] = /^(\d+)\s*([smh])$/i.exec(config.string(knob)) ?? [];
  const seconds = count ? Number(count) * (UNIT_SECONDS[unit.toLowerCase()] ?? 1) : config.number(knob, 0);
  if (mode === "Periodic" && seconds <= 0) throw badKnob(config, knob, "give a period, such as 30s, 5m or 1h");
  return Math.min(MAX_PERIOD_SECONDS, Math.max(1, seconds));
}

function badKnob(config: Config, knob: string, cure: string): UserError {
  const value = config.get(knob);
  const problem = value === undefined ? `${knob} is not set` : `${knob} cannot be "${value}"`;
  return new UserError({ code: "bad-cron-job", problem, cure, at: config.originOf(knob) });
}
