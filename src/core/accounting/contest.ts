import { type AdChanges, Real } from "../../languages/classad/index.ts";
import type { Accountant, Charge } from "./accountant.ts";
import type { GroupTree } from "./groups.ts";

/** Why fair share is on a running job's side. */
export type Defence = "ownJob" | "priority" | "margin" | "share" | "floor" | "quota";

/**
 * Whoever has lately been preempted must be this much better to preempt in turn. Each eviction moves two priorities
 * towards each other, so without a margin near equals would go on taking the last slot from one another.
 */
const MARGIN = 1.2;

interface Standing {
  readonly priority: Real;
  readonly usage: Real;
  readonly group: string;
  readonly groupQuota: Real;
  readonly groupUsage: Real;
}

/** What the accountant says of a waiting job's claim against those of running jobs. */
export class Contest {
  private readonly priority: number;
  private ours: Standing | undefined;

  constructor(
    private readonly accountant: Accountant,
    private readonly charge: Charge,
    private readonly nowMs: number,
  ) {
    this.priority = this.priorityOf(charge);
  }

  defenceOf(victim: Charge): Defence | undefined {
    const { accountant } = this;
    if (victim.submitter === this.charge.submitter) return "ownJob";
    if (this.givesQuotaBack(victim, victim.weight)) return undefined;
    if (this.forkWith(victim).theirs?.isWithinQuota(0)) return "quota";
    const theirs = this.priorityOf(victim);
    if (theirs <= this.priority) return "priority";
    if (theirs <= MARGIN * this.priority && accountant.wasPreemptedLately(this.charge.submitter, this.nowMs))
      return "margin";
    return accountant.usageOf(victim.submitter) <= accountant.floorOf(victim.submitter) ? "floor" : undefined;
  }

  /** Nobody may lose so much that the next free slot would be theirs again by right. */
  isFair(victims: readonly Charge[]): boolean {
    const { accountant } = this;
    const usage = accountant.usageOf(this.charge.submitter) + this.charge.weight;
    const isUnderFloor = usage <= accountant.floorOf(this.charge.submitter);
    const shareOf = (victim: Charge): string | undefined => this.forkWith(victim).theirs?.name;
    const lostBySubmitter = weightsBy(victims, ({ submitter }) => submitter);
    const lostByShare = weightsBy(victims, shareOf);
    return victims.every((victim) => {
      const lostByGroup = lostByShare.get(shareOf(victim)) ?? 0;
      if (this.givesQuotaBack(victim, lostByGroup)) return true;
      if (this.forkWith(victim).theirs?.isWithinQuota(victim.weight - lostByGroup)) return false;
      const left = accountant.usageOf(victim.submitter) - (lostBySubmitter.get(victim.submitter) ?? 0);
      return (
        left >= accountant.floorOf(victim.submitter) &&
        (isUnderFloor || usage * this.priority <= (left + 1) * this.priorityOf(victim))
      );
    });
  }

  /** What `PREEMPTION_REQUIREMENTS` and `PREEMPTION_RANK` may read of both sides. */
  attributesAgainst(victim: Charge): AdChanges {
    const theirs = this.standingOf(victim);
    this.ours ??= this.standingOf(this.charge);
    const { ours } = this;
    return {
      RemoteUserPrio: theirs.priority,
      RemoteUserResourcesInUse: theirs.usage,
      RemoteGroup: theirs.group,
      RemoteNegotiatingGroup: theirs.group,
      RemoteGroupQuota: theirs.groupQuota,
      RemoteGroupResourcesInUse: theirs.groupUsage,
      RemoteAutoregroup: false,
      SubmitterUserPrio: ours.priority,
      SubmitterUserResourcesInUse: ours.usage,
      SubmitterGroup: ours.group,
      SubmitterNegotiatingGroup: ours.group,
      SubmitterGroupQuota: ours.groupQuota,
      SubmitterGroupResourcesInUse: ours.groupUsage,
      SubmitterAutoregroup: false,
      SubmittorPrio: ours.priority,
    };
  }

  private standingOf(charge: Charge): Standing {
    const group = this.accountant.groups.of(charge.submitter);
    return {
      priority: new Real(this.priorityOf(charge)),
      usage: new Real(this.accountant.usageOf(charge.submitter)),
      group: group.name,
      groupQuota: new Real(group.parent ? group.quota : group.ownQuota),
      groupUsage: new Real(group.parent ? group.usage : group.ownUsage),
    };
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

  private forkWith({ submitter }: Charge): ReturnType<GroupTree["fork"]> {
    return this.accountant.groups.fork(this.charge.submitter, submitter);
  }

  private priorityOf({ submitter }: Charge): number {
    return this.accountant.effectivePriority(submitter, this.nowMs);
  }
}

function weightsBy<Key>(charges: readonly Charge[], keyOf: (charge: Charge) => Key): Map<Key, number> {
  const weights = new Map<Key, number>();
  for (const charge of charges) {
    const key = keyOf(charge);
    weights.set(key, (weights.get(key) ?? 0) + charge.weight);
  }
  return weights;
}
