import { type Job, Status } from "../../core/queue/job.ts";
import { localAgentOf } from "../../core/queue/local-jobs.ts";
import type { Context } from "../context.ts";
import type { AccessPoints } from "../links/access-points.ts";
import type { AutoQuarantine } from "../machines/auto-quarantine.ts";
import type { Machines } from "../machines/machines.ts";
import type { Orders } from "../machines/orders.ts";
import type { Jobs } from "../queue/jobs.ts";
import type { Runs } from "../queue/runs.ts";
import { Slice } from "../slice.ts";
import { MachineAvoidance } from "./avoidance.ts";
import type { LocalStarter } from "./local-starter.ts";
import type { Negotiator } from "./negotiators.ts";
import { PoolWeight } from "./pool-weight.ts";
import type { Reservations } from "./reservations.ts";

interface SchedulerParts {
  readonly jobs: Jobs;
  readonly runs: Runs;
  readonly machines: Machines;
  readonly accessPoints: AccessPoints;
  readonly localStarter: LocalStarter;
  readonly orders: Orders;
  readonly reservations: Reservations;
  readonly autoQuarantine: AutoQuarantine;
}

/** Long enough that many starts share a commit. */
const MATCHING_MS = 20;

/** Runs the negotiators ahead of every commit, so that an agent's next job travels with the answer to its last exit. */
export class Scheduler {
  /** The last pass found nothing more to start. */
  isCaughtUp = true;
  readonly avoidance: MachineAvoidance;
  private weights: readonly PoolWeight[] = [];

  constructor(
    private readonly context: Context,
    private readonly parts: SchedulerParts,
  ) {
    this.avoidance = new MachineAvoidance(context, parts.machines, parts.autoQuarantine);
  }

  /** Sets the negotiators up from the settings, the claims and the slots. They know of no idle job yet. */
  setUp(): void {
    const { negotiators, settings } = this.context;
    const { reservations, runs, machines } = this.parts;
    reservations.interruptAll();
    negotiators.configure(settings.negotiators);
    for (const attempt of runs.all) runs.recharge(attempt);
    negotiators.saveBusyAccounts();
    for (const machine of machines.all) machines.reoffer(machine);
    this.weights = negotiators.all.map((negotiator) => new PoolWeight(this.context, negotiator));
    for (const weight of this.weights) weight.update(machines.all);
  }

  reconfigure(): void {
    this.setUp();
    for (const { jobs, revealed } of this.context.queue.clustersFrom(0)) {
      for (const job of jobs.slice(0, revealed)) if (job?.status === Status.idle) this.parts.jobs.lineUp(job);
    }
  }

  pass(): void {
    const { negotiators, clock, journal } = this.context;
    const { orders, jobs, reservations, runs } = this.parts;
    orders.advanceDrains();
    jobs.growClusters();
    jobs.lessons.teach();
    this.weighPool();
    this.parts.localStarter.pass();
    reservations.review((job) => this.mayStart(job));
    this.isCaughtUp = true;
    for (const negotiator of negotiators.all.filter((negotiator) => this.isOn(negotiator))) {
      const slice = new Slice(clock, MATCHING_MS);
      const isDone = negotiator.matchmaker.match({
        outOfTime: () => slice.isOver,
        avoidance: this.avoidance,
        mayStart: (job) => this.mayStart(job),
        start: (match) => runs.start(match),
      });
      this.isCaughtUp &&= isDone;
    }
    const hasStartedElsewhere = reservations.all.some(({ job }) => job.run);
    if (!this.isCaughtUp || jobs.hasGrowingClusters || jobs.lessons.isTeaching || hasStartedElsewhere)
      journal.afterCommit(() => journal.wake());
  }

  /** Verdicts are not outdated while a round is still working them out, or a slow one would never end. */
  timePassed(): void {
    this.parts.localStarter.timePassed();
    if (!this.isCaughtUp) return;
    for (const { matchmaker } of this.context.negotiators.all) matchmaker.timePassed();
    this.context.journal.wake();
  }

  isOn({ settings }: Negotiator): boolean {
    return !this.context.switchedOff.has(settings.daemon);
  }

  /** Without their access point, jobs would only hold slots while they wait for their files. */
  mayStart({ cluster: { accessPoint } }: Job): boolean {
    const mostRunning = this.parts.accessPoints.named(accessPoint).settings?.mostRunning;
    if (mostRunning === undefined) return false;
    const tally = this.context.queue.tally(accessPoint);
    const running = (tally[Status.running] ?? 0) + (tally[Status.suspended] ?? 0);
    // A DAG must not use up the limit that its own jobs need.
    return (
      running < mostRunning || running - this.parts.machines.named(localAgentOf(accessPoint)).claims.size < mostRunning
    );
  }

  private weighPool(): void {
    const { laidOut } = this.parts.machines;
    if (laidOut.size === 0) return;
    for (const weight of this.weights) weight.update(laidOut);
    laidOut.clear();
  }
}
