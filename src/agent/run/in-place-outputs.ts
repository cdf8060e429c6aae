// A job on a shared file system transfers nothing, so nothing would notice that an output which it lists is missing, or
// is still the file of an earlier job.

import { constants } from "node:os";
import { resolve } from "node:path";
import { type Hold, HoldCode } from "../../core/queue/outcome.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import { fileNamesIn, inputListsOf } from "../../languages/submit/paths.ts";
import type { ExpectedOutputs, Scratch } from "./run-record.ts";
import { filesOf } from "./scratch.ts";

/** Undefined, at once, unless the job would have had these outputs transferred on another machine. */
export function expectOutputs(job: ClassAd, scratch: Scratch): Promise<ExpectedOutputs> | undefined {
  if (!job.string("TransferOutput") || job.string("ShouldTransferFiles")?.toUpperCase() !== "IF_NEEDED")
    return undefined;
  const pathsIn = (attribute: string): string[] =>
    fileNamesIn(job, attribute).map((name) => resolve(job.string("Iwd") ?? "/", name));
  const paths = pathsIn("TransferOutput");
  const inputs = inputListsOf(job).flatMap(pathsIn);
  const resumes =
    Boolean(job.number("NumJobStarts")) && job.number("LastHoldReasonCode") !== HoldCode.transferOutputError;
  // An input may return as it came, and a job that starts again may build on what it wrote before.
  const mayStay = (path: string): boolean => resumes || inputs.some((input) => `${path}/`.startsWith(`${input}/`));
  return filesOf(scratch)
    .stampsOf(paths)
    .then((stamps) => paths.map((path, index) => ({ path, stamp: (!mayStay(path) && stamps[index]) || undefined })));
}

export async function checkOutputs(expected: ExpectedOutputs, scratch: Scratch): Promise<Hold | undefined> {
  const stamps = await filesOf(scratch).stampsOf(expected.map(({ path }) => path));
  const index = expected.findIndex(({ stamp }, index) => stamps[index] === false || stamps[index] === stamp);
  if (index < 0) return undefined;
  const fault = stamps[index] === false ? "does not exist" : "is unchanged from before the job";
  return {
    code: HoldCode.transferOutputError,
    subcode: constants.errno.ENOENT,
    reason:
      `The job reported success, but its output ${expected[index]?.path} ${fault}. ` +
      "To fix: make the job write it, or take it out of transfer_output_files",
  };
}
