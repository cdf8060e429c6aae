import { nearestName } from "../../base/names.ts";
import {
  type ClassAd,
  type Environment,
  type Expr,
  evaluate,
  isTrue,
  toNumber,
} from "../../languages/classad/index.ts";
import type { Machine } from "../slots/machine.ts";
import { type Claim, type Resources, type Shortage, type Slot, STANDARD_RESOURCES } from "../slots/slot.ts";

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

export type StartAnswer =
  { readonly kind: "accepted"; readonly slot: ClassAd } | { readonly kind: "refused"; readonly reason: string };

/** The manager matched the job against what it last heard. With this the agent decides by how the machine stands now. */
export function considerStart(machine: Machine, job: ClassAd, claim: Claim, env: Environment): StartAnswer {
  const slot = machine.slotOf(claim);
  if (!slot) return refused("the slot is gone");
  if (machine.hasMisfits || !slot.canBook(claim)) return refused(`${slot.name} has no room for the job`);
  if (!accepts(slot.ad, job, env)) return refused(`the Requirements of ${slot.name} are not met`);
  const claimed = slot.adOf(claim);
  if (slot.offer.partitionable && !accepts(claimed, job, env)) {
    return refused(`the Requirements of ${slot.name} are not met in the dynamic slot that the job would get`);
  }
  return { kind: "accepted", slot: claimed };
}

function refused(reason: string): StartAnswer {
  return { kind: "refused", reason };
}

const UNITS: Readonly<Record<string, string>> = { memory: " MiB", disk: " KiB" };
/** These start with `Request` but ask for no resource. */
const NOT_A_RESOURCE = /^Request(ed[A-Z]|VirtualMemory$)/;
/** Each evaluation is bounded, but a job may have thousands of requests, and the manager cannot pause between them. */
const MAX_COMPUTED_REQUESTS = 8;

/** What a job asks for, by resource in lower case. Requests that depend on the slot are left out. */
export function requestsOf(job: ClassAd, names: readonly string[], env: Environment): Map<string, number> {
  const isLiteral = (name: string): boolean => job.get(name)?.kind === "literal";
  const computed = names.filter((name) => !isLiteral(name)).slice(0, MAX_COMPUTED_REQUESTS);
  const amounts = [...names.filter(isLiteral), ...computed].map(
    (name) => [name.slice("request".length).toLowerCase(), job.number(name, undefined, env) ?? 0] as const,
  );
  return new Map(amounts.filter(([, amount]) => amount > 0));
}

export function requestNames(job: ClassAd): string[] {
  return job.names().filter((name) => /^request./i.test(name) && !NOT_A_RESOURCE.test(name));
}

/** Says why the requests would fit none of these slots even if they were empty; nothing if one would do. */
export function whyNoSlotFits(requests: ReadonlyMap<string, number>, slots: Iterable<Resources>): string | undefined {
  const wanted = [...requests];
  const sizes: Map<string, number>[] = [];
  for (const slot of slots) {
    const size = new Map(Object.entries(slot).map(([name, amount]) => [name.toLowerCase(), amount]));
    if (wanted.every(([name, amount]) => amount <= (size.get(name) ?? 0))) return undefined;
    sizes.push(size);
  }
  for (const [name, amount] of wanted) {
    const most = sizes.reduce((most, size) => Math.max(most, size.get(name) ?? 0), 0);
    if (most === 0) {
      const known = new Set([...STANDARD_RESOURCES, "GPUs", ...sizes.flatMap((size) => [...size.keys()])]);
      const nearest = nearestName(name, known)?.toLowerCase();
      return `no machine has any ${name}${nearest && nearest !== name ? `; did you mean request_${nearest}?` : ""}`;
    }
    const unit = UNITS[name] ?? "";
    if (amount > most)
      return `request_${name} is ${amount}${unit}, but no machine has a slot with more than ${most}${unit}`;
  }
  return `no machine has a slot with all of ${wanted.map(([name, amount]) => `${name} ${amount}${UNITS[name] ?? ""}`).join(", ")}`;
}
