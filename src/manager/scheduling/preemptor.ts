import { Heap, type HeapItem } from "../../base/heap.ts";
import { compareRanks } from "../../core/matching/judge.ts";
import type { Lane } from "../../core/matching/lineup.ts";
import { mayPreemptIn, type Plan, Preemption } from "../../core/matching/preemption.ts";
import type { Job } from "../../core/queue/job.ts";
import type { SlotAds } from "../ads/slot-ads.ts";
import type { Context } from "../context.ts";
import type { Runs } from "../queue/runs.ts";
import type { Negotiator } from "./negotiators.ts";
import type { Reservations } from "./reservations.ts";
import type { Site, Survey } from "./survey.ts";
import { type Victim, Victims } from "./victims.ts";

interface Option extends HeapItem {
  readonly site: Site;
  /** Settles ties. */
  readonly order: number;
  merit: readonly number[];
}

/** Evicts running jobs for waiting ones that have the better right. */
export class Preemptor {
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
