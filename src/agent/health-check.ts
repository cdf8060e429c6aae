import type { Config } from "../languages/config/index.ts";
import type { Leaving } from "../protocol/role-messages.ts";
import type { Health } from "./linux/health.ts";

/** A run's record takes a few KiB. */
const LEAST_SPOOL_MIB = 1;

export interface HealthLimits {
  readonly leastMemoryMiB: number;
  readonly mostStallPercent: number;
  readonly leastDiskKiB: number;
  readonly freezeMs: number;
}

export function healthLimitsOf(config: Config): HealthLimits {
  return {
    leastMemoryMiB: config.integer("KUNTUR_MIN_AVAILABLE_MEMORY"),
    mostStallPercent: config.number("KUNTUR_MAX_MEMORY_STALL"),
    leastDiskKiB: 1024 * config.integer("KUNTUR_MIN_FREE_DISK"),
    freezeMs: 1000 * config.number("KUNTUR_FREEZE_SECONDS"),
  };
}

/** Watches the machine's health from one tick to the next. */
export class SelfDefence {
  /** Why nothing may start, while that is so. */
  complaint: string | undefined;
  private memoryTrouble: string | undefined;
  private lastTickMs: number | undefined;

  constructor(public limits: HealthLimits) {}

  /** Returns the evidence if the machine has just come back from a freeze that a lack of memory explains. */
  tick(health: Health, nowMs: number, tickMs: number): string | undefined {
    const frozenMs = nowMs - (this.lastTickMs ?? nowMs) - tickMs;
    const troubleNow = memoryTroubleOf(health, this.limits);
    const trouble = troubleNow ?? this.memoryTrouble;
    this.lastTickMs = nowMs;
    this.memoryTrouble = troubleNow;
    this.complaint = troubleNow ?? diskTroubleOf(health, this.limits);
    return trouble && frozenMs >= this.limits.freezeMs
      ? `it froze for ${Math.round(frozenMs / 1000)} s while ${trouble}`
      : undefined;
  }
}

// These name the limit and not the reading, so that a complaint stays the same for as long as its cause does.

function memoryTroubleOf({ availableMemoryMiB, memoryStallPercent }: Health, limits: HealthLimits): string | undefined {
  if (availableMemoryMiB < limits.leastMemoryMiB) {
    return `it is short of memory, with under ${limits.leastMemoryMiB} MiB available (KUNTUR_MIN_AVAILABLE_MEMORY)`;
  }
  if (memoryStallPercent <= limits.mostStallPercent) return undefined;
  return `it is under memory pressure, and stalls for over ${limits.mostStallPercent}% of the time (KUNTUR_MAX_MEMORY_STALL)`;
}

function diskTroubleOf({ freeDiskKiB, freeSpoolKiB }: Health, { leastDiskKiB }: HealthLimits): string | undefined {
  if (freeDiskKiB < leastDiskKiB) {
    return `it is short of scratch disk, with under ${leastDiskKiB / 1024} MiB free in EXECUTE (KUNTUR_MIN_FREE_DISK)`;
  }
  if (freeSpoolKiB >= 1024 * LEAST_SPOOL_MIB) return undefined;
  return `it cannot record runs, with under ${LEAST_SPOOL_MIB} MiB free in SPOOL`;
}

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
