import type { UnmetClause } from "../core/matching/clauses.ts";
import type { Order } from "../core/orders/order.ts";
import type { JobId } from "../languages/joblog/events.ts";

/** The ways in which machines fall away for a job, in the order in which they are tried. */
export const STAGES = ["requirements", "resources", "orders", "quota", "limits", "priority", "preemption"] as const;
export type Stage = (typeof STAGES)[number];

/** Machines that will not take a job for one and the same reason. */
export interface FallAway {
  readonly stage: Stage;
  readonly machines: number;
  /** The first of them, which the details are from. */
  readonly example: string;
  readonly reason: string;
  readonly clauses?: readonly UnmetClause[];
  /** Those that stand in the way. */
  readonly knobs?: readonly string[];
  /** What to do about it, where waiting will not help. */
  readonly advice?: string;
}

export interface JobExplanation {
  readonly job: JobId;
  readonly state: "waiting" | "running" | "held" | "removed" | "completed";
  /** One sentence that the job's owner can act on. */
  readonly summary: string;
  readonly details: readonly string[];
  /** Some slot would take the waiting job now. */
  readonly canRun: boolean;
  /** When the pause of a job that keeps failing at once ends, in ISO 8601. */
  readonly retryAt?: string;
  readonly machines: number;
  readonly fallAway: readonly FallAway[];
  /** For a job that some machine is too small for: the slot with the most memory. */
  readonly largest?: {
    readonly machine: string;
    readonly cpus: number;
    readonly memoryMiB: number;
    readonly diskKiB: number;
    readonly gpus: number;
  };
  /** For a job that no machine would take: a command line after which one would. */
  readonly command?: string;
  /** For a job that waits for its turn: a rough guess, from how long past jobs ran. */
  readonly startsInSeconds?: number;
}

/** Jobs of a sweep that failed in the same way. */
export interface FailureGroup {
  readonly kind: "exit" | "signal" | "hold" | "removal";
  /** The exit status, the signal or the `HoldReasonCode`. */
  readonly code?: number;
  /** In the words of the example. */
  readonly cause: string;
  readonly jobs: number;
  /** The id of the first of them. */
  readonly example: string;
  /** The end of the example's standard error, if the caller may read that. */
  readonly errorLines: readonly string[];
}

/** The largest request of the jobs that have ended, what those that succeeded used, and a request that suits them better. */
export interface ResourceUse {
  readonly requested?: number;
  readonly median?: number;
  readonly most?: number;
  readonly better?: number;
}

/** One cluster, in the queue and the history together. Each job counts once, as it is now. */
export interface SweepSummary {
  readonly cluster: number;
  readonly owner: string;
  readonly summary: string;
  /** The sum of the next six. */
  readonly jobs: number;
  readonly succeeded: number;
  readonly failed: number;
  readonly running: number;
  readonly waiting: number;
  /** Held on request. */
  readonly paused: number;
  /** Pruned from the history, or removed before they were materialized. */
  readonly unknown: number;
  /** How many `kuntur retry` has run again, and how many of those have succeeded. */
  readonly retried: number;
  readonly mended: number;
  /** The ten commonest causes. */
  readonly failures: readonly FailureGroup[];
  readonly memoryMiB: ResourceUse;
  readonly cpus: ResourceUse;
  /** The request is the job's time limit. */
  readonly seconds: ResourceUse;
  readonly firstWaiting?: string;
  /** Runs the failed jobs again, with more of what they ran out of. */
  readonly command?: string;
}

export interface MachineExplanation {
  readonly machine: string;
  readonly summary: string;
  readonly details: readonly string[];
  readonly takesJobs: boolean;
  /** In force, or still to come. */
  readonly orders: readonly Order[];
  readonly running: readonly JobId[];
  /** The `START` in force, for each different one. */
  readonly start: readonly string[];
}
