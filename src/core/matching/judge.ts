import {
  type ClassAd,
  type Environment,
  type Expr,
  evaluate,
  isTrue,
  toNumber,
} from "../../languages/classad/index.ts";
import type { Shortage, Slot } from "../slots/slot.ts";

/** The negotiator's knobs. Each is evaluated in the slot, with the job as `TARGET`. */
export interface MatchPolicy {
  readonly slotConstraint?: Expr;
  /** This one is evaluated in the job. */
  readonly jobConstraint?: Expr;
  readonly preJobRank?: Expr;
  readonly postJobRank?: Expr;
}

/** The pool's rank before the job's, the job's own, and the pool's after it. Higher is better, from the left. */
export type Rank = readonly [number, number, number];

export type Refusal =
  | { readonly kind: "otherPartition" | "capped" }
  | { readonly kind: "requirements"; readonly side: "job" | "slot" }
  | Shortage;

export type Verdict = { readonly kind: "fits" } | Refusal;

export function judge(job: ClassAd, slot: Slot, policy: MatchPolicy, env: Environment): Verdict {
  if (!isInPartition(slot.ad, policy, env)) return { kind: "otherPartition" };
  const shortage = slot.shortageFor(job, env);
  if (shortage) return shortage;
  if (slot.allowedCpus < Number.POSITIVE_INFINITY && !slot.allows(slot.needOf(job, env).Cpus ?? 0))
    return { kind: "capped" };
  if (!accepts(job, slot.ad, env)) return { kind: "requirements", side: "job" };
  if (!accepts(slot.ad, job, env)) return { kind: "requirements", side: "slot" };
  return { kind: "fits" };
}

export function isInPartition(slot: ClassAd, { slotConstraint }: MatchPolicy, env: Environment): boolean {
  return !slotConstraint || isTrue(evaluate(slotConstraint, slot, undefined, env));
}

export function takesUp(job: ClassAd, { jobConstraint }: MatchPolicy, env: Environment): boolean {
  return !jobConstraint || isTrue(evaluate(jobConstraint, job, undefined, env));
}

export function rankOf(job: ClassAd, slot: ClassAd, { preJobRank, postJobRank }: MatchPolicy, env: Environment): Rank {
  const poolRank = (rank: Expr | undefined): number => (rank && toNumber(evaluate(rank, slot, job, env))) || 0;
  return [poolRank(preJobRank), job.number("Rank", slot, env) || 0, poolRank(postJobRank)];
}

export function accepts(my: ClassAd, target: ClassAd, env: Environment): boolean {
  return isTrue(my.evaluate("Requirements", target, env));
}

/** Positive if `a` is the higher, comparing from the left. */
export function compareRanks(a: readonly number[], b: readonly number[]): number {
  for (let index = 0; index < a.length; index++) {
    const difference = (a[index] ?? 0) - (b[index] ?? 0);
    if (difference) return difference;
  }
  return 0;
}
