import { getOrAdd } from "../../base/maps.ts";
import { type Environment, type Expr, referencesOf } from "../../languages/classad/index.ts";
import type { Job } from "../queue/job.ts";
import type { Slot } from "../slots/slot.ts";
import { judge, type MatchPolicy, type Verdict } from "./judge.ts";
import { type Lane, Lineup } from "./lineup.ts";
import { Signatures } from "./signatures.ts";
import { Vacancies } from "./vacancies.ts";

export interface Pass {
  readonly env: Environment;
  outOfTime(): boolean;
  /** A limit apart from the slots. It may only come to allow a job when a run ends or `reconsider` is called. */
  mayStart(job: Job): boolean;
  /** Must book the slot and `offer` it again. */
  start(job: Job, slot: Slot): void;
}

/**
 * Pairs idle jobs with slots. Changes only mark work, and `match` does it in rounds: each lane in turn takes the best
 * slots for its shape until none is left, and is then parked. A change to a slot wakes the parked lanes for the next
 * round, in which they look at the changed slots alone.
 */
export class Matchmaker {
  readonly lineup = new Lineup();
  private readonly signatures = new Signatures();
  private readonly vacancies = new Vacancies();
  private readonly unsorted = new Set<Job>();
  /** The revision of each slot whose expressions have been looked through. */
  private studied = new WeakMap<Slot, number>();
  private readonly volatileSlots = new Set<Slot>();
  /** By slot, the signatures that its agent has refused. */
  private readonly refusals = new WeakMap<Slot, Set<string>>();
  private stirred = false;
  private midRound = false;

  constructor(private policy: MatchPolicy) {}

  /** Takes effect for each slot when it is next offered. */
  setPolicy(policy: MatchPolicy): void {
    this.policy = policy;
    this.studied = new WeakMap();
  }

  /** Also after a change to a job that is waiting already. */
  enqueue(job: Job): void {
    this.lineup.remove(job);
    this.unsorted.add(job);
  }

  dequeue(job: Job): void {
    if (!this.unsorted.delete(job)) this.lineup.remove(job);
  }

  /** The slot is new, or its ad or its claims have changed. */
  offer(slot: Slot): void {
    if (this.studied.get(slot) !== slot.revision) this.study(slot);
    if (slot.hasRoom && slot.allowedCpus > 0) this.vacancies.open(slot);
    else this.vacancies.close(slot);
    this.stirred = true;
  }

  withdraw(slot: Slot): void {
    this.vacancies.close(slot);
    this.volatileSlots.delete(slot);
    this.studied.delete(slot);
  }

  /** Keeps jobs like this one from the slot, until the function that is returned is called. */
  keepApart(job: Job, slot: Slot): () => void {
    const { key } = this.signatures.of(job);
    const refused = getOrAdd(this.refusals, slot, () => new Set());
    refused.add(key);
    this.refresh(slot);
    return () => {
      refused.delete(key);
      this.refresh(slot);
    };
  }

  /** Whether the slot's agent has lately refused any job. */
  isWary(slot: Slot): boolean {
    return (this.refusals.get(slot)?.size ?? 0) > 0;
  }

  reconsider(): void {
    this.stirred = true;
  }

  /** Outdates the verdicts that depend on the clock. */
  timePassed(): void {
    for (const slot of this.volatileSlots) this.refresh(slot);
    for (const shape of this.lineup.shapes.values()) {
      if (!shape.signature.volatile) continue;
      shape.forgetVerdicts();
      this.stirred = true;
    }
  }

  /** Starts all that can start. False if it ran out of time first; the next call goes on from there. */
  match(pass: Pass): boolean {
    if (this.vacancies.size > 0 && !this.sortArrivals(pass)) return false;
    while (this.vacancies.size > 0) {
      if (this.stirred && !this.midRound) {
        this.stirred = false;
        this.lineup.wakeAll();
      }
      const turn = this.lineup.first;
      this.midRound = turn !== undefined;
      if (turn && (!this.takeTurn(turn.lane, turn.job, pass) || pass.outOfTime())) return false;
      if (!turn && !this.stirred) break;
    }
    this.midRound = false;
    return true;
  }

  private takeTurn(lane: Lane, job: Job, pass: Pass): boolean {
    const { shape } = lane;
    const verdictOf = (slot: Slot): Verdict | undefined =>
      this.refusals.get(slot)?.has(shape.signature.key) ? undefined : judge(job.ad, slot, this.policy, pass.env);
    const allowed = pass.mayStart(job);
    if (allowed && !shape.catchUp(this.vacancies, verdictOf, () => pass.outOfTime())) return false;
    const slot = allowed ? shape.bestSlot() : undefined;
    if (slot) {
      this.lineup.remove(job);
      pass.start(job, slot);
    } else {
      this.lineup.park(lane);
    }
    return true;
  }

  private sortArrivals(pass: Pass): boolean {
    for (const job of this.unsorted) {
      this.unsorted.delete(job);
      this.lineup.add(job, this.signatures.of(job));
      if (pass.outOfTime()) return false;
    }
    return true;
  }

  private refresh(slot: Slot): void {
    if (this.vacancies.has(slot)) this.offer(slot);
  }

  /** A job can refer to any attribute of a slot, so all of them count, not only those that its policy reads. */
  private study(slot: Slot): void {
    this.studied.set(slot, slot.revision);
    const exprs: Expr[] = [...[...slot.ad.entries()].map(([, expr]) => expr), ...Object.values(this.policy)].filter(
      (expr) => expr !== undefined && expr.kind !== "literal",
    );
    if (exprs.some((expr) => referencesOf(expr).volatile)) this.volatileSlots.add(slot);
    if (this.signatures.learn(slot.ad, exprs, Object.keys(slot.offer.resources))) {
      for (const job of this.lineup.jobs) this.enqueue(job);
    }
  }
}
