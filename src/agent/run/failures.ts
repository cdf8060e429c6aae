// What a failure means for a run, and how the job's owner is told. No I/O.
import { constants } from "node:os";
import { isAbsolute, join } from "node:path";
import { getSystemErrorMap } from "node:util";
import { messageOf, UserError } from "../../base/errors.ts";
import { type Ending, type Hold, HoldCode, MEMORY_EXCEEDED } from "../../core/queue/outcome.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Inputs } from "../../transfer/sandbox-files.ts";
import type { StartFailure } from "../linux/shim/records.ts";
import type { RunHeader } from "./run-record.ts";

const { E2BIG, EACCES, EAGAIN, EBUSY, EISDIR, ENFILE, ENOENT, ENOEXEC, ENOMEM } = constants.errno;
const SHORTAGES: readonly number[] = [EAGAIN, ENFILE, ENOMEM];

const STREAMS = {
  input: { code: HoldCode.unableToOpenInput, inSandbox: "stdin" },
  output: { code: HoldCode.unableToOpenOutput, inSandbox: "stdout" },
  error: { code: HoldCode.unableToOpenOutput, inSandbox: "stderr" },
} as const;

/** Holds the job for what its owner can fix, and refuses the run for what is wrong with the machine. */
export function endingOfFailure(failure: StartFailure, header: RunHeader, inputs: Inputs | undefined): Ending {
  const { step, errno } = failure;
  const { names } = header;
  const cause = `${describeErrno(errno)} (errno ${errno})`;
  const refusal = refusalFor(`Cannot start the job, at the step "${step}": ${cause}`, errno);
  const hold = (code: number, problem: string): Ending => ({
    kind: "failed",
    hold: { code, subcode: errno, reason: `Error from ${header.slotName}: ${problem}` },
  });
  const shown = (name: string): string => (inputs || isAbsolute(name) ? name : join(names.folder, name));
  const words = oneLine(failure.head?.trim() ?? "");
  const { container } = names;

  // The number is the runtime's exit code.
  if (step === "container" && container) {
    const code = container.runtime === "apptainer" ? HoldCode.singularityFailed : HoldCode.invalidDockerImage;
    const why = words || `it ended with status ${errno} and said nothing`;
    return hold(code, `${container.runtime} could not start a container of ${container.image}: ${why}`);
  }
  if (step === "wrapper") {
    return { kind: "refused", reason: `The machine's USER_JOB_WRAPPER failed: ${errno ? cause : words}` };
  }
  if (step === "restore") {
    const problem =
      "The file of standard output or error was deleted or replaced while the job ran, and cannot be put back";
    return hold(HoldCode.unableToOpenOutput, `${problem}: ${cause}`);
  }
  if (SHORTAGES.includes(errno)) return refusal;
  switch (step) {
    case "folder":
      if (inputs) return refusal;
      return hold(HoldCode.iwdError, `Cannot access initial working directory ${names.folder}: ${cause}`);
    case "remote-folder":
      return hold(
        HoldCode.iwdError,
        `Cannot access the initial working directory that remote_initialdir names${container ? " inside the container" : ""}: ${cause}`,
      );
    case "input":
    case "output":
    case "error": {
      const { code, inSandbox } = STREAMS[step];
      if (inputs?.[inSandbox] !== undefined && errno !== EISDIR) return refusal;
      return hold(code, `Failed to open '${shown(names[step])}' as standard ${step}: ${cause}`);
    }
    case "output-is-input":
    case "error-is-input": {
      const stream = step === "output-is-input" ? "output" : "error";
      const problem = `'${shown(names[stream])}' is the job's input or executable, and standard ${stream} would empty it`;
      return hold(HoldCode.unableToOpenOutput, `${problem}. To fix: give ${stream} a file of its own`);
    }
    case "own-folder": {
      const problem = errno === EBUSY ? "it is the job's own folder" : cause;
      const cure = "name only folders that the machine has, and that the job does not work in";
      return hold(
        HoldCode.failedToCreateProcess,
        `A folder of mount_under_scratch cannot be mounted: ${problem}. To fix: ${cure}`,
      );
    }
    case "inside":
      return hold(HoldCode.iwdError, `The job's folder cannot be used inside its container: ${cause}`);
    case "execute": {
      const inImage = `${names.executable ? `'${names.executable}'` : "the entry point"} in the image ${container?.image}`;
      const problem = `Failed to execute ${container ? inImage : `'${shown(names.executable)}'`}: ${cause}`;
      const explanation = explainExecFailure(failure, container ? "the image" : "this machine");
      return hold(HoldCode.failedToCreateProcess, explanation ? `${problem}. ${explanation}` : problem);
    }
    default:
      return refusal;
  }
}

/** The kernel blames the executable when it is the interpreter that is wrong. */
function explainExecFailure({ errno, head }: StartFailure, place: string): string | undefined {
  if (errno === E2BIG) return "Its arguments and environment are too long. To fix: pass the data in a file";
  if (head === undefined) return undefined;
  const interpreter = /^#![ \t]*([^ \t\n]+)/.exec(head)?.[1];
  if (interpreter?.endsWith("\r")) {
    return "The script has Windows (CRLF) line endings. To fix: convert it, for example with dos2unix";
  }
  if (errno === ENOENT && interpreter) {
    return `Its first line names the interpreter ${interpreter}, which ${place} lacks. To fix: correct that line`;
  }
  if (errno === ENOENT) return "The file exists, but the loader that it was linked for does not";
  if (errno === EACCES) return "To fix: make it executable with chmod +x";
  if (errno !== ENOEXEC) return undefined;
  if (head.startsWith("\ufeff")) return "The script begins with a byte order mark. To fix: save it without one";
  if (head.includes("\0")) return "It was built for another kind of machine";
  return "To fix: begin the script with a line such as #!/bin/sh";
}

function describeErrno(errno: number): string {
  const text = errno === ENOEXEC ? "exec format error" : (getSystemErrorMap().get(-errno)?.[1] ?? "system error");
  return text.charAt(0).toUpperCase() + text.slice(1);
}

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

const NO_ROOM: readonly number[] = [constants.errno.ENOSPC, constants.errno.EDQUOT];
/** A job that fills disks outside its scratch folder must not go round the pool for ever. */
const MAX_EXCUSED_STARTS = 5;
/** The subcode that HTCondor's own disk policy gives. */
const DISK_EXCEEDED = 104;

/**
 * A full disk is a state that passes, and that the agent watches. So its refusals count as made by choice: held against
 * the machine, they would have it quarantined for long after there is room again.
 */
export function refusalFor(reason: string, errno: number | undefined): Extract<Ending, { kind: "refused" }> {
  return errno !== undefined && NO_ROOM.includes(errno)
    ? { kind: "refused", reason, byChoice: true }
    : { kind: "refused", reason };
}

export function errnoOf(error: unknown): number | undefined {
  return error instanceof Error && "errno" in error ? Math.abs(Number(error.errno)) : undefined;
}

export function lacksRoomAtAccessPoint({ code, subcode }: Hold): boolean {
  return code === HoldCode.transferOutputError && NO_ROOM.includes(subcode);
}

/** How much of the scratch disk a job may use and still not be blamed when it is full. */
export function blamelessKiBOf(job: ClassAd, slot: ClassAd): number | undefined {
  return (job.number("NumJobStarts") ?? 0) < MAX_EXCUSED_STARTS ? slot.number("Disk") : undefined;
}

/** What a job's own exit counts for after the disk was full. Undefined if it stands: a failure that is the job's own. */
export function endingAfterFullDisk(header: RunHeader, usedKiB: number, claimsSuccess: boolean): Ending | undefined {
  const { blamelessKiB, slotName } = header;
  if (usedKiB <= (blamelessKiB ?? -1)) {
    const how = claimsSuccess ? "job's files may be cut short, since" : "job failed after";
    return { kind: "stopped", reason: `The ${how} the machine's scratch disk had filled up` };
  }
  if (!claimsSuccess) return undefined;
  const reason =
    `Error from ${slotName}: The scratch disk was full while the job ran, so its files may be cut short and were not ` +
    `returned. It used ${Math.ceil(usedKiB / 1024)} MiB. To fix: raise RequestDisk with condor_qedit and use condor_release`;
  return { kind: "failed", hold: { code: HoldCode.jobOutOfResources, subcode: DISK_EXCEEDED, reason } };
}

/** Thrown by a step of a run to end it there. */
export class EarlyEnd extends Error {
  constructor(readonly ending: Exclude<Ending, { kind: "exited" }>) {
    super(ending.kind === "failed" ? ending.hold.reason : ending.reason);
  }
}

export function holdFor(code: number, subcode: number, reason: string): EarlyEnd {
  return new EarlyEnd({ kind: "failed", hold: { code, subcode, reason } });
}

/** Reads part of a job's ad, and holds the job if its owner has made a mistake there. */
export function holdingMistakes<Result>(code: number, read: () => Result): Result {
  try {
    return read();
  } catch (error) {
    throw error instanceof UserError ? holdFor(code, 0, oneLine(error)) : error;
  }
}

export function oneLine(error: unknown): string {
  return messageOf(error).replace(/\s*\n\s*/g, " ");
}
