import { type Ending, type Hold, HoldCode, MEMORY_EXCEEDED } from "../../core/queue/outcome.ts";
import type { RunHeader } from "./run-record.ts";

const CURE =
  "To fix: raise request_memory and submit again, or raise RequestMemory with condor_qedit and use condor_release";

export function overLimitHold(header: RunHeader, peakKiB: number): Hold {
  return holdOf(header, overLimit(header), mebibytes(peakKiB));
}

/** In a cgroup a job never gets past its limit, so its peak says little about what it needs. */
export function refusedMemoryHold(header: RunHeader): Hold {
  return holdOf(header, overLimit(header), `${header.memory.limitMiB} MiB when it was refused more`);
}

/** The kernel picked the job to kill when there was no memory left on the machine, or in the agent's own cgroup. */
export function victimEnding(header: RunHeader, peakKiB: number): Ending {
  const problem = "The kernel killed the job because the machine was out of memory";
  if (!header.memory.holdsVictims) return { kind: "lost", reason: problem };
  return { kind: "failed", hold: holdOf(header, problem, mebibytes(peakKiB)) };
}

function overLimit({ memory }: RunHeader): string {
  return `Job has gone over its memory limit of ${memory.limitMiB} MiB`;
}

function holdOf({ slotName, memory }: RunHeader, problem: string, peak: string): Hold {
  const request = memory.requestMiB === undefined ? "made no request" : `requested ${memory.requestMiB} MiB`;
  const reason = `Error from ${slotName}: ${problem}. It ${request}, and its peak was ${peak}. ${CURE}`;
  return { code: HoldCode.jobOutOfResources, subcode: MEMORY_EXCEEDED, reason };
}

function mebibytes(kibibytes: number): string {
  return `${Math.ceil(kibibytes / 1024)} MiB`;
}
