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
