import { getOrAdd } from "../base/maps.ts";
import { type Charge, chargeFor } from "../core/accounting/charge.ts";
import { accepts, compareRanks, isInPartition } from "../core/matching/judge.ts";
import type { Lane } from "../core/matching/lineup.ts";
import { mayPreemptIn, type Occupant, type Plan, Preemption } from "../core/matching/preemption.ts";
import { prospectOf, sizeShortageOf } from "../core/matching/prospect.ts";
import { idOf, type Job, tenancyOf } from "../core/queue/job.ts";
import type { Resources } from "../core/slots/offer.ts";
import type { Slot } from "../core/slots/slot.ts";
import type { ClassAd } from "../languages/classad/index.ts";
import type { Context } from "./context.ts";
import type { Machines, PoolMachine } from "./machines.ts";
import type { Negotiator } from "./negotiators.ts";
import type { Reservations } from "./reservations.ts";
import type { Attempt, Runs } from "./runs.ts";
import type { Scheduler } from "./scheduler.ts";
import { Slice } from "./slice.ts";
import type { SlotAds } from "./slot-ads.ts";

type Victim = Occupant & { readonly attempt: Attempt };

interface Site {
  readonly machine: PoolMachine;
  readonly slot: Slot;
}

/** Makes room for jobs that matching has left waiting: by preemption, or else by holding back what comes free. */
export class RoomMaker {
  /** How long each job has been the next by fair share. */
  private readonly waitedMs = new WeakMap<Job, number>();
  private readonly lastNext = new WeakMap<Negotiator, { readonly job: Job; readonly atMs: number }>();

  constructor(
    private readonly context: Context,
    private readonly parts: {
      readonly machines: Machines;
      readonly runs: Runs;
      readonly slotAds: SlotAds;
      readonly reservations: Reservations;
      readonly scheduler: Scheduler;
    },
  ) {}

  async review(): Promise<void> {
    const { scheduler } = this.parts;
    for (const negotiator of this.context.negotiators.all) {
      if (!scheduler.isCaughtUp || !scheduler.isOn(negotiator) || negotiator.matchmaker.lineup.shapes.size === 0)
        continue;
      const sites = this.sitesOf(negotiator);
      const lanes = negotiator.matchmaker.lineup.lanesInTurn();
      await this.preempt(
        negotiator,
        lanes,
        sites.filter(({ slot }) => mayPreemptIn(slot, negotiator.settings.preemption)),
      );
      this.holdBack(negotiator, lanes, sites);
    }
  }

  /** `ads` saves making an occupant's ad again for each job that is considered. */
  preemptionOf(
    job: Job,
    { machine, slot }: Site,
    { settings, books }: Negotiator,
    ads = new Map<Attempt, ClassAd>(),
  ): Preemption<Victim> {
    const { runs, slotAds } = this.parts;
    const occupants = [...slot.claims.keys()]
      .flatMap((id) => runs.find(id) ?? [])
      .filter(({ run }) => !run.notice && ["Busy", "Suspended"].includes(tenancyOf(run).activity))
      .map((attempt) => {
        const { claim, charge } = attempt.run;
        return {
          attempt,
          claim,
          charge,
          ad: () => getOrAdd(ads, attempt, () => slotAds.occupied(machine, slot, attempt)),
        };
      });
    const { env, clock } = this.context;
    return new Preemption(job.ad, slot, occupants, {
      policy: settings.preemption,
      matching: settings.matching,
      books,
      env,
      nowMs: clock.nowMs(),
    });
  }

  private sitesOf({ settings }: Negotiator): Site[] {
    const sites: Site[] = [];
    for (const machine of this.parts.machines.all) {
      if (machine.obstacle || machine.orders.drain) continue;
      for (const slot of machine.slots)
        if (isInPartition(slot.ad, settings.matching, this.context.env)) sites.push({ machine, slot });
    }
    return sites;
  }

  private waitingIn(lane: Lane): Job | undefined {
    const job = lane.tickets.first?.job;
    return job && !this.parts.reservations.of(job) && this.parts.scheduler.mayStart(job) ? job : undefined;
  }

  private async preempt(negotiator: Negotiator, lanes: readonly Lane[], sites: readonly Site[]): Promise<void> {
    const slice = new Slice(this.context.clock);
    const ads = new Map<Attempt, ClassAd>();
    const planFor = (job: Job, site: Site): (Site & Plan<Victim>) | undefined => {
      const plan =
        site.machine.slots.includes(site.slot) && !site.machine.obstacle
          ? this.preemptionOf(job, site, negotiator, ads).plan()
          : undefined;
      return plan && { ...site, ...plan };
    };
    for (const lane of sites.length > 0 ? lanes : []) {
      // A slot that has nothing for one job of the lane has nothing for the next.
      let promising = sites;
      for (let job = this.waitingIn(lane); job && promising.length > 0; job = this.waitingIn(lane)) {
        const plans = [];
        for (const site of promising) {
          plans.push(planFor(job, site));
          if (slice.isOver) await slice.next();
        }
        const ranked = plans.filter((plan) => plan !== undefined).sort((a, b) => compareRanks(b.merit, a.merit));
        promising = ranked;
        // Things may have moved on while the slots were gone through.
        const best = ranked[0] && this.waitingIn(lane) === job ? planFor(job, ranked[0]) : undefined;
        if (!best || negotiator.matchmaker.hasVacancyFor(lane, job)) break;
        const { machine, slot, need, charge } = best;
        const victims = best.victims.map(({ attempt }) => attempt);
        this.parts.reservations.make(
          { job, negotiator, machine, slot, need, charge, victims },
          `preempted by job ${idOf(job)} of ${charge.submitter}`,
        );
      }
    }
  }

  private holdBack(negotiator: Negotiator, lanes: readonly Lane[], sites: readonly Site[]): void {
    const { afterMs, mostFraction } = negotiator.settings.holdBack;
    if (afterMs <= 0 || mostFraction <= 0) return;
    const { reservations } = this.parts;
    const held = reservations.all.filter(
      (reservation) => reservation.negotiator === negotiator && reservation.victims.length === 0,
    );
    for (const reservation of held)
      if (!this.wouldFitIfEmpty(reservation.job, reservation.slot)) reservations.cancel(reservation);
    const job = this.nextByFairShare(negotiator, lanes, sites);
    if (!job || this.timeAsNext(job, negotiator) < afterMs) return;

    const [best] = sites
      .filter(
        ({ machine, slot }) =>
          slot.offer.partitionable &&
          !held.some((other) => other.machine === machine) &&
          this.wouldFitIfEmpty(job, slot),
      )
      .map((site) => ({ ...site, need: site.slot.needOf(job.ad, this.context.env) }))
      .sort((a, b) => missingShare(a.slot, a.need) - missingShare(b.slot, b.need));
    if (!best || !isWide(best.slot, best.need)) return;
    const poolCpus = sites.reduce((sum, { slot }) => sum + (slot.offer.resources.Cpus ?? 0), 0);
    const heldCpus = [...held, best].reduce((sum, { need }) => sum + (need.Cpus ?? 0), 0);
    if (held.length > 0 && heldCpus > mostFraction * poolCpus) return;
    reservations.make({ ...best, job, negotiator, charge: this.chargeIn(job, best.slot), victims: [] }, "");
  }

  /** The first in line that some slot could take, and that no quota or limit stops. */
  private nextByFairShare(negotiator: Negotiator, lanes: readonly Lane[], sites: readonly Site[]): Job | undefined {
    for (const lane of lanes) {
      const job = this.waitingIn(lane);
      const site = job && sites.find(({ slot }) => this.wouldFitIfEmpty(job, slot));
      if (job && site && !negotiator.books.boundOn(this.chargeIn(job, site.slot))) return job;
    }
    return undefined;
  }

  /** The time adds up, so that a newcomer who is first for a moment does not set a wide job back to the start. */
  private timeAsNext(job: Job, negotiator: Negotiator): number {
    const atMs = this.context.clock.nowMs();
    const last = this.lastNext.get(negotiator);
    const waitedMs = (this.waitedMs.get(job) ?? 0) + (last?.job === job ? atMs - last.atMs : 0);
    this.lastNext.set(negotiator, { job, atMs });
    this.waitedMs.set(job, waitedMs);
    return waitedMs;
  }

  private wouldFitIfEmpty({ ad }: Job, slot: Slot): boolean {
    const { env } = this.context;
    const cpus = slot.needOf(ad, env).Cpus ?? 0;
    const capped =
      slot.allowedCpus + [...slot.claims.values()].reduce((sum, { resources }) => sum + (resources.Cpus ?? 0), 0);
    return (
      cpus <= capped &&
      !sizeShortageOf(ad, slot, env) &&
      accepts(ad, slot.orderedAd, env) &&
      accepts(slot.orderedAd, ad, env)
    );
  }

  private chargeIn({ ad }: Job, slot: Slot): Charge {
    return chargeFor(ad, prospectOf(ad, slot, this.context.env), this.context.env);
  }
}

/** The largest part of any resource that the job still lacks here. */
function missingShare({ available }: Slot, need: Resources): number {
  return Math.max(
    ...Object.entries(need).map(([name, amount]) => (amount > 0 ? 1 - (available[name] ?? 0) / amount : 0)),
  );
}

/** The end of one job would not be enough, so narrower jobs could go on taking each gap. */
function isWide({ claims, available }: Slot, need: Resources): boolean {
  const lacks = (freed: Resources): boolean =>
    Object.entries(need).some(([name, amount]) => amount > (available[name] ?? 0) + (freed[name] ?? 0));
  return [...claims.values()].some(({ resources }) => lacks(resources));
}
