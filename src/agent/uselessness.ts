import type { Config } from "../languages/config/index.ts";
import type { Leaving } from "../protocol/role-messages.ts";

/** In seconds. 0 is no limit. */
export interface Patience {
  readonly idle: number;
  readonly unlinked: number;
}

export function patienceOf(config: Config): Patience {
  return { idle: config.integer("STARTD_NOCLAIM_SHUTDOWN"), unlinked: config.integer("KUNTUR_NO_MANAGER_SHUTDOWN") };
}

/** Tells when a borrowed machine is better given back. */
export class Uselessness {
  private busyAtMs: number;
  private linkedAtMs: number;

  constructor(
    public patience: Patience,
    nowMs: number,
  ) {
    this.busyAtMs = nowMs;
    this.linkedAtMs = nowMs;
  }

  noteWork(nowMs: number): void {
    this.busyAtMs = nowMs;
  }

  tick({ isLinked, hasJobs }: { isLinked: boolean; hasJobs: boolean }, nowMs: number): Leaving | undefined {
    const { idle, unlinked } = this.patience;
    if (isLinked) this.linkedAtMs = nowMs;
    // Time without a manager is not idleness, where it has a limit of its own.
    if (hasJobs || (!isLinked && unlinked > 0)) this.noteWork(nowMs);
    if (hasJobs) return undefined;
    if (unlinked > 0 && nowMs - this.linkedAtMs >= 1000 * unlinked)
      return { reason: `it has had no link to the manager for ${unlinked} s`, isFault: true };
    if (idle > 0 && nowMs - this.busyAtMs >= 1000 * idle)
      return { reason: `it has had no job for ${idle} s`, isFault: false };
    return undefined;
  }
}
