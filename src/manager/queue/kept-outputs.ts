import { idOf, isFinished, type Job, type KeptRun, type Run, Status } from "../../core/queue/job.ts";
import { KEPT_RUN, leaving, outputListOf, recipeOf } from "../../core/queue/leftovers.ts";
import type { Outcome, RunId } from "../../core/queue/outcome.ts";
import { heldAutomatically } from "../../core/queue/policy.ts";
import { concluded, exited } from "../../core/queue/run-steps.ts";
import type { Context } from "../context.ts";
import type { AccessPoints } from "../links/access-points.ts";
import type { Machines } from "../machines/machines.ts";
import type { Deliveries, DeliveryResult } from "./deliveries.ts";
import type { Jobs } from "./jobs.ts";
import { filesOf } from "./run-files.ts";

/** A borrowed machine that has gone does not come back. */
const TRANSIENT_PATIENCE_MS = 20_000;

/**
 * Runs that ended by themselves and could not deliver their output. The machine keeps the sandbox, and when the job is
 * next ready to start, the output is delivered in place of a new run. If that has become impossible, the job runs again.
 */
export class KeptOutputs {
  private readonly byId = new Map<RunId, KeptRun>();

  constructor(
    private readonly context: Context,
    private readonly jobs: Jobs,
    private readonly machines: Machines,
    private readonly accessPoints: AccessPoints,
    private readonly deliveries: Deliveries,
  ) {
    jobs.reviewKeptOutput = (job, isReady) => this.review(job, isReady);
  }

  get all(): Iterable<KeptRun> {
    return this.byId.values();
  }

  find(id: RunId): KeptRun | undefined {
    return this.byId.get(id);
  }

  /** The job's run whose output is kept. */
  of({ ad }: Pick<Job, "ad">): KeptRun | undefined {
    return this.byId.get(ad.string(KEPT_RUN) ?? "");
  }

  /** Whether the job would complete by its kept output, or else run again, if it were released now. */
  wouldDeliver({ ad }: Pick<Job, "ad">): boolean {
    const kept = this.of({ ad })?.kept;
    return kept !== undefined && kept.recipe === recipeOf(ad) && kept.lackingList !== outputListOf(ad);
  }

  restore(run: KeptRun): void {
    this.byId.set(run.id, run);
  }

  /** Says whether the run's output is worth keeping, and if so, stores the run. */
  keep(job: Job, run: Run, outcome: Outcome, endedAtMs: number): boolean {
    const { undelivered, usage } = outcome;
    if (!undelivered || isFinished(job)) return false;
    const kept = {
      exit: undelivered.exit,
      usage,
      endedAtMs,
      recipe: recipeOf(job.ad, run.unedited),
      lackingList: undelivered.lacksOutput ? outputListOf(job.ad, run.unedited) : undefined,
    };
    // From here on its files go by the job's present ad, so that condor_qedit can mend them.
    const { unedited: _unedited, stopping: _stopping, publishing: _publishing, ...rest } = run;
    this.save({ ...rest, kept });
    this.jobs.change(job, { set: { [KEPT_RUN]: run.id } });
    return true;
  }

  /** True if the output is being delivered, so that the job needs no slot. */
  private review(job: Job, isReady: boolean): boolean {
    const run = this.of(job);
    if (!run || isFinished(job)) return this.drop(job, run);
    if (!isReady) return false;
    if (!this.wouldDeliver(job)) return this.drop(job, run);
    if (this.deliveries.isDelivering(run.id)) return true;
    const { isRemembered } = this.machines.named(run.machine);
    const request = {
      machine: run.machine,
      accessPoint: job.cluster.accessPoint,
      files: filesOf({ job, run }, true),
      patienceMs: isRemembered ? 1000 * run.leaseSeconds : TRANSIENT_PATIENCE_MS,
    };
    this.deliveries.start(request, (result) => this.conclude(job, run, result));
    return true;
  }

  private conclude(job: Job, run: KeptRun, result: DeliveryResult): void {
    // If it was held meanwhile, its next release delivers again.
    if (!this.byId.has(run.id) || job.status !== Status.idle) return;
    if (result.kind === "failed") {
      this.context.log.warn({ job: idOf(job), reason: result.reason }, "a job's kept output is lost, so it runs again");
      this.drop(job, run);
      const reason = `The job runs again, since its output cannot be delivered: ${result.reason}`;
      return this.jobs.apply(job, { log: [{ kind: "exception", reason }] });
    }
    const { hold, lacksOutput, leftovers } = result;
    const {
      env,
      settings: { maxRetryPauseSeconds: maxPauseSeconds },
    } = this.context;
    this.jobs.change(job, leaving(job, run, leftovers) ?? {});
    if (hold) {
      this.save({ ...run, kept: { ...run.kept, lackingList: lacksOutput ? outputListOf(job.ad) : undefined } });
      return this.jobs.apply(job, heldAutomatically(job, hold, env, maxPauseSeconds));
    }
    const { exit, usage, endedAtMs } = run.kept;
    const { systemRules } = this.accessPoints.named(job.cluster.accessPoint);
    const outcome: Outcome = { ending: { kind: "exited", exit }, usage, staged: true };
    this.drop(job, run);
    this.jobs.change(job, exited(job, run, exit, endedAtMs));
    this.jobs.apply(job, concluded(job, run, outcome, { env, systemRules, maxPauseSeconds }));
  }

  private save(run: KeptRun): void {
    this.byId.set(run.id, run);
    this.context.journal.save(`kept ${run.id}`, () => ({ table: "runs", key: [run.id], body: run }));
  }

  private drop(job: Job, run: KeptRun | undefined): false {
    this.jobs.change(job, { unset: [KEPT_RUN] });
    this.jobs.save(job);
    if (run) this.forget(run);
    return false;
  }

  private forget({ id, machine }: KeptRun): void {
    this.byId.delete(id);
    this.context.journal.save(`kept ${id}`, () => ({ table: "runs", key: [id], body: undefined }));
    this.deliveries.callOff(id, "the job has moved on");
    this.machines.send(this.machines.named(machine), { kind: "release", run: id });
  }
}
