import { UserError } from "../../base/errors.ts";
import {
  type ClassAd,
  conjuncts,
  type Environment,
  type Expr,
  literal,
  parseExpr,
  printExpr,
  referencesOf,
  TextCache,
} from "../../languages/classad/index.ts";
import { CRON_FIELDS, CronSchedule } from "../../languages/cron.ts";
import { closureOf } from "../closure.ts";
import { amountOf } from "./numbers.ts";
import { type Hold, HoldCode } from "./outcome.ts";

/** Where a waiting job stands with its set time. At `changesAt`, in seconds, that has to be asked again. */
export type Deferral =
  | { readonly kind: "early" | "due"; readonly time: number; readonly changesAt: number }
  | { readonly kind: "missed"; readonly hold: Hold };

const DEFAULT_PREPARATION_SECONDS = 300;
const LEAST_ALLOWANCE_SECONDS = 5;
/** Far enough for anyone, and still a date. */
const LATEST_SECONDS = 1e11;

const schedules = new TextCache((key) => CronSchedule.parse(key.split("\0")), 1 << 16);

export function isDeferred(ad: ClassAd): boolean {
  return ad.has("DeferralTime") || hasSchedule(ad);
}

export function deferralOf(ad: ClassAd, env: Environment): Deferral | undefined {
  if (!isDeferred(ad)) return undefined;
  const now = env.nowSeconds();
  const idleSince = Math.min(now, amountOf(ad.number("EnteredCurrentStatus")));
  const window = amountOf(ad.number("DeferralWindow", undefined, env));
  // HTCondor finds a slot in the preparation time and keeps it idle. Here a job with no window has that long afterwards.
  const preparation = ad.number("DeferralPrepTime", undefined, env) ?? DEFAULT_PREPARATION_SECONDS;
  const allowance = window || amountOf(preparation, LEAST_ALLOWANCE_SECONDS);
  if (hasSchedule(ad)) return nextOccurrence(ad, Math.max(idleSince, now - allowance - 1), allowance, now);

  const stated = ad.number("DeferralTime", undefined, { ...env, nowSeconds: () => idleSince });
  if (stated === undefined || !(stated >= 0))
    return missed("DeferralTime is not a number of seconds since 1970; set it with condor_qedit");
  const time = Math.min(Math.ceil(stated), LATEST_SECONDS);
  if (isExcused(ad)) return standing(time, Number.POSITIVE_INFINITY, now);
  const lastChance = time + (amountOf(ad.number("QDate")) <= time ? allowance : window);
  if (now <= lastChance) return standing(time, lastChance, now);
  const when = new Date(1000 * time).toISOString().replace(".000", "");
  return missed(
    `Job missed deferred execution time: it had not started within ${lastChance - time} s of ${when}. deferral_window allows a later start`,
  );
}

/** `condor_submit` adds a clause with which HTCondor matches a job ahead of its time. Here the queue keeps that time. */
export function withoutDeferralClause(requirements: Expr): Expr {
  const isTiming = (clause: Expr): boolean => {
    const { bare, volatile } = referencesOf(clause);
    return volatile && bare.includes("deferraltime") && bare.some((name) => /^deferral(preptime|window)$/.test(name));
  };
  const kept = conjuncts(requirements).filter((clause) => !isTiming(clause));
  return kept.length > 0 ? parseExpr(kept.map((clause) => `(${printExpr(clause)})`).join(" && ")) : literal(true);
}

export function hasSchedule(ad: ClassAd): boolean {
  return CRON_FIELDS.some(({ attribute }) => ad.has(attribute));
}

/** An occurrence for which no slot was free is skipped. */
function nextOccurrence(ad: ClassAd, after: number, allowance: number, now: number): Deferral {
  const texts = CRON_FIELDS.map(({ attribute }) => ad.string(attribute) ?? ad.number(attribute) ?? "*");
  try {
    const time = schedules.get(texts.join("\0")).timeAfter(after);
    return standing(time, time + allowance, now);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return {
      kind: "missed",
      hold: { code: HoldCode.invalidCronSettings, subcode: 0, reason: error.complaint.problem },
    };
  }
}

/** It has started once, its owner has released it after a miss, or its time counts from whenever it began to wait. */
function isExcused(ad: ClassAd): boolean {
  return (
    Boolean(ad.number("NumJobStarts")) ||
    ad.number("LastHoldReasonCode") === HoldCode.missedDeferralTime ||
    closureOf(ad, ["deferraltime"]).volatile
  );
}

function standing(time: number, lastChance: number, now: number): Deferral {
  return now < time ? { kind: "early", time, changesAt: time } : { kind: "due", time, changesAt: lastChance + 1 };
}

function missed(reason: string): Deferral {
  return { kind: "missed", hold: { code: HoldCode.missedDeferralTime, subcode: 0, reason } };
}
