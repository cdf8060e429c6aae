import { getOrAdd } from "../../base/collections.ts";
import { type ErrorInfo, UserError } from "../../base/errors.ts";
import { submitterOf } from "../../core/accounting/accountant.ts";
import { type AdRecord, ClassAd } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { Random } from "../random.ts";
import type { FastPool } from "./fast-pool.ts";
import { templateOf } from "./job-template.ts";
import type { Ledger } from "./ledger.ts";
import type { Arrival, RunTime, Scenario, User } from "./scenario.ts";
import type { Timeline } from "./timeline.ts";

export interface Stage {
  readonly timeline: Timeline;
  readonly pool: FastPool;
  readonly ledger: Ledger;
  warn(complaint: ErrorInfo): void;
}

interface Stream {
  readonly arrival: Arrival;
  readonly template: AdRecord;
  readonly group: string | undefined;
  /** Each has its own, so that the jobs do not depend on what the pool does with them. */
  readonly random: Random;
  jobCount: number;
}

const SETTINGS = ["factor", "priority", "floor", "ceiling"] as const;

/** The users: they submit their jobs when the scenario says so. */
export class Workload {
  private readonly streams: Stream[];
  /** The names under which each user's jobs compete. */
  private readonly submitters = new Map<User, Set<string>>();
  private readonly maxJobsPerCluster: number;

  constructor(
    private readonly stage: Stage,
    { arrivals, seed }: Scenario,
    config: Config,
  ) {
    const seeds = new Random(seed);
    this.maxJobsPerCluster = Math.max(1, config.integer("MAX_JOBS_PER_SUBMISSION"));
    this.streams = arrivals.map((arrival) => {
      const { ad: template, warnings } = templateOf(arrival, config, Math.floor(stage.timeline.nowMs() / 1000));
      for (const warning of warnings) stage.warn(warning);
      const ad = ClassAd.fromRecord({ ...template, User: `${arrival.user.name}@${config.string("UID_DOMAIN")}` });
      getOrAdd(this.submitters, arrival.user, () => new Set()).add(submitterOf(ad));
      const random = new Random(seeds.between(0, 2 ** 31));
      return { arrival, template, group: ad.string("AcctGroup"), random, jobCount: 0 };
    });
  }

  async openAccounts(): Promise<void> {
    for (const [{ account }, names] of this.submitters) {
      for (const set of SETTINGS) {
        const to = account[set];
        if (to === undefined) continue;
        for (const user of names) await this.stage.pool.askManager({ kind: "setAccount", user, change: { set, to } });
      }
    }
  }

  begin(): void {
    for (const stream of this.streams) {
      const { fromSeconds, gap } = stream.arrival;
      this.plan(stream, fromSeconds + (gap.kind === "random" ? gapOf(stream) : 0));
    }
  }

  private plan(stream: Stream, atSeconds: number): void {
    const { timeline } = this.stage;
    const { untilSeconds, jobsEach, runTime } = stream.arrival;
    if (atSeconds >= untilSeconds) return;
    timeline.at(Math.floor(atSeconds), () => {
      for (let left = jobsEach; left > 0; left -= this.maxJobsPerCluster) {
        const length = Math.min(left, this.maxJobsPerCluster);
        const runSeconds = Array.from({ length }, () => drawSeconds(runTime, stream.random, stream.jobCount++));
        timeline.track(this.submit(stream, runSeconds));
      }
      this.plan(stream, atSeconds + gapOf(stream));
    });
  }

  private async submit({ arrival, template, group }: Stream, runSeconds: readonly number[]): Promise<void> {
    const { pool, ledger } = this.stage;
    const { name } = arrival.user;
    const { cluster: id } = await pool.askQueue(name, { kind: "reserveCluster" });
    ledger.expect(id, arrival, group, runSeconds);
    const cluster = { id, template, stagedCount: 0, jobs: runSeconds.map(() => ({})) };
    try {
      await pool.askQueue(name, { kind: "submit", clusters: [cluster] });
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      ledger.refused(id);
      const problem = `jobs of ${name} were refused: ${error.complaint.problem}`;
      this.stage.warn({ code: error.code, problem, at: arrival.submit.at });
    }
  }
}

function gapOf({ arrival: { gap }, random }: Stream): number {
  return gap.kind === "fixed" ? gap.seconds : exponential(gap.seconds, random);
}

/** In whole seconds, so that events coincide and are handled together. */
function drawSeconds(runTime: RunTime, random: Random, index: number): number {
  switch (runTime.kind) {
    case "uniform":
      return random.between(Math.round(runTime.minSeconds), Math.round(runTime.maxSeconds));
    case "exponential":
      return Math.max(1, Math.round(exponential(runTime.meanSeconds, random)));
    case "listed":
      return Math.round(runTime.seconds[index % runTime.seconds.length] ?? 1);
  }
}

function exponential(mean: number, random: Random): number {
  return -mean * Math.log(1 - random.next());
}
