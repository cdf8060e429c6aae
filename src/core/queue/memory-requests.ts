import { UserError } from "../../base/errors.ts";
import {
  type AdRecord,
  ClassAd,
  type Environment,
  type Expr,
  literal,
  printExpr,
  printValue,
  toField,
} from "../../languages/classad/index.ts";
import { applyTransform, parseTransform } from "../../languages/transform/index.ts";
import { attributesBehindCharge } from "../accounting/charged-name.ts";
import { isVouchedFor } from "./admission.ts";
import { idOf, type Job, type Lesson } from "./job.ts";
import { amountOf, type Hold } from "./outcome.ts";
import type { Step } from "./transitions.ts";

/** Each lesson costs a walk over its cluster, so one whose jobs all ask for something else must not have many. */
const MAX_LESSONS = 8;
const HEADROOM = 1.1;

/** Always a doubling, so that siblings arrive at the same few sizes. */
export function nextMemoryMiB(hadMiB: number, peakMiB: number): number {
  const had = Math.max(1, hadMiB);
  return had * 2 ** Math.max(1, Math.ceil(Math.log2((HEADROOM * peakMiB) / had)));
}

/** Keeps what was first asked for, by which the job's siblings are known. */
export function raisedTo(ad: ClassAd, mebibytes: number): NonNullable<Step["set"]> {
  return { OriginalRequestMemory: toField(firstRequestOf(ad)), RequestMemory: mebibytes };
}

/** The lessons once this job has needed so much; the same ones if that is no news. */
export function withLesson(lessons: readonly Lesson[], job: Readonly<Job>, mebibytes: number): readonly Lesson[] {
  const request = requestKeyOf(job.ad);
  const others = lessons.filter((lesson) => lesson.request !== request);
  const isKnown = lessons.some((lesson) => lesson.request === request && lesson.mebibytes >= mebibytes);
  return isKnown || others.length >= MAX_LESSONS ? lessons : [...others, { request, mebibytes, teacher: idOf(job) }];
}

/** A job that no size was enough for says nothing of what its siblings need. */
export function withoutLessonOf(lessons: readonly Lesson[], job: Readonly<Job>): readonly Lesson[] {
  const kept = lessons.filter(({ teacher }) => teacher !== idOf(job));
  return kept.length < lessons.length ? kept : lessons;
}

/** Brings a waiting job's request in line with its cluster's lessons. */
export function learning({ ad, cluster }: Readonly<Job>, env: Environment): Step | undefined {
  const request = requestKeyOf(ad);
  const lesson = cluster.lessons?.find((lesson) => lesson.request === request);
  if (!lesson) {
    if (ad.string("MemoryLearnedFrom") === undefined) return undefined;
    return { set: { RequestMemory: toField(firstRequestOf(ad)) }, unset: ["MemoryLearnedFrom"] };
  }
  const mebibytes = Math.min(lesson.mebibytes, ownCeilingOf(ad, env));
  if (mebibytes <= (ad.number("RequestMemory", undefined, env) ?? 0)) return undefined;
  return { set: { ...raisedTo(ad, mebibytes), MemoryLearnedFrom: lesson.teacher } };
}

export function ownCeilingOf(ad: ClassAd, env: Environment): number {
  return Math.floor(amountOf(ad.number("AutoRetryMemoryMax", undefined, env))) || Number.POSITIVE_INFINITY;
}

function firstRequestOf(ad: ClassAd): Expr {
  const original = ad.get("OriginalRequestMemory");
  const isRaised = original && !(original.kind === "literal" && original.value === undefined);
  return isRaised ? original : (ad.get("RequestMemory") ?? literal(0));
}

function requestKeyOf(ad: ClassAd): string {
  return printExpr(firstRequestOf(ad)).slice(0, 256);
}

/** These come from users, and the manager cannot pause within one. */
const MAX_TRANSFORMS = 4;
const MAX_LINES = 8;
const LINE_SEPARATOR = "\x1e";

export interface LargerRequest {
  readonly set: AdRecord;
  /** Such as `RequestMemory = 2048`. */
  readonly summary: string;
}

export function evictionTransformsOf(job: ClassAd): string[] {
  return job.string("TransformOnEvict")?.match(/[^\s,]+/g) ?? [];
}

/**
 * `retry_request_memory` and its kin are transforms in the job's ad. The first that changes a request spares the job
 * its hold. Throws if one is faulty.
 */
export function requestAfter(hold: Hold, job: ClassAd, env: Environment): LargerRequest | undefined {
  const evicted = ClassAd.fromRecord(
    { VacateReason: hold.reason, VacateReasonCode: hold.code, VacateReasonSubCode: hold.subcode },
    job,
  );
  const decidesCharge = attributesBehindCharge(job);
  const isFixed = (name: string): boolean => isVouchedFor(name) || decidesCharge(name);
  for (const name of evictionTransformsOf(job).slice(0, MAX_TRANSFORMS)) {
    const file = `TransformBody_${name}`;
    const text = job.string(file)?.replaceAll(LINE_SEPARATOR, "\n") ?? "";
    if (text.split("\n").length > MAX_LINES || /\$\w*\(/.test(text))
      throw new UserError({ code: "bad-transform", problem: `${file} has macros, or more than ${MAX_LINES} lines` });
    const ad = new ClassAd(evicted);
    applyTransform(parseTransform({ file, text }), ad, { env, isFixed });
    const set = ad.ownRecord();
    const changed = Object.keys(set).filter((key) => {
      const amount = /^request/i.test(key) ? ad.number(key, undefined, env) : undefined;
      return amount !== undefined && amount !== job.number(key, undefined, env);
    });
    const summary = changed.map((key) => `${key} = ${printValue(ad.evaluate(key, undefined, env))}`).join(", ");
    if (summary) return { set: { ...evicted.ownRecord(), ...set }, summary };
  }
  return undefined;
}
