import { type Job, Status } from "../core/queue/job.ts";
import type { AccessPoints } from "./access-points.ts";
import type { Context } from "./context.ts";
import type { Jobs } from "./jobs.ts";
import type { Orders } from "./orders.ts";
import type { Runs } from "./runs.ts";
import { Slice } from "./slice.ts";

/** Runs the matchmaker ahead of every commit, so that an agent's next job travels with the answer to its last exit. */
export class Scheduler {
  private isCaughtUp = true;

  constructor(
    private readonly context: Context,
    private readonly jobs: Jobs,
    private readonly runs: Runs,
    private readonly accessPoints: AccessPoints,
    private readonly orders: Orders,
  ) {}

  pass(): void {
    const { matchmaker, settings, env, clock, journal } = this.context;
    this.orders.advanceDrains();
    this.jobs.growClusters();
    if (!settings.negotiates || this.context.switchedOff.has("NEGOTIATOR")) return;
    const slice = new Slice(clock);
    this.isCaughtUp = matchmaker.match({
      env,
      outOfTime: () => slice.isOver,
      mayStart: (job) => this.mayStart(job),
      start: (job, slot) => this.runs.start(job, slot),
    });
    if (!this.isCaughtUp || this.jobs.hasGrowingClusters) journal.afterCommit(() => journal.wake());
  }

  /** Verdicts are not outdated while a round is still working them out, or a slow one would never end. */
  timePassed(): void {
    if (!this.isCaughtUp) return;
    this.context.matchmaker.timePassed();
    this.context.journal.wake();
  }

  /** An access point's limit is unknown until it has been linked, so its jobs wait for that. */
  private mayStart({ cluster: { accessPoint } }: Job): boolean {
    const mostRunning = this.accessPoints.named(accessPoint).settings?.mostRunning ?? 0;
    return (this.context.queue.tally(accessPoint)[Status.running] ?? 0) < mostRunning;
  }
}
