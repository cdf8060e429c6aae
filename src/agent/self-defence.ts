import type { Config } from "../languages/config/index.ts";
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
