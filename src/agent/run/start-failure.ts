import { constants } from "node:os";
import { isAbsolute, join } from "node:path";
import { getSystemErrorMap } from "node:util";
import { type Ending, HoldCode } from "../../core/queue/outcome.ts";
import type { Inputs } from "../../transfer/sandbox-files.ts";
import type { StartFailure } from "../linux/shim/facts.ts";
import { oneLine } from "./early-end.ts";
import { refusalFor } from "./full-disks.ts";
import type { RunHeader } from "./run-record.ts";

const { E2BIG, EACCES, EAGAIN, EBUSY, EISDIR, ENFILE, ENOENT, ENOEXEC, ENOMEM } = constants.errno;
const SHORTAGES: readonly number[] = [EAGAIN, ENFILE, ENOMEM];

const STREAMS = {
  input: { code: HoldCode.unableToOpenInput, inSandbox: "stdin" },
  output: { code: HoldCode.unableToOpenOutput, inSandbox: "stdout" },
  error: { code: HoldCode.unableToOpenOutput, inSandbox: "stderr" },
} as const;

/** Holds the job for what its owner can mend, and refuses the run for what is wrong with the machine. */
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
