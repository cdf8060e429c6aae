import { submitterOf } from "../../../core/accounting/accountant.ts";
import { judgeAd } from "../../../core/matching/eligibility.ts";
import { resourceNamesIn } from "../../../core/slots/slot.ts";
import {
  ClassAd,
  closureOf,
  conjuncts,
  type Environment,
  type Expr,
  evaluate,
  isTrue,
  referencesOf,
} from "../../../languages/classad/index.ts";

/** What one slot is to one job. */
export type Prospect = "rejectedByJob" | "rejectsJob" | "ifDrained" | "offline" | "ownJob" | "otherUser" | "available";

export type Prospects = Readonly<Record<Prospect, ClassAd[]>>;

export interface ClauseCount {
  readonly clause: Expr;
  readonly matched: number;
}

/** Sorts the slots by what they are to the job. */
export function prospectsOf(job: ClassAd, slots: readonly ClassAd[], environment: Environment): Prospects {
  const prospects: Prospects = {
    rejectedByJob: [],
    rejectsJob: [],
    ifDrained: [],
    offline: [],
    ownJob: [],
    otherUser: [],
    available: [],
  };
  for (const slot of slots) prospects[prospectOf(job, slot, environment)].push(slot);
  return prospects;
}

/** How many slots match in both directions as they are now, whether or not they are free. */
export function matchCountOf({ offline, ownJob, otherUser, available }: Prospects): number {
  return offline.length + ownJob.length + otherUser.length + available.length;
}

export function isUnmatchable(prospects: Prospects): boolean {
  return matchCountOf(prospects) + prospects.ifDrained.length === 0;
}

/** For each clause of the ad's requirements, how many of the targets meet it. */
export function clauseCountsOf(ad: ClassAd, targets: readonly ClassAd[], environment: Environment): ClauseCount[] {
  return clausesOf(ad).map((clause) => ({
    clause,
    matched: targets.filter((target) => isTrue(evaluate(clause, ad, target, environment))).length,
  }));
}

/** A partitionable slot as it would be without its jobs. Any other slot is returned as it is. */
export function drained(slot: ClassAd): ClassAd {
  if (!slot.boolean("PartitionableSlot")) return slot;
  const whole = new ClassAd(slot);
  for (const resource of resourceNamesIn(slot)) {
    const total = slot.get(`TotalSlot${resource}`);
    if (total) whole.set(resource, total);
  }
  return whole;
}

/** The attributes that an ad's requirements read, in lower case: those of its own, and those of its target. */
export function attributesReadBy(ad: ClassAd): { own: string[]; target: string[] } {
  const reached = [...closureOf(ad, ["requirements"]).names];
  const target = reached.flatMap((name) => {
    const expr = ad.get(name);
    return expr ? referencesOf(expr).target : [name];
  });
  return { own: reached.filter((name) => name !== "requirements" && ad.has(name)), target: [...new Set(target)] };
}

function prospectOf(job: ClassAd, slot: ClassAd, environment: Environment): Prospect {
  const refusal = judgeAd(job, slot, environment);
  if (refusal) {
    const whole = drained(slot);
    if (whole !== slot && !judgeAd(job, whole, environment)) return "ifDrained";
    return refusal.side === "job" ? "rejectedByJob" : "rejectsJob";
  }
  if (slot.boolean("Offline")) return "offline";
  const user = slot.string("AccountingGroup") ?? slot.string("RemoteUser");
  if (user === undefined) return "available";
  return user === submitterOf(job) ? "ownJob" : "otherUser";
}

/** A clause that only names another expression of the ad, as `START` does, is opened in turn. */
function clausesOf(ad: ClassAd, name = "Requirements", opened = new Set<Expr>()): Expr[] {
  const whole = ad.get(name);
  if (!whole) return [];
  opened.add(whole);
  return conjuncts(whole).flatMap((clause) => {
    if (clause.kind !== "attribute" || clause.scope === "target") return [clause];
    const named = ad.get(clause.name);
    return named && named.kind !== "literal" && !opened.has(named) ? clausesOf(ad, clause.name, opened) : [clause];
  });
}

/** Jobs of one submitter that every slot treats alike, so that the first can stand for them all. */
export type Kind = readonly [ClassAd, ...ClassAd[]];

export function kindsOf(jobs: readonly ClassAd[], slots: readonly ClassAd[]): Kind[] {
  const readBySlots = new Set(slots.flatMap((slot) => attributesReadBy(slot).target));
  const slotsAreOpaque = slots.some((slot) => closureOf(slot, ["requirements"]).opaque);
  return groupJobs(jobs, (job) => {
    const { names, opaque } = closureOf(job, ["requirements", ...readBySlots]);
    return opaque || slotsAreOpaque ? undefined : JSON.stringify([submitterOf(job), job.toRecord(names)]);
  });
}

/** A file's jobs are grouped as the queue that they came from grouped them, or not at all. */
export function autoclustersOf(jobs: readonly ClassAd[]): Kind[] {
  return groupJobs(jobs, (job) => job.number("AutoClusterId"));
}

/** A job without a key stays alone. */
function groupJobs(jobs: readonly ClassAd[], keyOf: (job: ClassAd) => string | number | undefined): Kind[] {
  const kinds = new Map<unknown, [ClassAd, ...ClassAd[]]>();
  for (const job of jobs) {
    const key = keyOf(job) ?? job;
    const kind = kinds.get(key);
    if (kind) kind.push(job);
    else kinds.set(key, [job]);
  }
  return [...kinds.values()];
}
