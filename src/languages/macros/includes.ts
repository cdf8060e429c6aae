import { UserError } from "../../base/errors.ts";
import { decodeUserText } from "../text.ts";
import type { Source } from "./lines.ts";
import { excerpt } from "./mistakes.ts";

/** What `include` needs of the outside world. Each function throws a `UserError` if it fails. */
export interface IncludeHost {
  /** Undefined if there is no such file. */
  read(path: string): Uint8Array | undefined;
  /** The standard output of a command line. */
  run(commandLine: string): Uint8Array;
  write(path: string, bytes: Uint8Array): void;
}

const OPTIONS = /^(ifexists?\b)?\s*(?:(command|output)\b\s*(?:into\s+(.+))?)?$/is;

/** Fetches what `include OPTIONS : TARGET` names, once both are expanded. */
export function fetchInclude(options: string, target: string, host: IncludeHost): Source | undefined {
  const found = OPTIONS.exec(options);
  if (!found || target === "") {
    throw new UserError({
      code: "syntax",
      problem: found ? "include names no file" : `include does not know "${excerpt(options)}"`,
      cure: "write include [ifexist] [command [into CACHE]] : FILE-OR-COMMAND",
    });
  }
  const [, optional, command, cache] = found;
  if (command || target.endsWith("|")) {
    try {
      return outputOf(target.replace(/\|$/, "").trim(), cache, host);
    } catch (error) {
      if (optional && error instanceof UserError) return undefined;
      throw error;
    }
  }
  const bytes = host.read(target);
  if (bytes) return { file: target, text: decodeUserText(bytes, target) };
  if (optional) return undefined;
  throw new UserError({
    code: "missing-include",
    problem: `the included file ${target} does not exist`,
    cure: "correct its name, or write include ifexist if it may be absent",
  });
}

function outputOf(commandLine: string, cache: string | undefined, host: IncludeHost): Source {
  const cached = cache === undefined ? undefined : host.read(cache);
  const bytes = cached ?? host.run(commandLine);
  if (cache !== undefined && !cached) host.write(cache, bytes);
  const file = cache ?? `${commandLine} |`;
  return { file, text: decodeUserText(bytes, file) };
}
