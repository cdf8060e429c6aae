import type { ErrorInfo } from "../../base/errors.ts";

/** What a simulation found. `--json` prints it as it is. */
export interface Report {
  readonly title: string;
  readonly seconds: number;
  readonly tickSeconds: number;
  readonly seed: number;
  /** Each value in a series stands for this long. */
  readonly stepSeconds: number;
  readonly orders: readonly { readonly atSeconds: number; readonly kind: string; readonly target: string }[];
  readonly results: readonly Result[];
}

/** The outcome under one configuration. */
export interface Result {
  readonly name: string;
  readonly pool: Figures & Capacity & Queued;
  readonly users: readonly (Figures & Queued)[];
  readonly groups: readonly Figures[];
  readonly machines: readonly (Figures & Capacity)[];
  /** The negotiators' books at the end. */
  readonly accounts: readonly Account[];
  /** How many jobs were idle in the middle of each step. */
  readonly idleJobs: readonly number[];
  readonly warnings: readonly ErrorInfo[];
}

export interface Figures {
  readonly name: string;
  readonly completed: number;
  /** The cores that running jobs held, times the time. */
  readonly coreSeconds: number;
  /** Of the pool's `coreSeconds`, from 0 to 1. */
  readonly share: number;
  /** From submission to first start. A job that never started counts with its wait until the end. Absent without jobs. */
  readonly waitSeconds?: {
    readonly mean: number;
    readonly median: number;
    readonly p95: number;
    readonly longest: number;
  };
  readonly preemptions: number;
  /** Runs cut short for any other reason. */
  readonly evictions: number;
  readonly lostCoreSeconds: number;
  /** The mean of each step. */
  readonly busyCores: readonly number[];
}

export interface Capacity {
  readonly cores: number;
  /** From 0 to 1. */
  readonly utilisation: number;
}

/** All but `submitted` are counts at the end. */
export interface Queued {
  readonly submitted: number;
  readonly running: number;
  readonly idle: number;
  readonly held: number;
}

export interface Account {
  readonly negotiator: string;
  readonly name: string;
  readonly effectivePriority: number;
  readonly factor: number;
  readonly weightInUse: number;
}
