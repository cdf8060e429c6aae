import { type ClassAd, type Environment, TextCache } from "../../languages/classad/index.ts";

/** What a claim costs, and whom. */
export interface Charge {
  readonly submitter: string;
  readonly weight: number;
  /** How much it takes of each concurrency limit, by name in lower case. */
  readonly limits: readonly (readonly [name: string, amount: number])[];
}

export const MAX_WEIGHT = 1e9;
const NO_LIMITS: Charge["limits"] = [];

/** All the jobs of a submitter share one copy of the name, which the accountant then finds by its address. */
const submitterNames = new TextCache((name) => name, 1 << 20);

/** The name under which a job competes for the pool. */
export function submitterOf(job: ClassAd): string {
  const user = job.string("User") ?? "";
  const group = job.string("AccountingGroup");
  return submitterNames.get(group ? group + user.slice(user.lastIndexOf("@")) : user);
}

/** `slot` is the ad of the claim: the dynamic slot, if there is one. */
export function chargeFor(job: ClassAd, slot: ClassAd, env: Environment): Charge {
  const weight = Math.min(MAX_WEIGHT, Math.max(0, slot.number("SlotWeight", undefined, env) ?? 1) || 0);
  return { submitter: submitterOf(job), weight, limits: limitsOf(job.string("ConcurrencyLimits", slot, env)) };
}

/** Reads `license, database:2`. An amount that is no positive number counts as 1. */
function limitsOf(text: string | undefined): Charge["limits"] {
  if (!text) return NO_LIMITS;
  const amounts = new Map<string, number>();
  for (const [, name = "", given] of text.toLowerCase().matchAll(/([\w.]+)(?:\s*:\s*([^\s,]+))?/g)) {
    const amount = Number(given);
    amounts.set(name, (amounts.get(name) ?? 0) + (amount > 0 && amount <= MAX_WEIGHT ? amount : 1));
  }
  return [...amounts];
}
