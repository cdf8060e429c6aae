import { type ErrorInfo, UserError } from "../../../base/errors.ts";
import { nearestName } from "../../../base/names.ts";
import type { Config, Definition } from "../config.ts";
import type { ListedKnob } from "../knobs/table.ts";

export interface Finding extends ErrorInfo {
  /**
   * An error stops a daemon or keeps all jobs from running. A warning is likely a mistake, but may be meant. A note is about
   * something that works, and for which there is a simpler way.
   */
  readonly severity: "error" | "warning" | "note";
}

/** One of the site's definitions, as the daemon that reads it sees it. */
export interface Setting {
  /** Without a subsystem or a local name. */
  readonly name: string;
  readonly definition: Definition;
  /** Undefined for a name of the site's own. */
  readonly knob: ListedKnob | undefined;
  readonly config: Config;
}

export function warning({ definition }: Setting, code: string, problem: string, cure: string): Finding {
  return { severity: "warning", code, problem, cure, at: definition.at };
}

export function error({ definition }: Setting, code: string, problem: string, cure: string): Finding {
  return { severity: "error", code, problem, cure, at: definition.at };
}

/** Runs a check that reads values. A bad value that it meets is its finding, unless a limit was passed. */
export function guarded(check: () => readonly Finding[]): readonly Finding[] {
  try {
    return check();
  } catch (caught) {
    if (!(caught instanceof UserError) || caught.code === "macro-limit") throw caught;
    return [{ ...caught.complaint, severity: "error" }];
  }
}

/** What `read` gives, or undefined if it meets a bad value, which the check of that value reports. */
export function ifValid<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (caught) {
    if (!(caught instanceof UserError) || caught.code === "macro-limit") throw caught;
    return undefined;
  }
}

export function lowerCaseSet(names: Iterable<string>): Set<string> {
  return new Set(Array.from(names, (name) => name.toLowerCase()));
}

const MAX_MISSPELLING = 80;

/** The real name that `name` misspells. A longer one than any real name is not compared, which would be slow. */
export function suggest(name: string, realNames: Iterable<string>): string | undefined {
  return name.length > MAX_MISSPELLING ? undefined : nearestName(name, realNames);
}
