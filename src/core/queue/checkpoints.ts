import { secondsOf } from "../../base/clock.ts";
import { type ClassAd, Real } from "../../languages/classad/index.ts";
import type { Exit } from "../../languages/joblog/events.ts";
import { type Checkpoints, type Job, type Run, type StoredRun, startOf } from "./job.ts";
import { plus, type Step } from "./transitions.ts";

/** When a job's files are kept for its next run. */
export interface CheckpointRule {
  /** The job ends this way to have them kept and to be started again. */
  readonly exit?: { readonly kind: Exit["kind"]; readonly number: number };
  readonly onEviction: boolean;
}

/** An agent's report of a run's checkpoints. It may come twice. */
export type CheckpointNews = Omit<Checkpoints, "savedAtMs"> & { readonly atMs: number };

export function checkpointRuleOf(job: ClassAd): CheckpointRule | undefined {
  const onEviction = job.string("WhenToTransferOutput")?.toUpperCase() === "ON_EXIT_OR_EVICT";
  if (job.boolean("WantFTOnCheckpoint") !== true) return onEviction ? { onEviction } : undefined;
  const isBySignal = job.boolean("SuccessCheckpointExitBySignal") === true;
  const number = job.number(isBySignal ? "SuccessCheckpointExitSignal" : "SuccessCheckpointExitCode");
  return { onEviction, exit: number === undefined ? undefined : { kind: isBySignal ? "signal" : "code", number } };
}

export function isCheckpointExit(rule: CheckpointRule | undefined, exit: Exit): boolean {
  return rule?.exit?.kind === exit.kind && rule.exit.number === (exit.kind === "code" ? exit.code : exit.signal);
}

/** The time up to a checkpoint is not lost, whatever becomes of the run. */
export function checkpointed(job: Readonly<Job>, run: Run, { atMs, count }: CheckpointNews): Step {
  const set = {
    ...committed(job, run, atMs),
    NumCkpts: plus(job, "NumCkpts", count - (run.checkpoints?.count ?? 0)),
    JobLastCheckpointTime: secondsOf(atMs),
  };
  return { set };
}

/** Credits the time since the run's start or its last checkpoint. */
export function committed(job: Readonly<Job>, run: StoredRun, untilMs: number): NonNullable<Step["set"]> {
  const seconds = Math.max(0, secondsOf(untilMs) - secondsOf(run.checkpoints?.savedAtMs ?? run.matchedAtMs));
  return {
    CommittedTime: plus(job, "CommittedTime", seconds),
    CommittedSlotTime: new Real(plus(job, "CommittedSlotTime", seconds * run.charge.weight)),
  };
}

/** From when `allowed_execute_duration` counts, unless the job is not executing. */
export function executingSinceMs(run: Run): number | undefined {
  return run.checkpoints?.isSaving ? undefined : (run.checkpoints?.savedAtMs ?? startOf(run));
}
