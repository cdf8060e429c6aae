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
  readonly preJobRank?: Expr;
  readonly postJobRank?: Expr;
}

/** The pool's rank before the job's, the job's own, and the pool's after it. Higher is better, from the left. */
export type Rank = readonly [number, number, number];

export type Refusal =
  | { readonly kind: "slotConstraint" | "capped" }
  | { readonly kind: "requirements"; readonly side: "job" | "slot" }
  | Shortage;

export type Verdict = { readonly kind: "fits"; readonly rank: Rank } | Refusal;

export function judge(job: ClassAd, slot: Slot, policy: MatchPolicy, env: Environment): Verdict {
  const { slotConstraint, preJobRank, postJobRank } = policy;
  if (slotConstraint && !isTrue(evaluate(slotConstraint, slot.ad, undefined, env))) return { kind: "slotConstraint" };
  const shortage = slot.shortageFor(job, env);
  if (shortage) return shortage;
  if (slot.allowedCpus < Number.POSITIVE_INFINITY && !slot.allows(slot.needOf(job, env).Cpus ?? 0))
    return { kind: "capped" };
  if (!accepts(job, slot.ad, env)) return { kind: "requirements", side: "job" };
  if (!accepts(slot.ad, job, env)) return { kind: "requirements", side: "slot" };
  const poolRank = (rank: Expr | undefined): number => (rank && toNumber(evaluate(rank, slot.ad, job, env))) || 0;
  return { kind: "fits", rank: [poolRank(preJobRank), job.number("Rank", slot.ad, env) || 0, poolRank(postJobRank)] };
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
