import { closeSync, openSync, readSync, renameSync, writeFileSync } from "node:fs";
import { messageOf, systemCodeOf, UserError } from "../base/errors.ts";
import { systemPath } from "../languages/classad/bytes.ts";
import type { IncludeHost } from "../languages/macros/index.ts";
import { MAX_TEXT_BYTES, tooLarge } from "../languages/text.ts";
import { keepingBytes } from "./invocation.ts";

const FIRST_READ_BYTES = 16 * 1024;

/** Real files and commands for `include`, in configuration files and submit files alike. */
export const includeHost: IncludeHost = {
  read(path) {
    try {
      return readBounded(path);
    } catch (error) {
      const code = systemCodeOf(error);
      if (code === "ENOENT" || code === "ENOTDIR") return undefined;
      if (error instanceof UserError) throw error;
      const cure = code === "EISDIR" ? "name a file, not a folder" : "check its name and its permissions";
      throw new UserError({ code: "unreadable-file", problem: `cannot read ${path}: ${messageOf(error)}`, cure });
    }
  },

  run(commandLine) {
    // Few files run commands, and the module is slow to load.
    const { spawnSync } = process.getBuiltinModule("node:child_process");
    const [program = "", ...words] = wordsOf(commandLine);
    const failure = (reason: string): UserError =>
      new UserError({
        code: "command-failed",
        problem: `the command "${commandLine}" ${reason}`,
        cure: "try it by hand; it is run without a shell",
      });
    if (program === "") throw failure("is empty");
    const call = keepingBytes(program, words);
    const result = spawnSync(call.program, call.words, {
      env: call.env,
      stdio: ["ignore", "pipe", "inherit"],
      maxBuffer: MAX_TEXT_BYTES,
    });
    if (result.error) throw failure(`could not be run: ${result.error.message}`);
    if (result.status !== 0) throw failure(`ended with ${result.signal ?? `status ${result.status}`}`);
    return result.stdout;
  },

  write(path, bytes) {
    // Another command that starts meanwhile must not read half a cache.
    const draft = `${path}.${process.pid}~`;
    try {
      writeFileSync(systemPath(draft), bytes, { flag: "wx" });
      renameSync(systemPath(draft), systemPath(path));
    } catch (error) {
      const problem = `cannot write ${path}: ${messageOf(error)}`;
      throw new UserError({ code: "unwritable-file", problem, cure: "check its folder and its permissions" });
    }
  },
};

/** Stops at the limit even for a pipe or a device, whose size is not known beforehand. */
function readBounded(path: string): Uint8Array {
  const descriptor = openSync(systemPath(path), "r");
  try {
    let buffer = Buffer.allocUnsafe(FIRST_READ_BYTES);
    for (let length = 0; length <= MAX_TEXT_BYTES; ) {
      if (length === buffer.length) buffer = Buffer.concat([buffer], Math.min(length * 4, MAX_TEXT_BYTES + 1));
      const count = readSync(descriptor, buffer, length, buffer.length - length, null);
      if (count === 0) return buffer.subarray(0, length);
      length += count;
    }
    throw tooLarge(path);
  } finally {
    closeSync(descriptor);
  }
}

/** As in a job's `arguments`: single quotes group words only if the whole line stands in double quotes. */
function wordsOf(commandLine: string): string[] {
  const [, quoted] = /^"(.*)"$/s.exec(commandLine) ?? [];
  if (quoted === undefined) return commandLine.split(/\s+/);
  const words = quoted.replaceAll('""', '"').match(/(?:'(?:[^']|'')*'|[^\s'])+/g) ?? [];
  return words.map((word) => word.replace(/'((?:[^']|'')*)'/g, (_, inside: string) => inside.replaceAll("''", "'")));
}
