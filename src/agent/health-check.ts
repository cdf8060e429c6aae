import type { Config } from "../languages/config/index.ts";
import type { Leaving } from "../protocol/role-messages.ts";
import type { Health } from "./linux/health.ts";

/** A run's record takes a few KiB. */
const MIN_SPOOL_MIB = 1;

export interface HealthLimits {
  readonly minMemoryMiB: number;
  readonly maxStallPercent: number;
  readonly minDiskKiB: number;
  readonly freezeMs: number;
}

export function healthLimitsOf(config: Config): HealthLimits {
  return {
    minMemoryMiB: config.integer("KUNTUR_MIN_AVAILABLE_MEMORY"),
    maxStallPercent: config.number("KUNTUR_MAX_MEMORY_STALL"),
    minDiskKiB: 1024 * config.integer("KUNTUR_MIN_FREE_DISK"),
    freezeMs: 1000 * config.number("KUNTUR_FREEZE_SECONDS"),
  };
}

/** Watches the machine's health from one tick to the next. */
export class HealthCheck {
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
  if (availableMemoryMiB < limits.minMemoryMiB) {
    return `it is short of memory, with under ${limits.minMemoryMiB} MiB available (KUNTUR_MIN_AVAILABLE_MEMORY)`;
  }
  if (memoryStallPercent <= limits.maxStallPercent) return undefined;
  return `it is under memory pressure, and stalls for over ${limits.maxStallPercent}% of the time (KUNTUR_MAX_MEMORY_STALL)`;
}

function diskTroubleOf({ freeDiskKiB, freeSpoolKiB }: Health, { minDiskKiB }: HealthLimits): string | undefined {
  if (freeDiskKiB < minDiskKiB) {
    return `it is short of scratch disk, with under ${minDiskKiB / 1024} MiB free in EXECUTE (KUNTUR_MIN_FREE_DISK)`;
  }
  if (freeSpoolKiB >= 1024 * MIN_SPOOL_MIB) return undefined;
  return `it cannot record runs, with under ${MIN_SPOOL_MIB} MiB free in SPOOL`;
}

/** In seconds. 0 is no limit. */
export interface IdleTimeouts {
  readonly idle: number;
  readonly unlinked: number;
}

export function idleTimeoutsOf(config: Config): IdleTimeouts {
  return { idle: config.integer("STARTD_NOCLAIM_SHUTDOWN"), unlinked: config.integer("KUNTUR_NO_MANAGER_SHUTDOWN") };
}

/** Tells when a borrowed machine is better given back. */
export class IdleShutdown {
  private busyAtMs: number;
  private linkedAtMs: number;

  constructor(
    public timeouts: IdleTimeouts,
    nowMs: number,
  ) {
    this.busyAtMs = nowMs;
    this.linkedAtMs = nowMs;
  }

  noteWork(nowMs: number): void {
    this.busyAtMs = nowMs;
  }

  tick({ isLinked, hasJobs }: { isLinked: boolean; hasJobs: boolean }, nowMs: number): Leaving | undefined {
    const { idle, unlinked } = this.timeouts;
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
