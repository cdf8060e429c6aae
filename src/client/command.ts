import type { Arguments } from "./arguments.ts";

export interface Option {
  readonly help: string;
  /** Names of the words that must follow, such as `["FILE"]`. */
  readonly values?: readonly string[];
  /** Takes every further word up to the next option, as `-af` does. */
  readonly rest?: string;
  /** Names the text that may follow a colon, as in `-af:jr`. */
  readonly modifiers?: string;
  /** The fewest letters that abbreviate the name, as HTCondor allows. By default it must be written in full. */
  readonly shortest?: number;
  /** Other names, each with the fewest letters that abbreviate it. */
  readonly aliases?: Readonly<Record<string, number>>;
  /** An HTCondor option that Kuntur knows but does not act on: using it is an error, and `help` says why. */
  readonly unsupported?: true;
}

/** A command is a table: parsing, `-help` and the command reference all come from it. */
export interface Command<Name extends string = string> {
  readonly summary: string;
  /** What may follow the options, such as `[CLUSTER[.PROC] | USER]...`. Without it, operands are refused. */
  readonly operands?: string;
  /** Further paragraphs for `-help` and the reference. */
  readonly details?: string;
  /** Where abbreviations overlap, the first option wins. */
  readonly options: Readonly<Record<Name, Option>>;
  /** Words that look like options but are operands, such as `-5` for `condor_prio`. */
  readonly operandPattern?: RegExp;
  /** Options may be written in any letter case. The table has them in lower case. */
  readonly ignoresCase?: true;
  /** Returns the exit status. A thrown `UserError` is printed, and the status is 1. */
  run(args: Arguments<Name>): number | Promise<number>;
}

export function defineCommand<const Name extends string>(command: Command<Name>): Command<Name> {
  return command;
}
