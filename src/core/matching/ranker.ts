import { type ClassAd, type Environment, numberAgainst, referencesOf } from "../../languages/classad/index.ts";
import type { MatchPolicy, Rank } from "./judge.ts";
import type { Vacancy } from "./vacancies.ts";

const MOST_NAMES = 16;

/**
 * Ranks vacancy after vacancy as `rankOf` would, but sooner. Most of that time would go on fetching slots' ads from
 * memory, so each vacancy gets an outline: a small ad in front of its slot's, with copies of what jobs' ranks read.
 * And the pool's ranks are the same for nearly all jobs, so a vacancy keeps those.
 */
export class Ranker {
  private names: readonly string[] = [];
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
    if (own) this.learn([...referencesOf(own).target, ...referencesOf(own).bare]);
    const before = numberAgainst(policy.preJobRank, job, "target", env);
    const ofJob = numberAgainst(own, job, "my", env);
    const after = numberAgainst(policy.postJobRank, job, "target", env);
    const { slot: ofSlots = [], job: ofJobs = [] } = this.poolReads ?? {};
    const isOrdinary = ofSlots.length > 0 && ofJobs.every((name) => !job.has(name));
    const rank: [number, number, number] = [0, 0, 0];
    return (vacancy) => {
      const ad = this.outlineOf(vacancy);
      const known = isOrdinary ? vacancy.poolRanks : undefined;
      rank[0] = known ? known[0] : before(ad) || 0;
      rank[1] = ofJob(ad) || 0;
      rank[2] = known ? known[1] : after(ad) || 0;
      if (isOrdinary && !known && this.hasPlainValues(ad)) vacancy.poolRanks = [rank[0], rank[2]];
      return rank;
    };
  }

  /** An expression of the slot's might read anything of the job. */
  private hasPlainValues(slot: ClassAd): boolean {
    return this.poolReads?.slot.every((name) => (slot.get(name)?.kind ?? "literal") === "literal") ?? false;
  }

  private learn(read: readonly string[]): void {
    const news = read.filter((name) => !this.names.includes(name)).slice(0, MOST_NAMES - this.names.length);
    if (news.length > 0) this.names = [...this.names, ...news];
  }

  private outlineOf(vacancy: Vacancy): ClassAd {
    if (vacancy.outlined !== this.names) {
      vacancy.outlined = this.names;
      vacancy.outline = vacancy.slot.ad.withCopiesOf(this.names);
    }
    return vacancy.outline;
  }
}
