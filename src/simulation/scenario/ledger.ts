import { getOrAdd } from "../../base/collections.ts";
import { invariant } from "../../base/errors.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Arrival } from "./scenario.ts";
import { Tally } from "./tally.ts";
import type { Timeline } from "./timeline.ts";

/** What the simulation knows of a job, and the pool does not. */
export interface Work {
  readonly arrival: Arrival;
  readonly runSeconds: number;
  readonly submittedSeconds: number;
  readonly tallies: readonly Tally[];
  progress: "waiting" | "started" | "completed";
  /** Its run, while that is open. */
  stay: Stay | undefined;
}

export type Fate = "completed" | "preempted" | "evicted";

/** Watches the jobs from outside the pool, so that the figures owe nothing to the manager's own books. */
export class Ledger {
  readonly pool: Tally;
  readonly users = new Map<string, Tally>();
  readonly groups = new Map<string, Tally>();
  private readonly clusters = new Map<number, Work[]>();

  constructor(
    private readonly timeline: Timeline,
    private readonly totalSeconds: number,
  ) {
    this.pool = this.newTally("pool");
  }

  newTally(name: string): Tally {
    return new Tally(name, this.totalSeconds);
  }

  user(name: string): Tally {
    return getOrAdd(this.users, name, () => this.newTally(name));
  }

  /** Comes before the submission, since a job can start before that is answered. */
  expect(cluster: number, arrival: Arrival, group: string | undefined, runSeconds: readonly number[]): void {
    const tallies = [this.pool, this.user(arrival.user.name)];
    if (group !== undefined) tallies.push(getOrAdd(this.groups, group, () => this.newTally(group)));
    for (const tally of tallies) tally.submitted += runSeconds.length;
    const submittedSeconds = this.timeline.elapsedSeconds;
    this.clusters.set(
      cluster,
      runSeconds.map((seconds) => ({
        arrival,
        runSeconds: seconds,
        submittedSeconds,
        tallies,
        progress: "waiting",
        stay: undefined,
      })),
    );
  }

  refused(cluster: number): void {
    const jobs = this.clusters.get(cluster) ?? [];
    for (const tally of jobs[0]?.tallies ?? []) tally.submitted -= jobs.length;
    this.clusters.delete(cluster);
  }

  /** An earlier run that is still open is on a frozen machine, and the pool has given it up. */
  begin(job: ClassAd, cores: number, machines: Tally): Stay {
    const work = this.clusters.get(job.number("ClusterId") ?? 0)?.[job.number("ProcId") ?? 0];
    invariant(work, "a job that starts was submitted");
    const stay = new Stay(this.timeline, work, cores, [...work.tallies, machines]);
    work.stay?.end("evicted");
    if (work.progress === "waiting") {
      work.progress = "started";
      this.noteWait(work, stay.tallies);
    }
    work.stay = stay;
    return stay;
  }

  /** Leaving out the jobs that never started would hide starvation. */
  close(): void {
    for (const jobs of this.clusters.values())
      for (const work of jobs) if (work.progress === "waiting") this.noteWait(work, work.tallies);
  }

  /** The first cluster of each arrival of which no job has started. */
  get unserved(): Map<Arrival, number> {
    const [firsts, served] = [new Map<Arrival, number>(), new Set<Arrival>()];
    for (const [cluster, jobs] of this.clusters) {
      for (const { arrival, progress } of jobs) {
        if (progress !== "waiting") served.add(arrival);
        else if (!firsts.has(arrival)) firsts.set(arrival, cluster);
      }
    }
    return new Map([...firsts].filter(([arrival]) => !served.has(arrival)));
  }

  private noteWait({ submittedSeconds }: Work, tallies: readonly Tally[]): void {
    for (const { waitSeconds } of tallies) waitSeconds.push(this.timeline.elapsedSeconds - submittedSeconds);
  }
}

/** One run of a job. */
export class Stay {
  private workedSeconds = 0;
  private workingSinceSeconds: number | undefined;

  constructor(
    private readonly timeline: Timeline,
    readonly work: Work,
    private readonly cores: number,
    readonly tallies: readonly Tally[],
  ) {}

  setWorking(isWorking: boolean): void {
    if (this.work.stay !== this || isWorking === (this.workingSinceSeconds !== undefined)) return;
    const nowSeconds = this.timeline.elapsedSeconds;
    this.workedSeconds += nowSeconds - (this.workingSinceSeconds ?? nowSeconds);
    this.workingSinceSeconds = isWorking ? nowSeconds : undefined;
    for (const tally of this.tallies) tally.occupy(isWorking ? this.cores : -this.cores, nowSeconds);
  }

  end(fate: Fate): void {
    if (this.work.stay !== this) return;
    this.setWorking(false);
    this.work.stay = undefined;
    for (const tally of this.tallies) {
      if (fate !== "completed") tally.lostCoreSeconds += this.cores * this.workedSeconds;
      if (fate === "preempted") tally.preemptions++;
      else if (fate === "evicted") tally.evictions++;
      else if (this.work.progress !== "completed") tally.completed++;
    }
    if (fate === "completed") this.work.progress = "completed";
  }
}
