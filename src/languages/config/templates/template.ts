import { UserError } from "../../../base/errors.ts";

/**
 * Gives the configuration lines that `use CATEGORY : NAME(ARGUMENT, ...)` stands for. The arguments come untrimmed, so
 * that a last one which holds commas can be joined again as it was written.
 */
export type Template = (...args: string[]) => string;

/** By each name's usual spelling. */
export type Category = Readonly<Record<string, Template>>;

/** An argument, or `fallback` if it is blank or absent. */
export function word(argument: string | undefined, fallback = ""): string {
  return argument?.trim() || fallback;
}

export function required(argument: string | undefined): string {
  if (word(argument) !== "") return word(argument);
  throw new UserError({
    code: "template-argument",
    problem: "the template needs more arguments",
    cure: "give them in parentheses after its name",
  });
}

/** The remaining arguments as one. */
export function rest(args: readonly string[], fallback = ""): string {
  return word(args.join(","), fallback);
}

/** A line that adds to a list. */
export function append(knob: string, items: string): string {
  return `${knob} = $(${knob}) ${items}`;
}

/** A line for each knob. */
export function lines(knobs: Readonly<Record<string, string>>, prefix = ""): string {
  return Object.entries(knobs)
    .map(([knob, value]) => `${prefix}${knob} = ${value}`)
    .join("\n");
}
