import { secondsOf } from "../../base/clock.ts";
import {
  type ClassAd,
  type Environment,
  type Expr,
  evaluate,
  isTrue,
  printExpr,
  toNumber,
} from "../../languages/classad/index.ts";
import { executingSinceMs } from "./checkpoints.ts";
import { isActive, isFinished, type Job, type Run, Status } from "./job.ts";
import { codeOf } from "./numbers.ts";
import { type Hold, HoldCode } from "./outcome.ts";
import { held, releaseJob, removeJob, type Step } from "./transitions.ts";

/** An expression that acts on a job when it is true: one of the job's own, or one of the site's. */
export interface Rule {
  readonly action: "hold" | "release" | "remove";
  /** The job attribute or the knob that states it. */
  readonly name: string;
  readonly origin: "job" | "system";
  readonly when: Expr;
  readonly reason?: Expr;
  readonly subcode?: Expr;
}

export type ExitVerdict = { kind: "complete" } | { kind: "runAgain"; reason: string } | { kind: "hold"; hold: Hold };

const PERIODIC = [
  { action: "hold", name: "PeriodicHold" },
  { action: "release", name: "PeriodicRelease" },
  { action: "remove", name: "PeriodicRemove" },
] as const;

const DURATIONS = [
  {
    attribute: "AllowedJobDuration",
    what: "job",
    since: (run: Run) => run.matchedAtMs,
    code: HoldCode.jobDurationExceeded,
  },
  {
    attribute: "AllowedExecuteDuration",
    what: "execute",
    since: executingSinceMs,
    code: HoldCode.jobExecuteExceeded,
  },
] as const;

/** Whether the passing of time alone can change what the job's own policy says. */
export function needsWatching(job: Readonly<Job>): boolean {
  if (isFinished(job)) return true;
  if (job.run && DURATIONS.some(({ attribute }) => job.ad.has(attribute))) return true;
  return PERIODIC.some(({ action, name }) => ownRule(job.ad, action, name));
}

export function periodicStep(job: Readonly<Job>, systemRules: readonly Rule[], env: Environment): Step | undefined {
  if (job.status === Status.removed || job.run?.publishing) return undefined;
  const overrun = overrunOf(job, env);
  if (overrun) return held(job, overrun);
  const ownRules = PERIODIC.flatMap(({ action, name }) => ownRule(job.ad, action, name) ?? []);
  const rule = [...ownRules, ...systemRules].find((rule) => concerns(rule, job) && holds(rule, job.ad, env));
  if (!rule) return undefined;
  if (rule.action === "hold") return held(job, holdBy(rule, job.ad, env));
  const step = (rule.action === "release" ? releaseJob : removeJob)(job, reasonOf(rule, job.ad, env));
  return typeof step === "string" ? undefined : step;
}

export function exitVerdict(ad: ClassAd, env: Environment): ExitVerdict {
  const hold = [ownRule(ad, "hold", "PeriodicHold"), ownRule(ad, "hold", "OnExitHold")].find(
    (rule) => rule && holds(rule, ad, env),
  );
  if (hold) return { kind: "hold", hold: holdBy(hold, ad, env) };
  const remove = ad.get("OnExitRemove");
  if (!remove || toNumber(evaluate(remove, ad, undefined, env)) !== 0) return { kind: "complete" };
  return {
    kind: "runAgain",
    reason: `The job attribute OnExitRemove expression '${printExpr(remove)}' evaluated to FALSE`,
  };
}

function ownRule(ad: ClassAd, action: Rule["action"], name: string): Rule | undefined {
  const when = ad.get(name);
  if (!when || (when.kind === "literal" && !isTrue(when.value))) return undefined;
  return { action, name, origin: "job", when, reason: ad.get(`${name}Reason`), subcode: ad.get(`${name}SubCode`) };
}

function concerns({ action }: Rule, job: Readonly<Job>): boolean {
  switch (action) {
    case "hold":
      return job.status === Status.idle || isActive(job);
    case "release":
      return job.status === Status.held && job.ad.number("HoldReasonCode") !== HoldCode.userRequest;
    case "remove":
      return true;
  }
}

function holds({ when }: Rule, ad: ClassAd, env: Environment): boolean {
  return isTrue(evaluate(when, ad, undefined, env));
}

function reasonOf({ name, origin, when, reason }: Rule, ad: ClassAd, env: Environment): string {
  const stated = reason && evaluate(reason, ad, undefined, env);
  if (typeof stated === "string" && stated) return stated;
  return `The ${origin === "job" ? "job attribute" : "system macro"} ${name} expression '${printExpr(when)}' evaluated to TRUE`;
}

function holdBy(rule: Rule, ad: ClassAd, env: Environment): Hold {
  return {
    code: rule.origin === "job" ? HoldCode.jobPolicy : HoldCode.systemPolicy,
    subcode: codeOf(rule.subcode && toNumber(evaluate(rule.subcode, ad, undefined, env))),
    reason: reasonOf(rule, ad, env),
  };
}

function overrunOf({ ad, run, status }: Readonly<Job>, env: Environment): Hold | undefined {
  if (!run || status !== Status.running) return undefined;
  for (const { attribute, what, since, code } of DURATIONS) {
    const allowed = ad.number(attribute, undefined, env);
    const sinceMs = since(run);
    if (allowed === undefined || sinceMs === undefined || env.nowSeconds() - secondsOf(sinceMs) <= allowed) continue;
    return { code, subcode: 0, reason: `The job exceeded allowed ${what} duration of ${allowed} seconds` };
  }
  return undefined;
}
