import type { IncludeHost } from "../macros/index.ts";

/** Gives the expanded value of a knob. */
export type KnobReader = (name: string) => string | undefined;

/** Values that are detected rather than configured, by upper-case name. Each is worked out only when asked for. */
export type Facts = Readonly<Record<string, (knob: KnobReader) => string | number | undefined>>;

/** All that reading a configuration needs of the outside world. */
export interface ConfigHost extends IncludeHost {
  readonly environment: Readonly<Record<string, string | undefined>>;
  /** Facts that a configuration may override. */
  readonly facts: Facts;
  /** Facts that it may not. */
  readonly fixedFacts: Facts;
  /** The names of the files in a folder, in any order; none if there is no such folder. */
  filesIn(folder: string): string[];
  /** Where a relative `USER_CONFIG_FILE` is; undefined if the user's own file does not count. */
  userFolder(): string | undefined;
  random(): number;
}
