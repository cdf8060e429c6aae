import { getOrAdd } from "../../base/maps.ts";
import {
  ClassAd,
  type Environment,
  type Expr,
  evaluate,
  isTrue,
  realField,
  toNumber,
} from "../../languages/classad/index.ts";
import type { Books } from "../accounting/books.ts";
import { type Charge, chargeFor } from "../accounting/charge.ts";
import type { Claim, Resources } from "../slots/offer.ts";
import type { Slot } from "../slots/slot.ts";
import { accepts, compareRanks, type MatchPolicy, rankOf } from "./judge.ts";
import { prospectOf } from "./prospect.ts";

export interface PreemptionPolicy {
  readonly isConsidered: boolean;
  /** A slot may be promised while its job still has retirement time. */
  readonly isEarly: boolean;
  /** A job may take several dynamic slots, and their parent's free resources. */
  readonly takesSeveral: boolean;
  readonly requirements?: Expr;
  readonly rank?: Expr;
}

/** A run that could be evicted. */
export interface Occupant {
  readonly claim: Claim;
  readonly charge: Charge;
  /** Its slot's ad, which takes some work to make. */
  ad(): ClassAd;
}

export interface Plan<Victim extends Occupant> {
  readonly kind: "plan";
  readonly victims: readonly Victim[];
  readonly need: Resources;
  readonly charge: Charge;
  /** To choose among slots: higher is better, from the left. */
  readonly merit: readonly number[];
}

/** What no knob changes: the machine likes its job better, or fair share is on that job's side. */
export type Entitlement = "rank" | "ownJob" | "priority" | "share" | "floor" | "quota";

export type PreemptionKnob =
  | "NEGOTIATOR_CONSIDER_PREEMPTION"
  | "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION"
  | "PREEMPTION_REQUIREMENTS"
  | "ALLOW_PSLOT_PREEMPTION"
  | "MAXJOBRETIREMENTTIME";

export type Hindrance = Entitlement | PreemptionKnob;

const ENTITLEMENTS: ReadonlySet<Hindrance> = new Set<Entitlement>([
  "rank",
  "ownJob",
  "priority",
  "share",
  "floor",
  "quota",
]);

export function isEntitlement(hindrance: Hindrance): hindrance is Entitlement {
  return ENTITLEMENTS.has(hindrance);
}

export interface Setting {
  readonly policy: PreemptionPolicy;
  readonly matching: MatchPolicy;
  readonly books: Books;
  readonly env: Environment;
  readonly nowMs: number;
}

/** Whether anything in the slot could ever be preempted under this policy. */
export function mayPreemptIn(slot: Slot, { isConsidered, requirements }: PreemptionPolicy): boolean {
  const byPriority = requirements !== undefined && (requirements.kind !== "literal" || isTrue(requirements.value));
  return isConsidered && (byPriority || slot.ranksJobs);
}

/** One waiting job's designs on one slot that has no room for it. */
export class Preemption<Victim extends Occupant> {
  private readonly need: Resources;
  private readonly charge: Charge;
  private readonly priority: number;
  private readonly views = new Map<Victim, ClassAd>();

  constructor(
    private readonly job: ClassAd,
    private readonly slot: Slot,
    private readonly occupants: readonly Victim[],
    private readonly setting: Setting,
  ) {
    this.need = slot.needOf(job, setting.env);
    this.charge = chargeFor(job, prospectOf(job, slot, setting.env), setting.env);
    this.priority = setting.books.effectivePriority(this.charge.submitter, setting.nowMs);
  }

  /** The fewest and most fitting jobs to evict. A job that would not fit even then evicts nobody. */
  plan(): Plan<Victim> | undefined {
    const { policy, matching, env } = this.setting;
    if (!policy.isConsidered) return undefined;
    const candidates = this.inOrder(this.occupants.filter((occupant) => this.hindrancesTo(occupant).next().done));
    const several = this.takesSeveral
      ? this.gather(candidates.filter((victim) => !this.isRetiring(victim)))
      : undefined;
    const sets = [
      ...(several ? [several] : []),
      ...candidates.filter((victim) => this.isLargeEnough(victim)).map((victim) => [victim]),
    ];
    const victims = sets.find((set) => this.isFair(set) && this.wouldStart(set));
    const [first] = victims ?? [];
    if (!victims || !first) return undefined;
    const isByRank = victims.every((victim) => this.liking(victim) > 0);
    const merit = [
      ...rankOf(this.job, this.viewOf(first), matching, env),
      Number(isByRank),
      this.preemptionRank(first),
      -victims.length,
    ];
    return { kind: "plan", victims, need: this.need, charge: this.charge, merit };
  }

  /** What is in the way of the evictions that come nearest to being allowed. Empty if evictions would not help. */
  hindrances(): Hindrance[] {
    const { policy } = this.setting;
    const each = new Map(this.occupants.map((occupant) => [occupant, [...this.hindrancesTo(occupant)]]));
    const weightOf = (found: readonly Hindrance[] = []): number =>
      found.reduce((sum, one) => sum + (isEntitlement(one) ? 100 : 1), 0);
    const nearest = this.inOrder(this.occupants).sort((a, b) => weightOf(each.get(a)) - weightOf(each.get(b)));
    const sets = [
      this.gather(nearest, false),
      ...nearest.filter((victim) => this.isLargeEnough(victim)).map((victim) => [victim]),
    ];
    const ways = sets.flatMap((victims) => {
      const [only, more] = victims ?? [];
      if (!victims || !only || !this.wouldStart(victims)) return [];
      const found = new Set(victims.flatMap((victim) => each.get(victim) ?? []));
      if (!this.isFair(victims)) found.add("share");
      if (!policy.isConsidered) found.add("NEGOTIATOR_CONSIDER_PREEMPTION");
      if (more || !this.isLargeEnough(only)) {
        if (!policy.takesSeveral) found.add("ALLOW_PSLOT_PREEMPTION");
        found.delete("NEGOTIATOR_CONSIDER_EARLY_PREEMPTION");
        if (victims.some((victim) => this.isRetiring(victim))) found.add("MAXJOBRETIREMENTTIME");
      }
      return [[...found]];
    });
    return ways.sort((a, b) => weightOf(a) - weightOf(b))[0] ?? [];
  }

  private get takesSeveral(): boolean {
    return this.setting.policy.takesSeveral && this.slot.offer.partitionable;
  }

  /** The cheap tests come first, since the scheduler needs only the first that fails. */
  private *hindrancesTo(victim: Victim): Generator<Hindrance> {
    const { policy, env } = this.setting;
    const liking = this.liking(victim);
    if (liking < 0) yield "rank";
    if (liking <= 0) {
      const entitlement = this.entitlementOf(victim);
      if (entitlement) yield entitlement;
      if (!policy.requirements || !isTrue(evaluate(policy.requirements, this.viewOf(victim), this.job, env)))
        yield "PREEMPTION_REQUIREMENTS";
    }
    if (!policy.isEarly && this.isRetiring(victim))
      yield* ["MAXJOBRETIREMENTTIME", "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION"] as const;
  }

  /** Positive if the machine likes the waiting job better than the running one. */
  private liking(victim: Victim): number {
    if (this.slot.ad.get("Rank")?.kind === "literal") return 0;
    const ad = victim.ad();
    return (ad.number("Rank", this.job, this.setting.env) || 0) - (ad.number("CurrentRank") ?? 0);
  }

  private entitlementOf({ charge }: Victim): Entitlement | undefined {
    const { books, nowMs } = this.setting;
    if (charge.submitter === this.charge.submitter) return "ownJob";
    if (this.givesQuotaBack(charge, charge.weight)) return undefined;
    if (this.forkWith(charge).theirs?.isWithinQuota(0)) return "quota";
    if (books.effectivePriority(charge.submitter, nowMs) <= this.priority) return "priority";
    return books.usageOf(charge.submitter) <= books.floorOf(charge.submitter) ? "floor" : undefined;
  }

  /** Nobody may lose so much that the next free slot would be theirs again by right. */
  private isFair(victims: readonly Victim[]): boolean {
    const { books, nowMs } = this.setting;
    const { submitter, weight } = this.charge;
    const standing = (books.usageOf(submitter) + weight) * this.priority;
    const isUnderFloor = books.usageOf(submitter) + weight <= books.floorOf(submitter);
    const charges = victims.filter((victim) => this.liking(victim) <= 0).map(({ charge }) => charge);
    const lostWhere = (test: (other: Charge) => boolean): number =>
      charges.reduce((sum, other) => sum + (test(other) ? other.weight : 0), 0);
    return charges.every((charge) => {
      const { theirs } = this.forkWith(charge);
      const lostByGroup = lostWhere((other) => this.forkWith(other).theirs?.name === theirs?.name) - charge.weight;
      if (this.givesQuotaBack(charge, lostByGroup + charge.weight)) return true;
      if (theirs?.isWithinQuota(-lostByGroup)) return false;
      const left = books.usageOf(charge.submitter) - lostWhere((other) => other.submitter === charge.submitter);
      return (
        left >= books.floorOf(charge.submitter) &&
        (isUnderFloor || standing <= (left + 1) * books.effectivePriority(charge.submitter, nowMs))
      );
    });
  }

  /** The waiting job's group is owed the room, and the victim's is over its quota until the last of the `loss`. */
  private givesQuotaBack(victim: Charge, loss: number): boolean {
    const { ours, theirs } = this.forkWith(victim);
    return (
      ours !== undefined &&
      theirs !== undefined &&
      ours.isWithinQuota(this.charge.weight) &&
      !theirs.isWithinQuota(victim.weight - loss)
    );
  }

  private forkWith(other: Charge): ReturnType<Books["groups"]["fork"]> {
    return this.setting.books.groups.fork(this.charge.submitter, other.submitter);
  }

  /** By rising `CurrentRank`, then by falling `PREEMPTION_RANK`. */
  private inOrder(victims: readonly Victim[]): Victim[] {
    return victims
      .map((victim) => ({ victim, rank: [-(victim.ad().number("CurrentRank") ?? 0), this.preemptionRank(victim)] }))
      .sort((a, b) => compareRanks(b.rank, a.rank))
      .map(({ victim }) => victim);
  }

  /** Takes victims in order until the job fits, and then spares each one that is not needed, the last taken first. */
  private gather(candidates: readonly Victim[], fairly = true): Victim[] | undefined {
    let victims: Victim[] = [];
    for (const candidate of candidates) {
      if (this.makesRoom(victims)) break;
      if (!fairly || this.isFair([...victims, candidate])) victims.push(candidate);
    }
    if (!this.makesRoom(victims)) return undefined;
    for (const spared of victims.toReversed()) {
      const others = victims.filter((victim) => victim !== spared);
      if (this.makesRoom(others)) victims = others;
    }
    return victims.length > 0 ? victims : undefined;
  }

  private roomAfter(victims: readonly Victim[]): Resources {
    const room = { ...this.slot.available };
    for (const { claim } of victims)
      for (const [name, amount] of Object.entries(claim.resources)) room[name] = (room[name] ?? 0) + amount;
    return room;
  }

  private makesRoom(victims: readonly Victim[]): boolean {
    const room = this.roomAfter(victims);
    const freedCpus = (room.Cpus ?? 0) - (this.slot.available.Cpus ?? 0);
    const fits = Object.entries(this.need).every(
      ([name, amount]) => amount <= Math.max(0, room[name] ?? 0) || (name === "Disk" && !this.slot.offer.partitionable),
    );
    return fits && this.slot.allows((this.need.Cpus ?? 0) - freedCpus);
  }

  private isLargeEnough(victim: Victim): boolean {
    const { partitionable } = this.slot.offer;
    return (
      (!partitionable ||
        Object.entries(this.need).every(([name, amount]) => amount <= (victim.claim.resources[name] ?? 0))) &&
      this.makesRoom([victim])
    );
  }

  /** Whether the job would be matched with the slot, and within its bounds, once the victims have gone. */
  private wouldStart(victims: readonly Victim[]): boolean {
    const { books, env } = this.setting;
    const ad = this.slot.offer.partitionable ? ClassAd.fromRecord(this.roomAfter(victims), this.slot.ad) : this.slot.ad;
    const relief = victims.map(({ charge }) => charge);
    return accepts(this.job, ad, env) && accepts(ad, this.job, env) && !books.boundOn(this.charge, relief);
  }

  private isRetiring(victim: Victim): boolean {
    return (victim.ad().number("RetirementTimeRemaining") ?? 0) > 0;
  }

  private preemptionRank(victim: Victim): number {
    const { policy, env } = this.setting;
    return (policy.rank && toNumber(evaluate(policy.rank, this.viewOf(victim), this.job, env))) || 0;
  }

  /** The victim's slot, with what the books say of both submitters. */
  private viewOf(victim: Victim): ClassAd {
    const { books, nowMs } = this.setting;
    return getOrAdd(this.views, victim, () => {
      const view = new ClassAd(victim.ad());
      for (const [side, { submitter }] of [
        ["Remote", victim.charge],
        ["Submitter", this.charge],
      ] as const) {
        const group = books.groups.of(submitter);
        view.assign({
          [`${side}UserPrio`]: realField(books.effectivePriority(submitter, nowMs)),
          [`${side}UserResourcesInUse`]: realField(books.usageOf(submitter)),
          [`${side}Group`]: group.name,
          [`${side}NegotiatingGroup`]: group.name,
          [`${side}GroupQuota`]: realField(group.parent ? group.quota : group.ownQuota),
          [`${side}GroupResourcesInUse`]: realField(group.parent ? group.usage : group.ownUsage),
          [`${side}Autoregroup`]: false,
        });
      }
      view.assign({ SubmittorPrio: realField(this.priority) });
      return view;
    });
  }
}
