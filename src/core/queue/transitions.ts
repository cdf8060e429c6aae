import type { AdChanges } from "../../languages/classad/index.ts";
import type { EventBody } from "../../languages/joblog/events.ts";
import { isActive, isFinished, type Job, Status } from "./job.ts";
import { amountOf } from "./numbers.ts";
import { type Hold, HoldCode, type StopOrder } from "./outcome.ts";
import { mayBeDelayed, PAUSE_ATTRIBUTES } from "./retries.ts";

/** What an event does to a job. The caller applies it, commits it, and only then acts on it. */
export interface Step {
  readonly status?: Status;
  readonly set?: AdChanges;
  readonly unset?: readonly string[];
  readonly log?: readonly EventBody[];
  /** Ends the job's run, if it has one. */
  readonly stop?: Omit<StopOrder, "graceSeconds"> & { readonly fast?: boolean };
  /** Suspends the job's run or, without a reason, lets it go on. */
  readonly pause?: { readonly reason?: string };
}

export type Declined = "alreadyDone" | "wrongState";

const HOLD_ATTRIBUTES = ["HoldReason", "HoldReasonCode", "HoldReasonSubCode"];

export function holdJob(job: Readonly<Job>, hold: Hold): Step | Declined {
  if (job.status === Status.held) return "alreadyDone";
  return isFinished(job) ? "wrongState" : held(job, hold);
}

export function held(job: Readonly<Job>, { code, subcode, reason }: Hold): Step {
  const byUser = code === HoldCode.userRequest;
  return {
    status: Status.held,
    set: {
      HoldReason: reason,
      HoldReasonCode: code,
      HoldReasonSubCode: subcode,
      NumHolds: plus(job, "NumHolds", 1),
      NumSystemHolds: plus(job, "NumSystemHolds", byUser ? 0 : 1),
    },
    unset: ["ReleaseReason"],
    log: [{ kind: "held", reason, code, subcode }],
    stop: { reason, returnStreams: !byUser, cause: "hold" },
  };
}

/** A user's release also ends the pause of a job that keeps failing, whether it is held or idle. */
export function releaseJob(job: Readonly<Job>, reason: string): Step | Declined {
  if (job.status === Status.idle && mayBeDelayed(job.ad)) return { unset: PAUSE_ATTRIBUTES };
  if (job.status !== Status.held) return "wrongState";
  return { ...released(job, reason), unset: [...HOLD_ATTRIBUTES, ...PAUSE_ATTRIBUTES] };
}

export function released(job: Readonly<Job>, reason: string): Step {
  const lastHold = Object.entries(job.ad.toRecord(HOLD_ATTRIBUTES)).map(
    ([name, field]) => [`Last${name}`, field] as const,
  );
  return {
    status: Status.idle,
    set: { ...Object.fromEntries(lastHold), ReleaseReason: reason },
    unset: HOLD_ATTRIBUTES,
    log: [{ kind: "released", reason }],
  };
}

/** A job that a policy removes, as for taking too long, returns what it has printed. */
export function removeJob(job: Readonly<Job>, reason: string, byPolicy = false): Step | Declined {
  if (job.status === Status.removed) return "alreadyDone";
  return {
    status: Status.removed,
    set: { RemoveReason: reason },
    // A completed job that was left in the queue has had its last event.
    log: job.status === Status.completed ? [] : [{ kind: "aborted", reason }],
    stop: { reason, returnStreams: byPolicy, cause: "remove" },
  };
}

/** What a user does again and again is no loop to slow down. */
export function vacateJob(job: Readonly<Job>, reason: string, fast: boolean): Step | Declined {
  if (!isActive(job) || job.run?.publishing) return "wrongState";
  return { stop: { reason, returnStreams: false, fast }, unset: PAUSE_ATTRIBUTES };
}

/** The status follows when the agent has done it. */
export function suspendJob(job: Readonly<Job>, reason: string): Step | Declined {
  if (!isActive(job) || job.run?.publishing || job.run?.stopping) return "wrongState";
  return job.run?.pause === undefined ? { pause: { reason } } : "alreadyDone";
}

export function continueJob(job: Readonly<Job>): Step | Declined {
  if (isActive(job) && job.run?.pause !== undefined) return { pause: {} };
  return job.status === Status.running ? "alreadyDone" : "wrongState";
}

/** Lets a removed job go that its own `leave_in_queue`, or a log that cannot be written, would keep. */
export function forceRemoveJob(job: Readonly<Job>): Step | Declined {
  return job.status === Status.removed ? { set: { LeaveJobInQueue: false, RemovedByForce: true } } : "wrongState";
}

export function plus(job: Readonly<Job>, counter: string, amount: number): number {
  return amountOf(amountOf(job.ad.number(counter)) + amount);
}
