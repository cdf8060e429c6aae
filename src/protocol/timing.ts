/** How often the roles look at what only time can change. A simulation of weeks stretches these. */
export interface Timing {
  /** For policy expressions, leases and the machine's health. */
  readonly tickMs: number;
  readonly pingMs: number;
  readonly readingsMs: number;
  /** A link that has been silent for this long is closed. Its runs go on until their leases end. */
  readonly silenceMs: number;
  /**
   * How long a job's start may wait to be reported together with something else, which saves the manager a commit.
   * Without it, no report waits.
   */
  readonly gatherMs?: number;
}

export const REAL_TIMING: Timing = { tickMs: 1000, pingMs: 4000, readingsMs: 5000, silenceMs: 30_000, gatherMs: 20 };

/** How often an agent or a supervisor reports its own health. A pool has thousands of them. */
export const HEALTH_MS = 60_000;
