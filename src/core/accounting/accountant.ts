import { getOrAdd } from "../../base/collections.ts";
import { type ClassAd, type Environment, TextCache } from "../../languages/classad/index.ts";
import { type Group, GroupTree, rounded } from "./groups.ts";
import type { SharingRules } from "./rules.ts";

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

/** The group in a job's `AccountingGroup`, which usually ends with the name of a user. */
export function groupIn(charged: string | undefined, owner: string): string {
  if (!charged || charged === owner) return "<none>";
  const end = charged.endsWith(`.${owner}`) ? charged.length - owner.length - 1 : charged.lastIndexOf(".");
  return end > 0 ? charged.slice(0, end) : charged;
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

/** A bound on a submitter that a further claim would pass. */
export type Bound =
  | { readonly kind: "ceiling"; readonly most: number; readonly used: number }
  | { readonly kind: "quota"; readonly group: Group; readonly most: number; readonly used: number }
  | {
      readonly kind: "limit";
      readonly name: string;
      readonly knob: string;
      readonly most: number;
      readonly used: number;
    };

/** The claims that are taken as given up. */
type Relief = readonly Charge[] | "all";

const SLACK = 1e-6;

/**
 * One negotiator's accounts. They are kept from the claims alone. Usage here also counts what is expected: the claims that
 * jobs with held room are waiting to make, less those that are being evicted for them.
 */
export class Accountant {
  readonly groups: GroupTree;
  private readonly accounts = new Map<string, Account>();
  private readonly expected = new Map<string, number>();
  private readonly limitsInUse = new Map<string, number>();
  private readonly preemptedAtMs = new Map<string, number>();

  constructor(
    readonly rules: SharingRules,
    records: Iterable<readonly [name: string, record: AccountRecord]>,
  ) {
    this.groups = new GroupTree(rules.groups);
    for (const [name, record] of records) this.accounts.set(name, new Account(name, record, rules.halfLifeMs));
  }

  get all(): Iterable<Account> {
    return this.accounts.values();
  }

  find(name: string): Account | undefined {
    return this.accounts.get(name);
  }

  account(name: string, nowMs: number): Account {
    return getOrAdd(this.accounts, name, () => new Account(name, freshRecord(nowMs), this.rules.halfLifeMs));
  }

  delete(name: string): void {
    this.accounts.delete(name);
    this.preemptedAtMs.delete(name);
  }

  setPoolWeight(weight: number): void {
    this.groups.root.allot(weight, this.rules.mayOversubscribe);
  }

  /** Counts a claim that the account's record already knows of, as after a restart. */
  restore(charge: Charge, nowMs: number): void {
    this.account(charge.submitter, nowMs).hold(charge.weight);
    this.count(charge, 1);
  }

  open(charge: Charge, nowMs: number): void {
    this.account(charge.submitter, nowMs).open(charge.weight, nowMs);
    this.count(charge, 1);
  }

  close(charge: Charge, endedAtMs: number, nowMs: number): void {
    this.account(charge.submitter, nowMs).close(charge.weight, endedAtMs, nowMs);
    this.count(charge, -1);
  }

  expect(charge: Charge, sign: 1 | -1): void {
    adjust(this.expected, charge.submitter, sign * charge.weight);
    this.count(charge, sign);
  }

  usageOf(name: string): number {
    return (this.accounts.get(name)?.weight ?? 0) + (this.expected.get(name) ?? 0);
  }

  factorOf(name: string): number {
    const { niceGroup, niceFactor, localDomain, remoteFactor, defaultFactor } = this.rules;
    const chosen =
      this.accounts.get(name)?.record.factor ??
      this.groups.of(name).lineage.find(({ rules }) => rules.factor)?.rules.factor;
    if (chosen !== undefined) return chosen;
    if (name.startsWith(`${niceGroup}.`)) return niceFactor;
    return localDomain && !name.toLowerCase().endsWith(`@${localDomain.toLowerCase()}`) ? remoteFactor : defaultFactor;
  }

  /** As in HTCondor, a factor in the group's own record is shown for it, and does not pass to its members. */
  factorOfGroup({ name, rules }: Group): number {
    return this.accounts.get(name)?.record.factor ?? rules.factor ?? this.rules.defaultFactor;
  }

  /** Lower is better. */
  effectivePriority(name: string, nowMs: number): number {
    return (this.accounts.get(name)?.priorityAt(nowMs) ?? BEST_PRIORITY) * this.factorOf(name);
  }

  floorOf(name: string): number {
    return this.accounts.get(name)?.record.floor ?? 0;
  }

  /**
   * Within a group, the next claim goes to the lowest of these, which makes shares settle in inverse proportion to
   * effective priority. Whoever is under their floor comes before all others.
   */
  standingOf(name: string, nowMs: number): number {
    const usage = this.usageOf(name);
    const standing = (usage + 1) * this.effectivePriority(name, nowMs);
    return usage < this.floorOf(name) ? -1 / standing : standing;
  }

  /** The first bound that the charge would pass, if the `relief` were given up for it. */
  boundOn(charge: Charge, relief: Relief = []): Bound | undefined {
    const { submitter, weight, limits } = charge;
    const less = (used: number, part: (other: Charge) => number): number =>
      relief === "all"
        ? 0
        : Math.max(
            0,
            relief.reduce((left, other) => left - part(other), used),
          );
    const ceiling = this.accounts.get(submitter)?.record.ceiling;
    if (ceiling !== undefined) {
      const used = less(this.usageOf(submitter), (other) => (other.submitter === submitter ? other.weight : 0));
      if (used + weight > ceiling + SLACK) return { kind: "ceiling", most: ceiling, used };
    }
    for (const [name, amount] of limits) {
      const { most, knob } = this.rules.limitOf(name);
      const used = less(
        this.limitsInUse.get(name) ?? 0,
        (other) => other.limits.find(([held]) => held === name)?.[1] ?? 0,
      );
      if (used + amount > most + SLACK) return { kind: "limit", name, knob, most, used };
    }
    for (const group of this.groups.of(submitter).lineage) {
      if (group.rules.acceptsSurplus) continue;
      const used = less(group.usage, (other) =>
        this.groups.of(other.submitter).lineage.includes(group) ? other.weight : 0,
      );
      if (used + weight > group.quota + SLACK) return { kind: "quota", group, most: group.quota, used };
    }
    return undefined;
  }

  /** The same, but for a quota that autoregroup gets round. */
  firmBoundOn(charge: Charge, relief: Relief = []): Bound | undefined {
    const bound = this.boundOn(charge, relief);
    return bound?.kind === "quota" && this.regroups(charge.submitter) ? undefined : bound;
  }

  /** The first bound that the charge would pass even if nothing else ran. */
  lastingBoundOn(charge: Charge): Bound | undefined {
    return this.firmBoundOn(charge, "all");
  }

  notePreempted(submitter: string, nowMs: number): void {
    this.preemptedAtMs.set(submitter, nowMs);
  }

  wasPreemptedLately(submitter: string, nowMs: number): boolean {
    return nowMs - (this.preemptedAtMs.get(submitter) ?? Number.NEGATIVE_INFINITY) < this.rules.halfLifeMs;
  }

  /** With autoregroup, a submitter that its group's quota stops may go on among those who have no group. */
  regroups(submitter: string): boolean {
    return this.groups.of(submitter).rules.regroups;
  }

  private count({ submitter, weight, limits }: Charge, sign: 1 | -1): void {
    this.groups.of(submitter).use(sign * weight);
    for (const [name, amount] of limits) adjust(this.limitsInUse, name, sign * amount);
  }
}

function adjust(counts: Map<string, number>, name: string, change: number): void {
  const count = rounded((counts.get(name) ?? 0) + change);
  if (count === 0) counts.delete(name);
  else counts.set(name, count);
}

/** What a negotiator remembers of a submitter. It is stored in this form, so a change to it needs a migration. */
export interface AccountRecord {
  /** Real priority as of `atMs`: a fading average of the weight in use. */
  priority: number;
  atMs: number;
  /** In seconds, as of `atMs`: of claims, and of their weight. */
  accumulated: number;
  weightedAccumulated: number;
  beginMs: number;
  lastUseMs: number;
  /** These are present where an administrator has set them. */
  factor?: number;
  floor?: number;
  ceiling?: number;
}

export const BEST_PRIORITY = 0.5;

function freshRecord(nowMs: number): AccountRecord {
  return { priority: BEST_PRIORITY, atMs: nowMs, accumulated: 0, weightedAccumulated: 0, beginMs: 0, lastUseMs: 0 };
}

/**
 * A submitter's claims and their record. Between two changes the weight in use is constant, so priority follows from a
 * formula and needs no periodic update: it is right at any moment, also after the manager has been down.
 */
export class Account {
  claims = 0;
  weight = 0;

  constructor(
    readonly name: string,
    readonly record: AccountRecord,
    private readonly halfLifeMs: number,
  ) {}

  /** The record as it would be brought up to that time. */
  at(nowMs: number): AccountRecord {
    const record = { ...this.record };
    this.bringUp(record, nowMs);
    return record;
  }

  priorityAt(nowMs: number): number {
    const { record, weight } = this;
    return Math.max(BEST_PRIORITY, weight + (record.priority - weight) * this.fading(nowMs - record.atMs));
  }

  advance(nowMs: number): void {
    this.bringUp(this.record, nowMs);
  }

  /** Counts a claim that the record already knows of. */
  hold(weight: number, sign: 1 | -1 = 1): void {
    this.claims += sign;
    this.weight = this.claims === 0 ? 0 : this.weight + sign * weight;
  }

  open(weight: number, nowMs: number): void {
    this.advance(nowMs);
    this.record.beginMs ||= nowMs;
    this.hold(weight);
  }

  /** The news of an end can come late, and the time since then is given back. */
  close(weight: number, endedAtMs: number, nowMs: number): void {
    const { record } = this;
    const lateMs = Math.max(0, nowMs - endedAtMs);
    this.advance(nowMs);
    record.priority = Math.max(BEST_PRIORITY, record.priority - weight * (1 - this.fading(lateMs)));
    record.accumulated = Math.max(0, record.accumulated - lateMs / 1000);
    record.weightedAccumulated = Math.max(0, record.weightedAccumulated - (weight * lateMs) / 1000);
    this.hold(weight, -1);
  }

  private bringUp(record: AccountRecord, nowMs: number): void {
    const elapsedMs = Math.max(0, nowMs - record.atMs);
    record.priority = this.priorityAt(nowMs);
    record.atMs += elapsedMs;
    record.accumulated += (this.claims * elapsedMs) / 1000;
    record.weightedAccumulated += (this.weight * elapsedMs) / 1000;
    if (this.claims > 0) record.lastUseMs = nowMs;
  }

  private fading(elapsedMs: number): number {
    return 0.5 ** (Math.max(0, elapsedMs) / this.halfLifeMs);
  }
}
