import { secondsOf } from "../../base/clock.ts";
import { getOrAdd } from "../../base/maps.ts";
import { type Cluster, emptyTally, isFinished, type Job, type Run, Status } from "../../core/queue/job.ts";
import { KEPT_RUN } from "../../core/queue/leftovers.ts";
import { localUniverseOf } from "../../core/queue/local-jobs.ts";
import { needsWatching } from "../../core/queue/policy.ts";
import { sumOf } from "../../core/queue/queue.ts";
import { endOfWaiting } from "../../core/queue/run-steps.ts";
import { withoutEnvironment } from "../../core/queue/secrets.ts";
import { TIMELINE, timelineAfter } from "../../core/queue/timeline.ts";
import type { Step } from "../../core/queue/transitions.ts";
import { type AdRecord, ClassAd } from "../../languages/classad/index.ts";
import type { EventBody } from "../../languages/joblog/events.ts";
import type { Vitals } from "../../protocol/vitals.ts";
import type { Context } from "../context.ts";
import type { AccessPoints } from "../links/access-points.ts";
import type { Machines } from "../machines/machines.ts";
import { Holds } from "../overview/holds.ts";
import { DependentRemover } from "./dependents.ts";
import { Lessons } from "./lessons.ts";
import { LocalLine } from "./local-line.ts";
import { hasLog, type Outbox } from "./outbox.ts";
import { Timetable } from "./timetable.ts";

const templateRecords = new WeakMap<Cluster, AdRecord>();
const bareTemplateRecords = new WeakMap<Cluster, AdRecord>();

export function templateRecordOf(cluster: Cluster): AdRecord {
  return getOrAdd(templateRecords, cluster, () => cluster.template.ownRecord());
}

export function newCluster(id: number, accessPoint: string, owner: string): Cluster {
  return { id, accessPoint, owner, template: new ClassAd(), jobs: [], revealed: 0, tally: emptyTally() };
}

export function newJob(cluster: Cluster, proc: number): Job {
  return { cluster, proc, ad: new ClassAd(cluster.template), status: Status.idle, run: undefined, undelivered: 0 };
}

/** Carries jobs from their entry into the queue to the history. Every change to one goes through `apply`. */
export class Jobs {
  /** Those whose own policy may come to act on them. */
  readonly watched = new Set<Job>();
  readonly holds = new Holds();
  readonly eventCounts: Vitals["events"] = {};
  readonly waitingLocally = new LocalLine();
  /** Hears of each job that leaves the queue. */
  onLeft: (job: Job) => void = () => {};
  /** Hears of each change to a job whose output is kept, and says whether that is being delivered. */
  reviewKeptOutput: (job: Job, isReady: boolean) => boolean = () => false;
  readonly lessons: Lessons;
  private readonly timetable: Timetable;
  /** Clusters with jobs still to reveal, and perhaps room for them. */
  private readonly growing = new Set<Cluster>();
  private readonly dependents: DependentRemover;

  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
    private readonly accessPoints: AccessPoints,
    private readonly outbox: Outbox,
  ) {
    this.lessons = new Lessons(context, accessPoints, this);
    this.dependents = new DependentRemover(context, this);
    this.timetable = new Timetable(context.clock, context.env, (job) => this.settle(job));
  }

  get hasGrowingClusters(): boolean {
    return this.growing.size > 0;
  }

  /** Fills the queue from the store. The jobs are not settled, since their runs and events are not yet known. */
  async load(): Promise<Job[]> {
    const { store, queue, journal } = this.context;
    const revealedCounts = new Map<Cluster, number>();
    await store.scan("clusters", ([id], { accessPoint, owner, template, size, revealed, lessons, nodeLessons }) => {
      const cluster = newCluster(id, accessPoint, owner);
      if (lessons ?? nodeLessons) Object.assign(cluster, { lessons, nodeLessons });
      cluster.template.assign(template);
      cluster.jobs.length = size;
      queue.add(cluster);
      revealedCounts.set(cluster, revealed);
    });
    await store.scan("jobs", (key, attributes) => {
      const [id, proc] = key;
      const cluster = queue.cluster(id);
      if (!cluster || proc >= cluster.jobs.length)
        return journal.save(key, () => ({ table: "jobs", key, body: undefined }));
      const job = newJob(cluster, proc);
      job.ad.assign(attributes);
      cluster.jobs[proc] = job;
    });
    return [...revealedCounts].flatMap(([cluster, revealed]) =>
      this.revealUpTo(cluster, () => cluster.revealed < revealed),
    );
  }

  /** The cluster's jobs are saved already. With its own row, they all count. */
  open(cluster: Cluster): void {
    this.context.queue.add(cluster);
    this.lessons.inherit(cluster);
    this.grow(cluster);
  }

  /** Late materialization: reveals jobs where others have made room. */
  growClusters(): void {
    for (const cluster of this.growing) this.grow(cluster);
  }

  dropUnrevealed(cluster: Cluster): void {
    for (const job of cluster.jobs.splice(cluster.revealed)) if (job) this.erase(job);
    this.saveCluster(cluster);
  }

  apply(job: Job, step: Step): void {
    this.change(job, step);
    this.save(job);
    this.settle(job);
    if (step.status === Status.removed) this.dependents.follow(job);
  }

  /** `apply` without the saving and settling, for a change that need not last or that another follows at once. */
  change(job: Job, { status, set, unset = [], log = [], stop, pause }: Step, atMs = this.context.clock.nowMs()): void {
    for (const event of log) this.remember(job, event, atMs);
    if (set) job.ad.assign(set);
    for (const name of unset) {
      job.ad.delete(name);
      if (job.ad.has(name)) job.ad.setValue(name, undefined);
    }
    if (status !== undefined && status !== job.status) {
      job.ad.assign({ JobStatus: status, LastJobStatus: job.status, EnteredCurrentStatus: secondsOf(atMs) });
      this.context.queue.setStatus(job, status);
      this.context.feed.job("job", job);
    }
    const { run } = job;
    if (stop && run) this.stop(run, { ...stop, fast: stop.fast || (stop.cause && !this.isRemovedGracefully(job)) });
    if (pause && run) this.pause(run, pause.reason);
    for (const body of log) {
      const event = { cluster: job.cluster.id, proc: job.proc, atMs, ...body };
      if (!run?.stopping || body.kind === "execute") {
        this.outbox.post(job, event);
      } else if (hasLog(job)) {
        run.stopping.deferred.push(event);
        this.saveRun(run);
      }
    }
  }

  /** Puts a job where its state says that it belongs: in line for a slot, under watch, or in the history. */
  settle(job: Job): void {
    const { cluster } = job;
    if (cluster.jobs[job.proc] !== job) return;
    if (job.ad.hasOwn("AccountingGroup")) cluster.hasOwnGroups = true;
    const { env, journal } = this.context;
    const ending = isWaiting(job) ? endOfWaiting(job, env) : undefined;
    if (ending) return this.apply(job, ending);
    this.lineUp(job);
    this.holds.note(job);
    if (cluster.lessons && isFinished(job)) this.lessons.bequeath(cluster);
    const isDone = isFinished(job) && !job.run && (job.undelivered === 0 || isForcedOut(job));
    if (isDone && !job.ad.boolean("LeaveJobInQueue", undefined, env)) this.archive(job);
    else if (needsWatching(job)) this.watched.add(job);
    else this.watched.delete(job);
    if (cluster.revealed < cluster.jobs.length) this.growing.add(cluster);
    journal.wake();
  }

  /** Puts an idle job in line, for a slot or for its access point, and takes any other out. */
  lineUp(job: Job): void {
    const { negotiators } = this.context;
    this.timetable.clear(job);
    // A lesson is stored with the cluster, so this need not be saved.
    const learning = isWaiting(job) && this.lessons.stepFor(job);
    if (learning) this.change(job, learning);
    const isDue = isWaiting(job) && this.timetable.enter(job);
    const isReady = !(job.ad.hasOwn(KEPT_RUN) && this.reviewKeptOutput(job, isDue)) && isDue;
    const isLocal = isReady && localUniverseOf(job.ad) !== undefined;
    if (isReady && !isLocal) negotiators.enqueue(job);
    else negotiators.dequeue(job);
    if (isLocal) this.waitingLocally.add(job);
    else this.waitingLocally.delete(job);
  }

  save(job: Job): void {
    this.context.journal.save(job, () => ({
      table: "jobs",
      key: [job.cluster.id, job.proc],
      body: job.ad.ownRecord(),
    }));
  }

  saveRun(run: Run): void {
    this.context.journal.save(run, () => ({ table: "runs", key: [run.id], body: run }));
  }

  erase(job: Job): void {
    this.context.journal.save(job, () => ({ table: "jobs", key: [job.cluster.id, job.proc], body: undefined }));
  }

  private remember(job: Job, event: EventBody, atMs: number): void {
    this.eventCounts[event.kind] = (this.eventCounts[event.kind] ?? 0) + 1;
    const timeline = timelineAfter(job, event, atMs);
    if (timeline !== undefined) job.ad.setValue(TIMELINE, timeline);
  }

  private isRemovedGracefully({ ad, cluster }: Job): boolean {
    const { rules } = this.accessPoints.named(cluster.accessPoint);
    return ad.boolean("WantGracefulRemoval", undefined, this.context.env) ?? rules?.removesGracefully ?? true;
  }

  private pause(run: Run, reason: string | undefined): void {
    run.pause = reason;
    this.saveRun(run);
    this.machines.send(this.machines.named(run.machine), {
      kind: "pause",
      run: run.id,
      isPaused: reason !== undefined,
    });
  }

  /** A run that is stopping already can only be hurried. */
  private stop(run: Run, { fast, ...stop }: NonNullable<Step["stop"]>): void {
    const graceSeconds = fast ? 0 : run.vacateSeconds;
    if (run.stopping && run.stopping.order.graceSeconds <= graceSeconds) return;
    run.stopping = {
      order: { ...(run.stopping?.order ?? stop), graceSeconds },
      deferred: run.stopping?.deferred ?? [],
    };
    this.machines.send(this.machines.named(run.machine), { kind: "stop", run: run.id, order: run.stopping.order });
    this.saveRun(run);
  }

  private grow(cluster: Cluster): void {
    const { template, tally } = cluster;
    const mostJobs = template.number("JobMaterializeLimit") || Number.POSITIVE_INFINITY;
    const mostIdle = template.number("JobMaterializeMaxIdle") || Number.POSITIVE_INFINITY;
    const waiting = (): number => (tally[Status.idle] ?? 0) + (tally[Status.held] ?? 0);
    const hasRoom = (): boolean => sumOf(tally) < Math.max(1, mostJobs) && waiting() < Math.max(1, mostIdle);
    const jobs = this.revealUpTo(cluster, Math.min(mostJobs, mostIdle) < cluster.jobs.length ? hasRoom : () => true);
    this.context.feed.submitted(jobs);
    this.outbox.announce(jobs, this.context.clock.nowMs());
    this.growing.delete(cluster);
    for (const job of jobs) this.settle(job);
    if (jobs.length > 0) this.saveCluster(cluster);
  }

  private revealUpTo(cluster: Cluster, hasRoom: () => boolean): Job[] {
    const jobs: Job[] = [];
    while (cluster.revealed < cluster.jobs.length && hasRoom()) {
      const job = this.context.queue.reveal(cluster);
      if (job) jobs.push(job);
    }
    return jobs;
  }

  private archive(job: Job): void {
    const { queue, journal, clock } = this.context;
    const { cluster, proc, ad } = job;
    const { accessPoint, owner } = cluster;
    const isWhole = this.accessPoints.named(accessPoint).rules?.historyHasEnvironment ?? true;
    const whole = templateRecordOf(cluster);
    const template = isWhole ? whole : getOrAdd(bareTemplateRecords, cluster, () => withoutEnvironment(whole));
    journal.archive(() => ({
      cluster: cluster.id,
      proc,
      accessPoint,
      owner,
      leftAtMs: clock.nowMs(),
      template,
      attributes: isWhole ? ad.ownRecord() : withoutEnvironment(ad.ownRecord()),
    }));
    this.erase(job);
    this.watched.delete(job);
    queue.removeJob(job);
    this.context.feed.job("archived", job);
    this.onLeft(job);
    if (isSpent(cluster)) this.saveCluster(cluster);
    // A DAG may have submitted more between its removal and its end.
    if (job.status === Status.removed) this.dependents.follow(job);
  }

  saveCluster(cluster: Cluster): void {
    const { queue, journal } = this.context;
    if (isSpent(cluster)) queue.remove(cluster);
    journal.save(cluster, () => {
      const { id, accessPoint, owner, jobs, revealed, lessons, nodeLessons } = cluster;
      const body = {
        accessPoint,
        owner,
        template: templateRecordOf(cluster),
        size: jobs.length,
        revealed,
        lessons,
        nodeLessons,
      };
      return { table: "clusters", key: [id], body: isSpent(cluster) ? undefined : body };
    });
  }
}

function isWaiting({ status, run }: Job): boolean {
  return status === Status.idle && !run;
}

/** Its events still go to its log if they ever can, but a full disk no longer keeps it in the queue. */
function isForcedOut({ status, ad }: Job): boolean {
  return status === Status.removed && ad.boolean("RemovedByForce") === true;
}

function isSpent({ revealed, jobs, tally }: Cluster): boolean {
  return revealed >= jobs.length && sumOf(tally) === 0;
}
