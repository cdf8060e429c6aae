import { UserError } from "../base/errors.ts";
import { nearestName } from "../base/nearest.ts";
import type { Command, Option } from "./command.ts";

export interface GivenOption<Name extends string = string> {
  readonly name: Name;
  readonly values: readonly string[];
  readonly modifiers: string;
}

/** A parsed command line. Options stay in the order given, since some, such as `-format`, depend on it. */
export class Arguments<Name extends string = string> {
  constructor(
    readonly given: readonly GivenOption<Name>[],
    /** The words that are not options, those after `--` included. */
    readonly operands: readonly string[],
    /** How many of the operands came after `--`; undefined if there was no `--`. */
    readonly literalCount?: number,
  ) {}

  has(name: Name): boolean {
    return this.given.some((option) => option.name === name);
  }

  all(name: Name): GivenOption<Name>[] {
    return this.given.filter((option) => option.name === name);
  }

  /** The first value of the option's last use. */
  value(name: Name): string | undefined {
    return this.all(name).at(-1)?.values[0];
  }

  integer(name: Name, least = Number.MIN_SAFE_INTEGER): number | undefined {
    const text = this.value(name);
    if (text === undefined) return undefined;
    const number = /^[-+]?\d+$/.test(text) ? Number(text) : Number.NaN;
    if (Number.isSafeInteger(number) && number >= least) return number;
    const bound = least > Number.MIN_SAFE_INTEGER ? ` of ${least} or more` : "";
    throw usageError(`the option ${name} takes a whole number${bound}, not "${text}"`);
  }
}

export function usageError(problem: string, cure = "add -help to see how the command is used"): UserError {
  return new UserError({ code: "usage", problem, cure });
}

/** Options may have one dash or two, and with two the value may follow `=`. */
export function parseArguments<Name extends string>(command: Command<Name>, words: readonly string[]): Arguments<Name> {
  const isOption = (word: string): boolean => /^-./.test(word) && !command.operandPattern?.test(word);
  const given: GivenOption<Name>[] = [];
  const operands: string[] = [];
  const remaining = [...words];
  let literalCount: number | undefined;
  for (let word = remaining.shift(); word !== undefined; word = remaining.shift()) {
    if (word === "--") {
      literalCount = remaining.length;
      operands.push(...remaining.splice(0));
    } else if (isOption(word)) {
      given.push(takeOption(command, word, remaining, isOption));
    } else {
      operands.push(word);
    }
  }
  if (operands.length > 0 && !command.operands) throw usageError(`unexpected argument "${operands[0]}"`);
  return new Arguments(given, operands, literalCount);
}

function takeOption<Name extends string>(
  command: Command<Name>,
  word: string,
  remaining: string[],
  isOption: (word: string) => boolean,
): GivenOption<Name> {
  const [, spelling = word, separator, suffix = ""] = /^--?([^:=]*)(?:([:=])(.*))?$/s.exec(word) ?? [];
  const [name, option] = findOption(command, spelling) ?? refuseOption(command, spelling, word);
  if (option.unsupported) {
    throw new UserError({ code: "unsupported-option", problem: `Kuntur does not support -${name}`, cure: option.help });
  }
  if (separator === ":" && !option.modifiers) throw usageError(`-${name} takes nothing after a colon`);
  const wanted = option.values ?? [];
  if (separator === "=") {
    if (wanted.length === 0 && !option.rest) throw usageError(`-${name} takes no value`);
    remaining.unshift(suffix);
  }
  if (remaining.length < wanted.length) throw usageError(`${word} must be followed by ${wanted.join(" and ")}`);
  const values = remaining.splice(0, wanted.length);
  if (option.rest) {
    const end = remaining.findIndex(isOption);
    values.push(...remaining.splice(0, end < 0 ? remaining.length : end));
  }
  return { name, values, modifiers: separator === ":" ? suffix : "" };
}

/** The option that a word without its dashes names or abbreviates. */
export function findOption<Name extends string>(command: Command<Name>, given: string): [Name, Option] | undefined {
  const spelling = command.ignoresCase ? given.toLowerCase() : given;
  const options = Object.entries(command.options) as [Name, Option][];
  const namesOf = ([name, option]: [Name, Option]): [string, number][] => [
    [name, option.shortest ?? name.length],
    ...Object.entries(option.aliases ?? {}),
  ];
  return (
    options.find((entry) => namesOf(entry).some(([name]) => name === spelling)) ??
    options.find((entry) =>
      namesOf(entry).some(([name, least]) => spelling.length >= least && name.startsWith(spelling)),
    )
  );
}

function refuseOption(command: Command, spelling: string, word: string): never {
  const nearest = nearestName(command.ignoresCase ? spelling.toLowerCase() : spelling, Object.keys(command.options));
  throw usageError(`unrecognized argument ${word}`, nearest && `did you mean -${nearest}?`);
}
