import {
  type ClassAd,
  type Environment,
  type Expr,
  literal,
  printExpr,
  toField,
} from "../../languages/classad/index.ts";
import { idOf, type Job, type Lesson } from "./job.ts";
import { amountOf } from "./numbers.ts";
import type { Step } from "./transitions.ts";

/** Each lesson costs a walk over its cluster, so one whose jobs all ask for something else must not have many. */
const MOST_LESSONS = 8;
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
  return isKnown || others.length >= MOST_LESSONS ? lessons : [...others, { request, mebibytes, teacher: idOf(job) }];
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
