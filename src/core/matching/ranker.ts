import {
  type ClassAd,
  type Environment,
  type Expr,
  numberAgainst,
  referencesOf,
} from "../../languages/classad/index.ts";
import type { MatchPolicy, Rank } from "./judge.ts";
import type { Vacancy } from "./vacancies.ts";

const MOST_NAMES = 16;

/**
 * Ranks vacancy after vacancy as `rankOf` would. Most of that time would go on fetching slots' ads from memory, so each
 * vacancy gets a small ad in front of its slot's, with copies of the attributes that ranks are known to read.
 */
export class Ranker {
  private names: readonly string[] = [];

  constructor(
    private readonly policy: MatchPolicy,
    private readonly env: Environment,
  ) {
    for (const rank of [policy.preJobRank, policy.postJobRank]) this.learn(rank, "my");
  }

  /** The function's result is good only until its next call. */
  for(job: ClassAd): (vacancy: Vacancy) => Rank {
    const { policy, env } = this;
    const own = job.get("Rank");
    this.learn(own, "target");
    const before = numberAgainst(policy.preJobRank, job, "target", env);
    const ofJob = numberAgainst(own, job, "my", env);
    const after = numberAgainst(policy.postJobRank, job, "target", env);
    const rank: [number, number, number] = [0, 0, 0];
    return (vacancy) => {
      const ad = this.outlineOf(vacancy);
      rank[0] = before(ad) || 0;
      rank[1] = ofJob(ad) || 0;
      rank[2] = after(ad) || 0;
      return rank;
    };
  }

  private learn(rank: Expr | undefined, slotScope: "my" | "target"): void {
    if (!rank || rank.kind === "literal") return;
    const references = referencesOf(rank);
    const names = [...new Set([...this.names, ...references[slotScope], ...references.bare])].slice(0, MOST_NAMES);
    if (names.length > this.names.length) this.names = names;
  }

  private outlineOf(vacancy: Vacancy): ClassAd {
    if (vacancy.outlined === this.names) return vacancy.outline;
    const { ad } = vacancy.slot;
    vacancy.outlined = this.names;
    vacancy.outline = ad.withCopiesOf(this.names);
    return vacancy.outline;
  }
}
