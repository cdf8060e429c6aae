import { type Ending, type Hold, HoldCode } from "../../core/queue/outcome.ts";
import type { RunHeader } from "./run-record.ts";

/** The subcode that HTCondor's own memory policy gives. */
const MEMORY_EXCEEDED = 102;
const CURE =
  "To fix: raise request_memory and submit again, or raise RequestMemory with condor_qedit and use condor_release";

/** `stoppedBy` the kernel, a job never gets past its limit, so its peak says little about what it needs. */
export function overLimitHold(header: RunHeader, peakKiB: number, stoppedBy: "kernel" | "agent"): Hold {
  const peak = stoppedBy === "kernel" ? `${mebibytes(peakKiB)} when it was refused more` : mebibytes(peakKiB);
  return holdOf(header, `Job has gone over its memory limit of ${header.memory.limitMiB} MiB`, peak);
}

/** The kernel picked the job to kill when there was no memory left on the machine, or in the agent's own cgroup. */
export function victimEnding(header: RunHeader, peakKiB: number): Ending {
  const problem = "The kernel killed the job because the machine was out of memory";
  if (!header.memory.holdsVictims) return { kind: "lost", reason: problem };
  return { kind: "failed", hold: holdOf(header, problem, mebibytes(peakKiB)) };
}

function holdOf({ slotName, memory }: RunHeader, problem: string, peak: string): Hold {
  const request = memory.requestMiB === undefined ? "made no request" : `requested ${memory.requestMiB} MiB`;
  const reason = `Error from ${slotName}: ${problem}. It ${request}, and its peak was ${peak}. ${CURE}`;
  return { code: HoldCode.jobOutOfResources, subcode: MEMORY_EXCEEDED, reason };
}

function mebibytes(kibibytes: number): string {
  return `${Math.ceil(kibibytes / 1024)} MiB`;
}
