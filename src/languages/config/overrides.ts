/** Values that `condor_config_val -set` and `-rset` have given to one daemon. They beat the files and the environment. */
import { type SourcePosition, UserError } from "../../base/errors.ts";
import { decodeUserText } from "../text.ts";
import { listOf } from "./config.ts";
import type { ConfigHost } from "./host.ts";

/** `daemon` is as `overrideKeyOf` gives it. */
export type Overrides = readonly { readonly daemon: string; readonly knob: string; readonly value: string }[];

export interface Override {
  readonly name: string;
  readonly value: string;
  readonly at: SourcePosition;
}

/** Persistent values are kept as HTCondor keeps them: a file for each knob, and an index with this one line. */
export const INDEX_KNOB = "RUNTIME_CONFIG_ADMIN";

export function overrideKeyOf({ subsystem, localName }: { subsystem: string; localName?: string }): string {
  return localName ?? subsystem.toUpperCase();
}

export function indexFileOf(folder: string, daemon: string): string {
  return `${folder}/.config.${daemon}`;
}

/** The names that an index lists. Each has its value in the file `INDEX.NAME`. */
export function readIndex(host: Pick<ConfigHost, "read">, index: string): string[] {
  return listOf(readAssignment(host, index)?.value ?? "");
}

export function persistentOverrides(host: ConfigHost, index: string): Override[] {
  return readIndex(host, index).flatMap((name) => readAssignment(host, `${index}.${name}`) ?? []);
}

/** These files hold what callers have sent, so they get none of the language beyond one assignment. */
function readAssignment(host: Pick<ConfigHost, "read">, file: string): Override | undefined {
  const bytes = host.read(file);
  if (!bytes) return undefined;
  const [, name, value = ""] = /^([\w.]+)[ \t]*=(.*)$/.exec(decodeUserText(bytes, file).trim()) ?? [];
  const at = { file, line: 1 };
  if (name !== undefined) return { name, value: value.trim(), at };
  const problem = "a persistent setting must be one line of the form NAME = VALUE";
  throw new UserError({ code: "syntax", problem, cure: "move it to a configuration file, and delete this one", at });
}
