import { secondsOf } from "../../base/clock.ts";
import {
  type AdChanges,
  ClassAd,
  type Environment,
  exprField,
  type Field,
  ListValue,
  literal,
  Real,
  toField,
} from "../../languages/classad/index.ts";
import type { Effort, EventBody, Exit, ResourceRow } from "../../languages/joblog/events.ts";
import { attributesFor } from "../slots/slot.ts";
import { committed } from "./checkpoints.ts";
import { isActive, type Job, type Run, Status } from "./job.ts";
import {
  amountOf,
  codeOf,
  type Hold,
  HoldCode,
  type Leftovers,
  NO_USAGE,
  type Outcome,
  type RunId,
  type Usage,
} from "./outcome.ts";
import { type ExitVerdict, exitVerdict, type Rule } from "./policy.ts";
import { held, plus, type Step } from "./transitions.ts";
import { afterRun, deferralOf } from "./waiting.ts";

const MEMORY_USAGE = exprField("((ResidentSetSize + 1023) / 1024)");
const NOTABLE_GROWTH = 1.1;
const WHILE_RUNNING = ["RemoteHost", "RemoteSlotID", "ShadowBday"];

export function matched(job: Readonly<Job>, run: Readonly<Run>): Step {
  const now = secondsOf(run.matchedAtMs);
  const set: AdChanges = {
    RemoteHost: run.slotName,
    RemoteSlotID: run.claim.slotId,
    CurrentHosts: 1,
    LastMatchTime: now,
    ShadowBday: now,
    JobCurrentStartDate: now,
    NumJobMatches: plus(job, "NumJobMatches", 1),
    NumShadowStarts: plus(job, "NumShadowStarts", 1),
    JobRunCount: plus(job, "JobRunCount", 1),
  };
  const { resources } = run.claim;
  for (const name in resources) set[attributesFor(name).provisioned] = resources[name] ?? 0;
  const lastStart = job.ad.number("JobCurrentStartDate");
  if (lastStart !== undefined) set.JobLastStartDate = amountOf(lastStart);
  return { status: Status.running, set };
}

export function executing(job: Readonly<Job>, run: Readonly<Run>, atMs: number, host = `<${run.machine}>`): Step {
  return {
    set: {
      JobStartDate: amountOf(job.ad.number("JobStartDate")) || secondsOf(run.matchedAtMs),
      JobCurrentStartExecutingDate: secondsOf(atMs),
      NumJobStarts: plus(job, "NumJobStarts", 1),
    },
    log: [{ kind: "execute", host, slotName: run.slotName }],
  };
}

/** Follows the agent's word on whether the job is suspended. */
export function pausedOrResumed(job: Readonly<Job>, isSuspended: boolean, atMs: number, processes = 1): Step {
  const now = secondsOf(atMs);
  if (isSuspended && job.status === Status.running) {
    const set = { TotalSuspensions: plus(job, "TotalSuspensions", 1), LastSuspensionTime: now };
    return { status: Status.suspended, set, log: [{ kind: "suspended", processes }] };
  }
  const since = job.ad.number("LastSuspensionTime");
  if (isSuspended || !since) return {};
  const set = {
    CumulativeSuspensionTime: plus(job, "CumulativeSuspensionTime", Math.max(0, now - since)),
    LastSuspensionTime: 0,
  };
  return job.status === Status.suspended ? { status: Status.running, set, log: [{ kind: "unsuspended" }] } : { set };
}

/** A sample from a running job. The log hears of it when its memory has grown notably. */
export function sampled(job: Readonly<Job>, usage: Usage, nowSeconds: number): Step {
  const residentKiB = usage.peakResidentKiB;
  const grown = residentKiB > NOTABLE_GROWTH * (job.ad.number("ResidentSetSize") ?? 0);
  const event = {
    kind: "imageSize",
    imageKiB: residentKiB,
    memoryMiB: Math.ceil(residentKiB / 1024),
    residentKiB,
  } as const;
  return { set: usageAttributes(job.ad, usage, nowSeconds), log: grown ? [event] : [] };
}

/** The first half of a run's end: what happened. `concluded` then decides what follows, from the updated ad. */
export function accounted(job: Readonly<Job>, run: Readonly<Run>, { ending, usage }: Outcome, endedAtMs: number): Step {
  if (ending.kind === "refused") {
    const uncounted = { NumShadowStarts: plus(job, "NumShadowStarts", -1), JobRunCount: plus(job, "JobRunCount", -1) };
    return { set: { ...uncounted, CurrentHosts: 0, LastRejMatchReason: ending.reason }, unset: WHILE_RUNNING };
  }
  const seconds = Math.max(0, secondsOf(endedAtMs) - secondsOf(run.matchedAtMs));
  const set = usageAttributes(job.ad, usage, secondsOf(endedAtMs));
  set.CurrentHosts = 0;
  set.LastRemoteHost = run.slotName;
  set.LastRemoteWallClockTime = new Real(seconds);
  set.RemoteWallClockTime = new Real(plus(job, "RemoteWallClockTime", seconds));
  set.CumulativeSlotTime = new Real(plus(job, "CumulativeSlotTime", seconds * run.charge.weight));
  set.CumulativeRemoteUserCpu = new Real(plus(job, "CumulativeRemoteUserCpu", usage.userSeconds));
  set.CumulativeRemoteSysCpu = new Real(plus(job, "CumulativeRemoteSysCpu", usage.systemSeconds));
  // The job's ad counts bytes from the access point's side.
  set.BytesSent = new Real(plus(job, "BytesSent", usage.bytesReceived));
  set.BytesRecvd = new Real(plus(job, "BytesRecvd", usage.bytesSent));
  if (ending.kind !== "exited" || run.stopping) {
    set.LastVacateTime = secondsOf(endedAtMs);
    return { set, unset: WHILE_RUNNING };
  }
  const exit = exited(job, run, ending.exit, endedAtMs);
  return { set: Object.assign(set, exit.set), unset: [...WHILE_RUNNING, ...(exit.unset ?? [])] };
}

/** The part of `accounted` that only a run whose exit counts has. */
export function exited(job: Readonly<Job>, run: Readonly<Run>, exit: Exit, endedAtMs: number): Step {
  const set = committed(job, run, endedAtMs);
  set.NumJobCompletions = plus(job, "NumJobCompletions", 1);
  set.ExitBySignal = exit.kind === "signal";
  if (exit.kind === "code") set.ExitCode = exit.code;
  else Object.assign(set, { ExitSignal: exit.signal, JobCoreDumped: exit.dumpedCore });
  return { set, unset: [exit.kind === "code" ? "ExitSignal" : "ExitCode"] };
}

/** What becomes of a job that has outgrown its slot, in place of the agent's hold. */
export type Remedy =
  | ({ readonly kind: "retry"; readonly reason: string } & Pick<Step, "set" | "unset">)
  | { readonly kind: "hold"; readonly hold: Hold };

interface Circumstances {
  readonly env: Environment;
  readonly systemRules: readonly Rule[];
  readonly remedy?: Remedy;
  readonly maxPauseSeconds: number;
}

export function concluded(
  job: Readonly<Job>,
  run: Readonly<Run>,
  outcome: Outcome,
  circumstances: Circumstances,
): Step {
  const { env, remedy, maxPauseSeconds } = circumstances;
  const step = nextState(job, run, outcome, circumstances);
  // A larger request is a change that may well help, and there are only so many of them.
  if (step.status === Status.completed || job.status === Status.removed || remedy?.kind === "retry") return step;
  const { set, unset = [] } = afterRun(job, run, outcome.ending, env, maxPauseSeconds);
  return { ...step, set: { ...step.set, ...set }, unset: [...(step.unset ?? []), ...unset] };
}

function nextState(
  job: Readonly<Job>,
  run: Readonly<Run>,
  { ending, usage }: Outcome,
  { env, systemRules, remedy }: Circumstances,
): Step {
  const unkept = run.checkpoints?.problem ? `. Its files were not kept: ${run.checkpoints.problem}` : "";
  const eviction = (reason: string): EventBody[] =>
    run.executingSinceMs === undefined
      ? []
      : [
          {
            kind: "evicted",
            run: effortOf(usage),
            resources: resourceRows(job, run, usage, env),
            reason: reason + unkept,
          },
        ];
  if (run.stopping) {
    return {
      status: isActive(job) ? Status.idle : undefined,
      log: eviction(run.stopping.order.reason),
    };
  }
  switch (ending.kind) {
    case "exited":
      return afterExit(
        job,
        ending.exit,
        effortOf(usage),
        resourceRows(job, run, usage, env),
        exitVerdict(job.ad, systemRules, env),
        env,
      );
    case "failed":
      if (remedy?.kind !== "retry") return held(job, remedy?.hold ?? ending.hold);
      return { status: Status.idle, set: remedy.set, unset: remedy.unset, log: eviction(remedy.reason) };
    case "stopped":
    case "lost": {
      if (run.pause === undefined) return { status: Status.idle, log: eviction(ending.reason) };
      // To start it elsewhere would undo the suspension.
      const reason = `The job was suspended ${run.pause}, and then lost its slot: ${ending.reason}`;
      const step = held(job, { code: HoldCode.userRequest, subcode: 0, reason });
      return { ...step, log: [...eviction(ending.reason), ...(step.log ?? [])] };
    }
    case "refused":
      return { status: Status.idle };
  }
}

function afterExit(
  job: Readonly<Job>,
  exit: Exit,
  run: Effort,
  resources: ResourceRow[],
  verdict: ExitVerdict,
  env: Environment,
): Step {
  switch (verdict.kind) {
    case "hold":
      return held(job, verdict.hold);
    case "runAgain":
      return { status: Status.idle, log: [{ kind: "evicted", run, resources, exit, reason: verdict.reason }] };
    case "complete":
      return {
        status: Status.completed,
        set: { CompletionDate: env.nowSeconds() },
        log: [{ kind: "terminated", exit, run, total: totalEffort(job), resources }],
      };
  }
}

/** For a waiting job that is not to run after all. */
export function endOfWaiting(job: Readonly<Job>, env: Environment): Step | undefined {
  const deferral = deferralOf(job.ad, env);
  return skipped(job, env) ?? (deferral?.kind === "missed" ? held(job, deferral.hold) : undefined);
}

/** `noop_job`: it completes without running. */
function skipped(job: Readonly<Job>, env: Environment): Step | undefined {
  const { ad } = job;
  if (!ad.boolean("IsNoopJob", undefined, env)) return undefined;
  const [code, signal] = ["NoopJobExitCode", "NoopJobExitSignal"].map((name) => ad.number(name, undefined, env));
  const exit: Exit =
    code === undefined && signal !== undefined
      ? { kind: "signal", signal: codeOf(amountOf(signal)), dumpedCore: false }
      : { kind: "code", code: codeOf(code) };
  const step = afterExit(job, exit, effortOf(NO_USAGE), [], { kind: "complete" }, env);
  const how: AdChanges = exit.kind === "code" ? { ExitCode: exit.code } : { ExitSignal: exit.signal };
  return { ...step, set: { ...step.set, ...how, ExitBySignal: exit.kind === "signal" } };
}

export function usageAttributes(job: ClassAd, usage: Usage, nowSeconds: number): AdChanges {
  const set: AdChanges = { RemoteUserCpu: new Real(usage.userSeconds), RemoteSysCpu: new Real(usage.systemSeconds) };
  const seconds = amountOf(nowSeconds - (job.number("JobCurrentStartDate") ?? nowSeconds), 1);
  set.CpusUsage = new Real(Math.round((1000 * (usage.userSeconds + usage.systemSeconds)) / seconds) / 1000);
  if (usage.peakResidentKiB > 0) {
    set.ResidentSetSize = usage.peakResidentKiB;
    set.MemoryUsage = MEMORY_USAGE;
    set.ImageSize = Math.max(usage.peakResidentKiB, amountOf(job.number("ImageSize")));
  }
  if (usage.diskKiB > (job.number("DiskUsage") ?? 0)) set.DiskUsage = usage.diskKiB;
  return set;
}

function effortOf({ userSeconds, systemSeconds, bytesSent, bytesReceived }: Usage): Effort {
  return { userSeconds, systemSeconds, bytesSent, bytesReceived };
}

function totalEffort({ ad }: Readonly<Job>): Effort {
  return {
    userSeconds: ad.number("CumulativeRemoteUserCpu") ?? 0,
    systemSeconds: ad.number("CumulativeRemoteSysCpu") ?? 0,
    bytesSent: ad.number("BytesRecvd") ?? 0,
    bytesReceived: ad.number("BytesSent") ?? 0,
  };
}

function resourceRows({ ad }: Readonly<Job>, run: Readonly<Run>, usage: Usage, env: Environment): ResourceRow[] {
  const used: Record<string, number | undefined> = {
    Cpus: amountOf(ad.number("CpusUsage")),
    Memory: Math.ceil(usage.peakResidentKiB / 1024),
    Disk: amountOf(ad.number("DiskUsage")),
  };
  return Object.entries(run.claim.resources).map(([name, allocated]) => ({
    name,
    used: used[name],
    requested: amountOf(ad.number(attributesFor(name).request, undefined, env)),
    allocated,
  }));
}

/** The dates from which policies measure how long a job has run. */
const SINCE = [
  "JobCurrentStartDate",
  "JobCurrentStartExecutingDate",
  "EnteredCurrentStatus",
  "ShadowBday",
  "LastSuspensionTime",
];

/** Moves a run's dates along with the clock, so that time that never passed counts against no limit. */
export function clockStepped(job: Readonly<Job>, run: Readonly<Run>, stepMs: number): [Partial<Run>, Step] {
  const { matchedAtMs, executingSinceMs, activity, checkpoints } = run;
  const moved = (ms: number | undefined): number | undefined => ms && ms + stepMs;
  const dates = SINCE.flatMap((name) => {
    const seconds = job.ad.number(name);
    return seconds ? [[name, seconds + Math.round(stepMs / 1000)] as const] : [];
  });
  return [
    {
      matchedAtMs: matchedAtMs + stepMs,
      executingSinceMs: moved(executingSinceMs),
      activity: activity && { ...activity, sinceMs: activity.sinceMs + stepMs },
      checkpoints: checkpoints && { ...checkpoints, savedAtMs: moved(checkpoints.savedAtMs) },
    },
    { set: Object.fromEntries(dates) },
  ];
}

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
