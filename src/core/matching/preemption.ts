import { getOrAdd } from "../../base/collections.ts";
import { ClassAd, type Environment, type Expr, evaluate, isTrue, toNumber } from "../../languages/classad/index.ts";
import { type Accountant, type Charge, chargeFor } from "../accounting/accountant.ts";
import { Contest, type Defence } from "../accounting/contest.ts";
import type { Claim, Resources, Slot } from "../slots/slot.ts";
import { compareRanks, judge, type MatchPolicy, rankOf } from "./eligibility.ts";
import { prospectOf, Room } from "./room.ts";

export interface PreemptionPolicy {
  readonly isConsidered: boolean;
  /** A slot may be promised while its job still has retirement time. */
  readonly isEarly: boolean;
  /** A job may take several dynamic slots, and their parent's free resources. */
  readonly takesSeveral: boolean;
  readonly requirements?: Expr;
  readonly rank?: Expr;
}

/** What no knob of preemption changes: the machine likes its job better, or fair share is on that job's side. */
export type Entitlement = "rank" | Defence;

const KNOBS = [
  "NEGOTIATOR_CONSIDER_PREEMPTION",
  "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION",
  "PREEMPTION_REQUIREMENTS",
  "ALLOW_PSLOT_PREEMPTION",
  "MAXJOBRETIREMENTTIME",
] as const;

/** What keeps a job from preempting. */
export type Hindrance = Entitlement | (typeof KNOBS)[number];

export function isEntitlement(hindrance: Hindrance): hindrance is Entitlement {
  return !KNOBS.some((knob) => knob === hindrance);
}

/** How far from allowed an eviction is. One entitlement counts for more than all knobs. */
function gravityOf(hindrances: readonly Hindrance[] = []): number {
  return hindrances.reduce((sum, hindrance) => sum + (isEntitlement(hindrance) ? KNOBS.length + 1 : 1), 0);
}

/** A run that could be evicted. */
export interface Occupant {
  readonly claim: Claim;
  readonly charge: Charge;
  /** It is on its way out already, so taking its place costs nothing. */
  readonly isLeaving: boolean;
  /** Its slot's ad, which takes some work to make. */
  ad(): ClassAd;
}

export interface Plan<Victim extends Occupant> {
  readonly victims: readonly Victim[];
  /** To choose among slots: higher is better, from the left. */
  readonly merit: readonly number[];
}

export interface Setting {
  readonly policy: PreemptionPolicy;
  readonly matching: MatchPolicy;
  readonly accountant: Accountant;
  /** What the slot keeps for other jobs, and what the accountant expects for this one. */
  readonly kept: Resources;
  readonly expected: readonly Charge[];
  readonly env: Environment;
  readonly nowMs: number;
}

/** Whether anything in the slot could ever be preempted under this policy. */
export function mayPreemptIn(slot: Slot, { isConsidered, requirements }: PreemptionPolicy): boolean {
  const byPriority = requirements !== undefined && (requirements.kind !== "literal" || isTrue(requirements.value));
  return isConsidered && (byPriority || slot.ranksJobs);
}

/** Works out which runs one waiting job could evict from one slot that has no room for it. */
export class Preemption<Victim extends Occupant> {
  private measuredRoom: Room | undefined;
  private readonly charge: Charge;
  private readonly contest: Contest;
  private readonly views = new Map<Victim, ClassAd>();
  private readonly likings = new Map<Victim, number>();

  constructor(
    private readonly job: ClassAd,
    private readonly slot: Slot,
    private readonly occupants: readonly Victim[],
    private readonly setting: Setting,
  ) {
    const { accountant, env, nowMs } = setting;
    this.charge = chargeFor(job, prospectOf(job, slot, env), env);
    this.contest = new Contest(accountant, this.charge, nowMs);
  }

  private get room(): Room {
    this.measuredRoom ??= new Room(this.job, this.slot, this.setting.kept, this.setting.env);
    return this.measuredRoom;
  }

  /** The fewest and most fitting jobs to evict. A job that would not fit even then evicts nobody. */
  plan(): Plan<Victim> | undefined {
    const { policy, matching, env } = this.setting;
    if (!policy.isConsidered) return undefined;
    const unhindered = this.occupants.filter((occupant) => this.hindrancesTo(occupant).next().done);
    if (unhindered.length === 0) return undefined;
    const candidates = this.inOrder(unhindered);
    const takesSeveral = policy.takesSeveral && this.slot.offer.partitionable;
    const several = takesSeveral ? this.gather(candidates.filter((victim) => !this.isRetiring(victim))) : [];
    const victims = [several, ...this.singlesAmong(candidates)].find((set) => this.isFair(set) && this.wouldStart(set));
    const [first] = victims ?? [];
    if (!victims || !first) return undefined;
    const evicted = victims.filter(({ isLeaving }) => !isLeaving);
    const merit = [
      Number(evicted.length === 0),
      ...rankOf(this.job, this.viewOf(first), matching, env),
      Number(victims.every((victim) => this.liking(victim) > 0)),
      this.preemptionRank(first),
      -evicted.length,
    ];
    return { victims, merit };
  }

  /** What is in the way of the evictions that come nearest to being allowed. Empty if evictions would not help. */
  hindrances(): Hindrance[] {
    const { policy } = this.setting;
    const each = new Map(this.occupants.map((occupant) => [occupant, [...this.hindrancesTo(occupant)]]));
    const nearest = this.inOrder(this.occupants).sort(
      (a, b) =>
        gravityOf(each.get(a)) - gravityOf(each.get(b)) || Number(this.isRetiring(a)) - Number(this.isRetiring(b)),
    );
    const sets = [this.gather(nearest), this.gather(nearest, () => true), ...this.singlesAmong(nearest)];
    const ways = sets
      .filter((victims) => this.wouldStart(victims))
      .map((victims) => {
        const found = new Set(victims.flatMap((victim) => each.get(victim) ?? []));
        if (!this.isFair(victims)) found.add("share");
        if (!policy.isConsidered) found.add("NEGOTIATOR_CONSIDER_PREEMPTION");
        if (victims.length > 1 || this.singlesAmong(victims).length === 0) {
          if (!policy.takesSeveral) found.add("ALLOW_PSLOT_PREEMPTION");
          found.delete("NEGOTIATOR_CONSIDER_EARLY_PREEMPTION");
          if (victims.some((victim) => this.isRetiring(victim))) found.add("MAXJOBRETIREMENTTIME");
        }
        return [...found];
      });
    return ways.sort((a, b) => gravityOf(a) - gravityOf(b))[0] ?? [];
  }

  /** The cheap tests come first, since the scheduler needs only the first that fails. */
  private *hindrancesTo(victim: Victim): Generator<Hindrance> {
    const { policy, env } = this.setting;
    const liking = this.liking(victim);
    if (liking < 0) yield "rank";
    if (liking <= 0) {
      const defence = this.contest.defenceOf(victim.charge);
      if (defence) yield defence;
      if (!policy.requirements || !isTrue(evaluate(policy.requirements, this.viewOf(victim), this.job, env)))
        yield "PREEMPTION_REQUIREMENTS";
    }
    if (!policy.isEarly && this.isRetiring(victim))
      yield* ["MAXJOBRETIREMENTTIME", "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION"] as const;
  }

  /** Those who are leaving anyway, and the others by rising `CurrentRank`, then by falling `PREEMPTION_RANK`. */
  private inOrder(victims: readonly Victim[]): Victim[] {
    return victims
      .map((victim) => ({
        victim,
        rank: [Number(victim.isLeaving), -(victim.ad().number("CurrentRank") ?? 0), this.preemptionRank(victim)],
      }))
      .sort((a, b) => compareRanks(b.rank, a.rank))
      .map(({ victim }) => victim);
  }

  /**
   * Takes victims in order until the job fits, and then spares each one that is not needed, the last taken first.
   * Empty if it never fits.
   */
  private gather(candidates: readonly Victim[], isAllowed = (set: Victim[]): boolean => this.isFair(set)): Victim[] {
    if (!this.makesRoom(candidates)) return [];
    let victims: Victim[] = [];
    for (const candidate of candidates) {
      if (this.makesRoom(victims)) break;
      // One who frees nothing that is lacking would only use up what its submitter may fairly lose.
      const helps = this.room.isHelpedBy(candidate.claim, claimsOf(victims));
      if (helps && isAllowed([...victims, candidate])) victims.push(candidate);
    }
    if (!this.makesRoom(victims)) return [];
    for (const spared of victims.toReversed()) {
      const others = victims.filter((victim) => victim !== spared);
      if (this.makesRoom(others)) victims = others;
    }
    return victims;
  }

  private singlesAmong(candidates: readonly Victim[]): Victim[][] {
    return candidates.filter(({ claim }) => this.room.fitsInto(claim)).map((victim) => [victim]);
  }

  private makesRoom(victims: readonly Victim[]): boolean {
    return this.room.isEnoughWithout(claimsOf(victims));
  }

  /** Fair share has no say where the machine prefers the waiting job. */
  private isFair(victims: readonly Victim[]): boolean {
    return this.contest.isFair(victims.filter((victim) => this.liking(victim) <= 0).map(({ charge }) => charge));
  }

  /** Whether the job would be matched with the slot, and within its bounds, once the victims have gone. */
  private wouldStart(victims: readonly Victim[]): boolean {
    if (victims.length === 0) return false;
    const { job, setting } = this;
    const { accountant, expected, env } = setting;
    return (
      judge(job, this.room.slotWithout(claimsOf(victims)), {}, env).kind === "fits" &&
      !accountant.firmBoundOn(this.charge, [...expected, ...victims.map(({ charge }) => charge)])
    );
  }

  /** Positive if the machine likes the waiting job better than the running one. */
  private liking(victim: Victim): number {
    if (!this.slot.ranksJobs) return 0;
    return getOrAdd(this.likings, victim, () => {
      const ad = victim.ad();
      return (ad.number("Rank", this.job, this.setting.env) || 0) - (ad.number("CurrentRank") ?? 0);
    });
  }

  private isRetiring(victim: Victim): boolean {
    return !victim.isLeaving && (victim.ad().number("RetirementTimeRemaining") ?? 0) > 0;
  }

  private preemptionRank(victim: Victim): number {
    const { policy, env } = this.setting;
    return (policy.rank && toNumber(evaluate(policy.rank, this.viewOf(victim), this.job, env))) || 0;
  }

  /** The victim's slot, with what the accountant says of both submitters. */
  private viewOf(victim: Victim): ClassAd {
    return getOrAdd(this.views, victim, () =>
      ClassAd.fromRecord(this.contest.attributesAgainst(victim.charge), victim.ad()),
    );
  }
}

function claimsOf(victims: readonly Occupant[]): Claim[] {
  return victims.map(({ claim }) => claim);
}
