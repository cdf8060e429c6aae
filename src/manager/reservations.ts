import { isDeepStrictEqual } from "node:util";
import { getOrAdd } from "../base/maps.ts";
import type { Charge } from "../core/accounting/charge.ts";
import { judge } from "../core/matching/judge.ts";
import { type Job, Status } from "../core/queue/job.ts";
import type { Resources } from "../core/slots/offer.ts";
import type { Slot } from "../core/slots/slot.ts";
import type { Context } from "./context.ts";
import type { Machines, PoolMachine } from "./machines.ts";
import type { Negotiator } from "./negotiators.ts";
import type { Attempt, Runs } from "./runs.ts";

/** Room in one slot that is promised to a waiting job. */
export interface Reservation {
  readonly job: Job;
  readonly negotiator: Negotiator;
  readonly machine: PoolMachine;
  readonly slot: Slot;
  readonly need: Resources;
  readonly charge: Charge;
  /** The runs being evicted for it. With none, the room is held back as other jobs end by themselves. */
  readonly victims: readonly Attempt[];
}

/**
 * Keeps what comes free for the job that it is meant for. Reservations are not stored: after a restart the same reasons
 * make them again.
 */
export class Reservations {
  private readonly byJob = new Map<Job, Reservation>();
  /** What the books have been told to expect, and the slots that withhold anything. */
  private expected: (readonly [Negotiator, Charge, 1 | -1])[] = [];
  private withholding = new Map<Slot, PoolMachine>();

  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
    private readonly runs: Runs,
  ) {}

  get all(): Reservation[] {
    return [...this.byJob.values()];
  }

  of(job: Job): Reservation | undefined {
    return this.byJob.get(job);
  }

  make(reservation: Reservation, reason: string): void {
    const { job, victims } = reservation;
    this.byJob.set(job, reservation);
    for (const { matchmaker } of this.context.negotiators.all) matchmaker.setApart(job, true);
    for (const victim of victims) this.runs.giveNotice(victim, { cause: "preemption", reason });
    this.takeEffect();
  }

  /** Victims that are still retiring may stay. */
  cancel(reservation: Reservation): void {
    this.byJob.delete(reservation.job);
    for (const { matchmaker } of this.context.negotiators.all) matchmaker.setApart(reservation.job, false);
    for (const victim of this.remaining(reservation))
      if (victim.run.notice?.cause === "preemption") this.runs.giveNotice(victim, undefined);
    this.takeEffect();
  }

  /** Runs ahead of matching. Starts the jobs whose room is there, and drops what has lost its point. */
  review(mayStart: (job: Job, negotiator: Negotiator) => boolean): void {
    if (this.byJob.size === 0) return;
    const { env } = this.context;
    for (const reservation of this.byJob.values()) {
      const { job, machine, slot, negotiator, victims } = reservation;
      const stands =
        job.status === Status.idle &&
        !job.run &&
        !machine.obstacle &&
        machine.slots.includes(slot) &&
        mayStart(job, negotiator);
      const hasRoom = this.hasRoom(reservation);
      const isSpent = victims.length > 0 && this.remaining(reservation).length === 0;
      if (stands && !hasRoom && !isSpent) continue;
      this.cancel(reservation);
      if (!stands || !slot.hasRoom || judge(job.ad, slot, negotiator.settings.matching, env).kind !== "fits") continue;
      const match = negotiator.matchmaker.matchOf(job, slot);
      if (!negotiator.books.boundOn(match.charge)) this.runs.start(match);
    }
    this.takeEffect();
  }

  /** Older reservations in the slot are served first. */
  private hasRoom(reservation: Reservation): boolean {
    const { slot, need } = reservation;
    const sharers = this.all.filter((other) => other.slot === slot);
    const older = sharers.slice(0, sharers.indexOf(reservation)).map((other) => this.shortfallOf(other));
    const kept = (name: string): number => older.reduce((sum, shortfall) => sum + (shortfall[name] ?? 0), 0);
    const { available, withheld } = slot;
    const fits = Object.entries(need).every(
      ([name, amount]) => amount + kept(name) <= (available[name] ?? 0) + (withheld[name] ?? 0),
    );
    return fits && (need.Cpus ?? 0) + kept("Cpus") <= slot.allowedCpus;
  }

  private remaining({ victims, machine }: Reservation): Attempt[] {
    return victims.filter(({ run }) => machine.claims.has(run.id));
  }

  /** What the job needs beyond what its victims still hold. */
  private shortfallOf(reservation: Reservation): Resources {
    const remaining = this.remaining(reservation);
    const held = (name: string): number =>
      remaining.reduce((sum, { run }) => sum + (run.claim.resources[name] ?? 0), 0);
    return Object.fromEntries(
      Object.entries(reservation.need).map(([name, amount]) => [name, Math.max(0, amount - held(name))]),
    );
  }

  /** Works out afresh what the slots withhold and what the books expect. */
  private takeEffect(): void {
    const { negotiators } = this.context;
    const { all } = this;
    for (const [negotiator, charge, sign] of this.expected) negotiators.expect(negotiator, charge, sign > 0 ? -1 : 1);
    this.expected = all.flatMap((reservation) => [
      [reservation.negotiator, reservation.charge, 1] as const,
      ...this.remaining(reservation).map(({ run }) => [reservation.negotiator, run.charge, -1] as const),
    ]);
    for (const [negotiator, charge, sign] of this.expected) negotiators.expect(negotiator, charge, sign);

    const withheld = new Map<Slot, Record<string, number>>([...this.withholding.keys()].map((slot) => [slot, {}]));
    const machineOf = new Map([...this.withholding, ...all.map(({ slot, machine }) => [slot, machine] as const)]);
    for (const reservation of all) {
      const sums = getOrAdd(withheld, reservation.slot, () => ({}));
      for (const [name, amount] of Object.entries(this.shortfallOf(reservation)))
        sums[name] = (sums[name] ?? 0) + amount;
    }
    this.withholding = new Map(all.map(({ slot, machine }) => [slot, machine]));
    for (const [slot, sums] of withheld) {
      const machine = machineOf.get(slot);
      if (isDeepStrictEqual(sums, slot.withheld) || !machine?.slots.includes(slot)) continue;
      slot.withheld = sums;
      this.machines.reoffer(machine, [slot]);
    }
  }
}
