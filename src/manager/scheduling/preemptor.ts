import { Heap, type HeapItem } from "../../base/heap.ts";
import { getOrAdd } from "../../base/maps.ts";
import { compareRanks } from "../../core/matching/judge.ts";
import type { Lane } from "../../core/matching/lineup.ts";
import { mayPreemptIn, type Occupant, type Plan, Preemption } from "../../core/matching/preemption.ts";
import { type Job, tenancyOf } from "../../core/queue/job.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { SlotAds } from "../ads/slot-ads.ts";
import type { Context } from "../context.ts";
import type { Attempt, Runs } from "../queue/runs.ts";
import type { Negotiator } from "./negotiators.ts";
import type { Reservations } from "./reservations.ts";
import type { Site, Survey } from "./survey.ts";

type Victim = Occupant & { readonly attempt: Attempt };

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
    const ads = new Map<Attempt, ClassAd>();
    const planFor = (job: Job, site: Site): Plan<Victim> | undefined =>
      survey.isUsable(site) ? this.preemptionOf(job, site, negotiator, ads).plan() : undefined;
    for (const lane of sites.length > 0 ? survey.lanes : []) await this.serve(survey, lane, sites, planFor);
  }

  /** `ads` saves making an occupant's ad again for each job that is considered. */
  preemptionOf(
    job: Job,
    { machine, slot }: Site,
    { settings, books, matchmaker }: Negotiator,
    ads = new Map<Attempt, ClassAd>(),
  ): Preemption<Victim> {
    const { env, clock } = this.context;
    const { runs, slotAds, reservations } = this.parts;
    const occupants = [...slot.claims].flatMap(([id, claim]) => {
      const attempt = runs.find(id);
      if (!attempt || attempt.run.notice) return [];
      const { activity } = tenancyOf(attempt.run);
      const ad = (): ClassAd => getOrAdd(ads, attempt, () => slotAds.occupied(machine, slot, attempt));
      return { attempt, claim, charge: attempt.run.charge, isLeaving: ["Vacating", "Killing"].includes(activity), ad };
    });
    return new Preemption(job.ad, slot, occupants, {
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
