import { resolve } from "node:path";
import { messageOf, UserError } from "../../base/errors.ts";
import type { Peek, Piece } from "../../protocol/peeking.ts";
import type { Inputs } from "../../transfer/sandbox-files.ts";
import type { RunHeader } from "./run-record.ts";
import { filesOf } from "./scratch.ts";

/** `inputs` is what arrived in the sandbox, if the job has one. */
export async function peekAt(
  { scratch, names }: RunHeader,
  inputs: Inputs | undefined,
  { file, ...range }: Peek,
): Promise<Piece> {
  const streams = { output: inputs?.stdout ?? names.output, error: inputs?.stderr ?? names.error };
  const name = typeof file === "string" ? streams[file] : file.name;
  if (typeof file !== "string" && /^\/|(^|\/)\.\.(\/|$)/.test(name)) {
    const problem = `${name} is not in the job's folder`;
    throw new UserError({ code: "outside-sandbox", problem, cure: "give a relative name without .." });
  }
  try {
    return await filesOf(scratch).readPiece(resolve("/", inputs ? scratch.path : names.folder, name), range);
  } catch (error) {
    throw new UserError({ code: "unreadable-file", problem: `cannot read the job's file: ${messageOf(error)}` });
  }
}
