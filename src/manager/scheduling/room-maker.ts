import { isDeepStrictEqual } from "node:util";
import { getOrAdd, Heap, type HeapItem } from "../../base/collections.ts";
import type { Bound } from "../../core/accounting/accountant.ts";
import { chargeFor } from "../../core/accounting/charge.ts";
import type { Group } from "../../core/accounting/groups.ts";
import { compareRanks } from "../../core/matching/eligibility.ts";
import type { Lane } from "../../core/matching/idle-queue.ts";
import { mayPreemptIn, type Plan, Preemption } from "../../core/matching/preemption.ts";
import { prospectOf, wouldFitIfEmpty } from "../../core/matching/prospect.ts";
import type { Job } from "../../core/queue/job.ts";
import type { Resources, Slot } from "../../core/slots/slot.ts";
import type { SlotAds } from "../ads/slot-ads.ts";
import type { Context } from "../context.ts";
import type { Machines } from "../machines/machines.ts";
import type { Runs } from "../queue/runs.ts";
import type { Reservation, Reservations } from "./held-room.ts";
import type { Negotiator } from "./negotiators.ts";
import type { Scheduler } from "./scheduler.ts";
import { type Site, Survey } from "./survey.ts";
import { type Victim, Victims } from "./victims.ts";

/** Makes room for jobs that matching has left waiting: by preemption, or else by holding back what comes free. */
export class RoomMaker {
  readonly preemptor: Preemptor;
  private readonly holdBack: HoldBack;

  constructor(
    private readonly context: Context,
    private readonly parts: {
      readonly machines: Machines;
      readonly runs: Runs;
      readonly slotAds: SlotAds;
      readonly reservations: Reservations;
      readonly scheduler: Scheduler;
    },
  ) {
    this.preemptor = new Preemptor(context, parts);
    this.holdBack = new HoldBack(context, parts.reservations);
  }

  async review(): Promise<void> {
    const { scheduler, machines } = this.parts;
    if (!scheduler.isCaughtUp) return;
    this.holdBack.tidy((negotiator) => scheduler.isOn(negotiator));
    for (const negotiator of this.context.negotiators.all) {
      const survey = new Survey(this.context, scheduler, machines, negotiator);
      await this.preemptor.review(survey);
      await this.holdBack.review(survey);
    }
  }
}

interface Option extends HeapItem {
  readonly site: Site;
  /** Settles ties. */
  readonly order: number;
  merit: readonly number[];
}

/** Evicts running jobs for waiting ones that have the better right. */
class Preemptor {
  constructor(
    private readonly context: Context,
    private readonly parts: { readonly runs: Runs; readonly slotAds: SlotAds; readonly reservations: Reservations },
  ) {}

  async review(survey: Survey): Promise<void> {
    const { negotiator } = survey;
    if (survey.lanes.length === 0 || !negotiator.matchmaker.mayPreempt) return;
    const sites = survey.sites.filter(({ slot }) => mayPreemptIn(slot, negotiator.settings.preemption));
    const victims = new Victims(this.parts);
    const planFor = (job: Job, site: Site): Plan<Victim> | undefined =>
      survey.isUsable(site) ? this.preemptionOf(job, site, negotiator, victims).plan() : undefined;
    for (const lane of sites.length > 0 ? survey.lanes : []) await this.serve(survey, lane, sites, planFor);
  }

  preemptionOf(
    job: Job,
    site: Site,
    { settings, books, matchmaker }: Negotiator,
    victims = new Victims(this.parts),
  ): Preemption<Victim> {
    const { env, clock } = this.context;
    const { reservations } = this.parts;
    const { slot } = site;
    return new Preemption(job.ad, slot, victims.in(site), {
      policy: settings.preemption,
      matching: settings.matching,
      books,
      kept: reservations.keptFrom(job, slot),
      expected: matchmaker.expectedFor(job),
      env,
      nowMs: clock.nowMs(),
    });
  }

  /** A lane's jobs are alike, so the slots are ranked once for them all, and only the best is looked at again. */
  private async serve(
    survey: Survey,
    lane: Lane,
    sites: readonly Site[],
    planFor: (job: Job, site: Site) => Plan<Victim> | undefined,
  ): Promise<void> {
    const { negotiator, slice } = survey;
    const sample = this.waitingIn(survey, lane);
    if (!sample) return;
    const options = new Heap<Option>((a, b) => (compareRanks(a.merit, b.merit) || b.order - a.order) > 0);
    for (const [order, site] of sites.entries()) {
      const plan = planFor(sample, site);
      if (plan) options.place({ site, order, merit: plan.merit, heapIndex: -1 });
      if (slice.isOver) await slice.next();
    }
    for (let best = options.first; best; best = options.first) {
      const job = this.waitingIn(survey, lane);
      if (!job || negotiator.matchmaker.hasVacancyFor(lane, job)) return;
      const plan = planFor(job, best.site);
      if (plan) options.place(Object.assign(best, { merit: plan.merit }));
      else options.remove(best);
      if (plan && options.first === best) {
        const victims = plan.victims.map(({ attempt }) => attempt);
        this.parts.reservations.make({ kind: "preemption", job, negotiator, ...best.site, victims });
      }
      if (slice.isOver) await slice.next();
    }
  }

  /** A job that room is being held back for may have gained the right to preempt meanwhile. */
  private waitingIn(survey: Survey, lane: Lane): Job | undefined {
    const job = survey.firstIn(lane);
    return job && this.parts.reservations.kindFor(job) !== "preemption" ? job : undefined;
  }
}

interface Contender {
  readonly job: Job;
  readonly weight: number;
  readonly bound: Bound | undefined;
}

/** Keeps wide jobs from starving where nothing may be preempted, by holding back for them what comes free. */
class HoldBack {
  /** How long each job has been next. It adds up, so that a newcomer who is first for a moment sets nobody back. */
  private readonly waits = new WeakMap<Job, { waitedMs: number; atMs: number; round: number }>();
  private round = 0;

  constructor(
    private readonly context: Context,
    private readonly reservations: Reservations,
  ) {}

  /** Begins a round of reviews, by giving up the room that is held back to no purpose. */
  tidy(isOn: (negotiator: Negotiator) => boolean): void {
    const { reservations, context } = this;
    this.round++;
    for (const reservation of this.held) {
      const { job, slot, negotiator, need, charge } = reservation;
      const stands =
        isOn(negotiator) &&
        holdsBack(negotiator) &&
        wouldFitIfEmpty(job.ad, slot, context.env) &&
        !negotiator.books.lastingBoundOn(charge);
      if (!stands) reservations.cancel(reservation);
      else if (!isDeepStrictEqual(need, slot.needOf(job.ad, context.env))) reservations.make(reservation);
    }
  }

  async review(survey: Survey): Promise<void> {
    if (!holdsBack(survey.negotiator)) return;
    await this.reviewPool(survey);
    const lanesOf = new Map<Group, Lane[]>();
    const { groups } = survey.negotiator.books;
    for (const lane of survey.lanes) getOrAdd(lanesOf, groups.of(lane.submitter.name), () => []).push(lane);
    for (const [group, lanes] of lanesOf) if (group.parent) await this.reviewGroup(survey, lanes);
  }

  private get held(): Reservation[] {
    return this.reservations.all.filter(({ kind }) => kind === "holdBack");
  }

  /** A narrow job that stays first, because its few machines are busy, lets the job behind it be next on the others. */
  private async reviewPool(survey: Survey): Promise<void> {
    const { negotiator, lanes, slice } = survey;
    const passed = new Set<Slot>();
    for (const lane of lanes) {
      if (slice.isOver) await slice.next();
      const { job, bound } = this.contenderIn(survey, lane, passed) ?? {};
      if (!job || bound) continue;
      if (!this.hasWaitedEnough(job, negotiator)) return;
      const suitable = this.suiting(
        job,
        survey.sites.filter(({ slot }) => !passed.has(slot)),
      );
      if (this.reserve(survey, job, suitable, isWide)) return;
      for (const { slot } of suitable) passed.add(slot);
    }
  }

  /** A full quota comes free bit by bit as a machine does, and the group's narrower jobs would take each bit. */
  private async reviewGroup(survey: Survey, lanes: readonly Lane[]): Promise<void> {
    const { negotiator, slice } = survey;
    const isServed = ({ tickets: { first } }: Lane): boolean =>
      first !== undefined && this.reservations.kindFor(first.job) === "holdBack";
    if (lanes.some(isServed)) return;
    let next: (Contender & { readonly lane: Lane }) | undefined;
    for (const lane of lanes) {
      if (slice.isOver) await slice.next();
      const contender = this.contenderIn(survey, lane);
      if (!contender) continue;
      next ??= { ...contender, lane };
      if (next.bound?.kind !== "quota" || survey.firstIn(next.lane) !== next.job) return;
      if (contender.weight >= next.weight) continue;
      if (this.hasWaitedEnough(next.job, negotiator))
        this.reserve(survey, next.job, this.suiting(next.job, survey.sites), () => true);
      return;
    }
  }

  /** The lane's first job, if it could ever start in a slot other than those `passed`, and has no room promised. */
  private contenderIn(survey: Survey, lane: Lane, passed?: ReadonlySet<Slot>): Contender | undefined {
    const { env } = this.context;
    const { books } = survey.negotiator;
    const job = survey.firstIn(lane);
    if (!job || this.reservations.kindFor(job)) return undefined;
    const site = survey.findSite(({ slot }) => !passed?.has(slot) && wouldFitIfEmpty(job.ad, slot, env));
    const charge = site && chargeFor(job.ad, prospectOf(job.ad, site.slot, env), env);
    if (!charge || books.lastingBoundOn(charge)) return undefined;
    return { job, weight: charge.weight, bound: books.firmBoundOn(charge) };
  }

  private hasWaitedEnough(job: Job, { settings }: Negotiator): boolean {
    const { round } = this;
    const atMs = this.context.clock.monotonicMs();
    const wait = getOrAdd(this.waits, job, () => ({ waitedMs: 0, atMs, round }));
    if (wait.round >= round - 1) wait.waitedMs += Math.max(0, atMs - wait.atMs);
    Object.assign(wait, { atMs, round });
    return wait.waitedMs >= settings.holdBack.afterMs;
  }

  private suiting({ ad }: Job, sites: readonly Site[]): Site[] {
    return sites.filter(({ slot }) => wouldFitIfEmpty(ad, slot, this.context.env));
  }

  /** Takes the site where least is missing, if the job needs help there and the bound on holding back allows it. */
  private reserve(survey: Survey, job: Job, suitable: readonly Site[], needsHelp: typeof isWide): boolean {
    const { negotiator } = survey;
    const { held } = this;
    const taken = new Set(held.map(({ machine }) => machine));
    const [best] = suitable
      .filter((site) => site.slot.offer.partitionable && !taken.has(site.machine) && survey.isUsable(site))
      .map((site) => {
        const need = site.slot.needOf(job.ad, this.context.env);
        return { site, need, missing: missingShare(site.slot, need) };
      })
      .sort((a, b) => a.missing - b.missing);
    if (!best || !needsHelp(best.site.slot, best.need)) return false;
    const own = held.filter((reservation) => reservation.negotiator === negotiator);
    const poolCpus = survey.sites.reduce((sum, { slot }) => sum + (slot.offer.resources.Cpus ?? 0), 0);
    const heldCpus = [...own, best].reduce((sum, { need }) => sum + (need.Cpus ?? 0), 0);
    if (own.length > 0 && heldCpus > negotiator.settings.holdBack.mostFraction * poolCpus) return false;
    this.reservations.make({ kind: "holdBack", job, negotiator, ...best.site, victims: [] });
    return true;
  }
}

function holdsBack({ settings: { holdBack } }: Negotiator): boolean {
  return holdBack.afterMs > 0 && holdBack.mostFraction > 0;
}

/** The largest part of any resource that the job still lacks here. */
function missingShare(slot: Slot, need: Resources): number {
  const spare = spareIn(slot);
  return Math.max(...Object.entries(need).map(([name, amount]) => (amount > 0 ? 1 - (spare[name] ?? 0) / amount : 0)));
}

/** The end of one job would not be enough, so narrower jobs could go on taking each gap. */
function isWide(slot: Slot, need: Resources): boolean {
  const spare = spareIn(slot);
  const lacks = (freed: Resources): boolean =>
    Object.entries(need).some(([name, amount]) => amount > (spare[name] ?? 0) + (freed[name] ?? 0));
  return [...slot.claims.values()].some(({ resources }) => lacks(resources));
}

function spareIn({ available, allowedCpus }: Slot): Resources {
  return { ...available, Cpus: Math.min(available.Cpus ?? 0, allowedCpus) };
}
