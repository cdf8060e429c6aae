import { type CheckpointNews, checkpointed } from "../../core/queue/checkpoints.ts";
import { plausibleTimeIn, tenancyOf } from "../../core/queue/job.ts";
import type { Usage } from "../../core/queue/outcome.ts";
import { executing, pausedOrResumed, sampled } from "../../core/queue/run-steps.ts";
import { entering } from "../../core/slots/tenancy.ts";
import type { FromAgent } from "../../protocol/agent-messages.ts";
import type { Context } from "../context.ts";
import type { Machines } from "../machines/machines.ts";
import type { Jobs } from "./jobs.ts";
import type { Attempt } from "./runs.ts";

type ActivityReport = Extract<FromAgent, { kind: "activity" }>;

/** Takes in what an agent reports of a run between its start and its end. */
export class RunProgress {
  constructor(
    private readonly context: Context,
    private readonly jobs: Jobs,
    private readonly machines: Machines,
  ) {}

  started({ job, run }: Attempt, atMs: number): void {
    if (run.executingSinceMs !== undefined || run.publishing) return;
    const machine = this.machines.named(run.machine);
    machine.faultsInARow = 0;
    run.executingSinceMs = plausibleTimeIn(run, atMs, this.context.clock.nowMs());
    this.jobs.saveRun(run);
    this.jobs.change(job, executing(job, run, run.executingSinceMs, machine.slots[0]?.ad.string("MyAddress")));
    this.jobs.save(job);
  }

  changedActivity({ job, run }: Attempt, { activity, atMs, processes }: ActivityReport): void {
    const before = { ...tenancyOf(run), activity: run.activity?.activity ?? "Busy" };
    if (run.publishing || activity === before.activity) return;
    const { sinceMs, suspendedMs } = entering(before, activity, plausibleTimeIn(run, atMs, this.context.clock.nowMs()));
    run.activity = { activity, sinceMs, suspendedMs };
    this.jobs.saveRun(run);
    const step = pausedOrResumed(job, activity === "Suspended", sinceMs, processes);
    // A job that is woken only to be evicted has nothing to tell of that.
    this.jobs.apply(job, activity === "Vacating" || activity === "Killing" ? { ...step, log: [] } : step);
  }

  heardOfCheckpoint({ job, run }: Attempt, { count, isSaving, problem, ...news }: CheckpointNews): void {
    if (run.publishing) return;
    const atMs = plausibleTimeIn(run, news.atMs, this.context.clock.nowMs());
    const isNew = count > (run.checkpoints?.count ?? 0);
    const step = isNew && checkpointed(job, run, { count, isSaving, atMs });
    run.checkpoints = { count, isSaving, problem, savedAtMs: isNew ? atMs : run.checkpoints?.savedAtMs };
    this.jobs.saveRun(run);
    if (step) this.jobs.apply(job, step);
  }

  /** Samples reach the store only with the job's next real change. */
  sample({ job, run }: Attempt, usage: Usage, delay: string | undefined): void {
    run.delay = delay;
    if (!run.publishing && !run.stopping) this.jobs.change(job, sampled(job, usage, this.context.env.nowSeconds()));
  }
}
