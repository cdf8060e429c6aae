import {
  type ClassAd,
  type Environment,
  formulaOf,
  inputFrom,
  numberAgainst,
  referencesOf,
} from "../../languages/classad/index.ts";
import type { MatchPolicy, Rank } from "./judge.ts";
import type { Vacancy } from "./vacancies.ts";

const MOST_NAMES = 16;

/**
 * Ranks vacancy after vacancy as `rankOf` would, but sooner. Most of that time would go on fetching slots' ads from
 * memory. A job's rank is mostly arithmetic on a few whole numbers, so each vacancy keeps copies of those.
 * And the pool's ranks are the same for nearly all jobs, so a vacancy keeps those.
 */
export class Ranker {
  private readonly names: string[] = [];
  /** What the pool's ranks may read of either side. Undefined if their values depend on more. */
  private readonly poolReads: { readonly slot: string[]; readonly job: string[] } | undefined;

  constructor(
    private readonly policy: MatchPolicy,
    private readonly env: Environment,
  ) {
    const references = [policy.preJobRank, policy.postJobRank].flatMap((rank) => (rank ? referencesOf(rank) : []));
    if (references.some(({ volatile, opaque }) => volatile || opaque)) return;
    this.poolReads = {
      slot: references.flatMap(({ my, bare }) => [...my, ...bare]),
      job: references.flatMap(({ target, bare }) => [...target, ...bare]),
    };
  }

  /** The function's result is good only until its next call. */
  for(job: ClassAd): (vacancy: Vacancy) => Rank {
    const { policy, env } = this;
    const own = job.get("Rank");
    const formula = own && own.kind !== "literal" ? formulaOf(own, job, (name) => this.placeOf(name)) : undefined;
    const before = numberAgainst(policy.preJobRank, job, "target", env);
    const ofJob = numberAgainst(own, job, "my", env);
    const after = numberAgainst(policy.postJobRank, job, "target", env);
    const constant = !own || own.kind === "literal" ? ofJob(job) || 0 : undefined;
    const isOrdinary = this.poolReads?.job.every((name) => !job.has(name)) ?? false;
    const ownRankOf = (vacancy: Vacancy): number => {
      const quick = formula ? formula(this.inputsOf(vacancy)) : Number.NaN;
      return (Number.isNaN(quick) ? ofJob(vacancy.slot.ad) : quick) || 0;
    };
    const rank: [number, number, number] = [0, 0, 0];
    return (vacancy) => {
      rank[1] = constant ?? ownRankOf(vacancy);
      if (isOrdinary && vacancy.preJobRank !== undefined) {
        rank[0] = vacancy.preJobRank;
        rank[2] = vacancy.postJobRank;
        return rank;
      }
      const { ad } = vacancy.slot;
      rank[0] = before(ad) || 0;
      rank[2] = after(ad) || 0;
      if (isOrdinary && this.hasPlainValues(ad)) [vacancy.preJobRank, , vacancy.postJobRank] = rank;
      return rank;
    };
  }

  /** An expression of the slot's might read anything of the job. */
  private hasPlainValues(slot: ClassAd): boolean {
    return this.poolReads?.slot.every((name) => (slot.get(name)?.kind ?? "literal") === "literal") ?? false;
  }

  private placeOf(name: string): number | undefined {
    const { names } = this;
    if (!names.includes(name) && names.length < MOST_NAMES) names.push(name);
    return names.includes(name) ? names.indexOf(name) : undefined;
  }

  private inputsOf(vacancy: Vacancy): readonly number[] {
    if (vacancy.inputs.length < this.names.length)
      vacancy.inputs = this.names.map((name) => inputFrom(vacancy.slot.ad, name));
    return vacancy.inputs;
  }
}
