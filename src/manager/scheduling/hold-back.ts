import { isDeepStrictEqual } from "node:util";
import { getOrAdd } from "../../base/maps.ts";
import type { Bound } from "../../core/accounting/books.ts";
import { chargeFor } from "../../core/accounting/charge.ts";
import type { Group } from "../../core/accounting/groups.ts";
import type { Lane } from "../../core/matching/lineup.ts";
import { prospectOf, wouldFitIfEmpty } from "../../core/matching/prospect.ts";
import type { Job } from "../../core/queue/job.ts";
import type { Resources } from "../../core/slots/offer.ts";
import type { Slot } from "../../core/slots/slot.ts";
import type { Context } from "../context.ts";
import type { Negotiator } from "./negotiators.ts";
import type { Reservation, Reservations } from "./reservations.ts";
import type { Site, Survey } from "./survey.ts";

interface Contender {
  readonly job: Job;
  readonly weight: number;
  readonly bound: Bound | undefined;
}

/** Keeps wide jobs from starving where nothing may be preempted, by holding back for them what comes free. */
export class HoldBack {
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
