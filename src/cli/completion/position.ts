import { findOption } from "../../client/arguments.ts";
import type { Command } from "../../client/command.ts";

/** What a command's table expects of the word at the cursor. */
export interface Position {
  /** Such as `FILE` or `[CLUSTER[.PROC] | USER]...`. Empty if nothing may stand here. */
  readonly placeholder: string;
  readonly takesOption: boolean;
  /** The first value of each option so far. */
  readonly values: ReadonlyMap<string, string>;
}

/** Unlike the parser, this takes any line: unknown options are passed over, and the last may lack its values. */
export function positionAfter(command: Command, words: readonly string[]): Position {
  const values = new Map<string, string>();
  let pending: { name: string; placeholders: string[]; rest?: string } = { name: "", placeholders: [] };
  let operands = 0;
  for (const word of words) {
    if (pending.placeholders.shift() !== undefined) {
      if (!values.has(pending.name)) values.set(pending.name, word);
    } else if (word === "--") {
      return { placeholder: "FILE", takesOption: false, values };
    } else if (/^-./.test(word) && !command.operandPattern?.test(word)) {
      const [name = "", option] = findOption(command, word.replace(/^--?|:.*/gs, "")) ?? [];
      pending = { name, placeholders: [...(option?.values ?? [])], rest: option?.rest };
    } else if (pending.rest === undefined) operands++;
  }
  const [value] = pending.placeholders;
  return { placeholder: value ?? pending.rest ?? operandAt(command, operands), takesOption: !value, values };
}

/** In `LOG [CLUSTER]` the first operand differs from the others. */
function operandAt({ operands = "" }: Command, index: number): string {
  const [, first = operands, others = operands] = /^([A-Z]\S*) (\[.*)$/.exec(operands) ?? [];
  if (index === 0) return first;
  return others !== operands || operands.includes("...") ? others : "";
}

/** Bash splits words at `=` and `:`, and the other shells do not. After this, `--name=value` is two words in all. */
export function plainWords(words: readonly string[]): { words: string[]; lead: string } {
  const joined: string[] = [];
  let lead = "";
  for (const [index, word] of words.entries()) {
    const [, option, value = ""] = /^(--?[\w-]+)=(.*)$/s.exec(word) ?? [];
    const [before, last] = [words[index - 1], joined.at(-1) ?? ""];
    lead = option ? `${option}=` : "";
    if (option) joined.push(option, value);
    else if (word === "=" && before?.startsWith("-")) joined.push("");
    else if (joined.length > 1 && [word, before].some((part) => part === "=" || part === ":"))
      joined.splice(-1, 1, last + word);
    else joined.push(word);
  }
  return { words: joined, lead };
}
