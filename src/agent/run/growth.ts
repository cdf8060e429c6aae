import type { Peak } from "./memory-meter.ts";

const LEAP = { factor: 1.1, leastKiB: 8192 };
const CREEP = { factor: 1.01, leastKiB: 1024, everyMs: 5000 };

/** Whether policy should hear of a job's peak now: after a leap, on outgrowing its slot, and in time after any creep. */
export function isNews(reportedKiB: number, usedKiB: number, silentMs: number, slotMiB: number | undefined): boolean {
  const slotKiB = 1024 * (slotMiB ?? Number.POSITIVE_INFINITY);
  if (reportedKiB <= slotKiB && usedKiB > slotKiB) return true;
  return hasGrown(reportedKiB, usedKiB, silentMs >= CREEP.everyMs ? CREEP : LEAP);
}

/** The record gets only leaps, so that it stays short however long the job runs. */
export function isWorthRecording(recorded: Peak, peak: Peak): boolean {
  return hasGrown(recorded.usedKiB, peak.usedKiB, LEAP) || hasGrown(recorded.mappedFileKiB, peak.mappedFileKiB, LEAP);
}

function hasGrown(fromKiB: number, toKiB: number, { factor, leastKiB }: typeof LEAP): boolean {
  return toKiB >= Math.max(factor * fromKiB, fromKiB + leastKiB);
}
