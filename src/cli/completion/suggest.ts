import { basename } from "node:path";
import type { Command, Option } from "../../client/command.ts";
import { allKnobs } from "../../languages/config/knobs/table.ts";
import { type Catalog, subcommandOf } from "../dispatch.ts";
import { dashesOf, HELP_OPTION } from "../help.ts";
import { printable } from "../listing/text.ts";
import { jobIds, machineNames } from "./pool-names.ts";
import { type Position, plainWords, positionAfter } from "./position.ts";

export interface Suggestion {
  readonly word: string;
  readonly meaning?: string;
}

interface Answer {
  /** What the shell is to offer by itself. */
  readonly kind: "files" | "folders" | "words";
  readonly suggestions: readonly Suggestion[];
}

/** `line` is the words of a command line, of which the last is being typed. The answer is as the scripts read it. */
export async function suggest(catalog: Catalog, line: readonly string[]): Promise<string> {
  const { words, lead } = plainWords(line);
  const start = words.pop() ?? "";
  const { kind, suggestions } = await answerFor(catalog, words, start);
  const fitting = new Map(suggestions.filter(({ word }) => word.startsWith(start)).map((one) => [one.word, one]));
  const lines = Array.from(
    fitting.values(),
    ({ word, meaning }) => lead + word + (meaning ? `\t${printable(meaning).replace(/\s/g, " ").slice(0, 200)}` : ""),
  );
  return `${[kind, ...lines].join("\n")}\n`;
}

async function answerFor(catalog: Catalog, [path = "", ...words]: readonly string[], start: string): Promise<Answer> {
  for (const [program, load] of Object.entries(catalog)) {
    const name = basename(path) === "kuntur" ? subcommandOf(program).split(" ") : [];
    if (name.length > 0 ? name.some((word, index) => word !== words[index]) : program !== basename(path)) continue;
    const { command } = await load();
    const position = positionAfter(command, words.slice(name.length));
    const isOption = position.takesOption && (start.startsWith("-") || position.placeholder === "");
    return isOption ? { kind: "words", suggestions: optionsOf(program, command, start) } : valuesFor(position, start);
  }
  return { kind: "words", suggestions: basename(path) === "kuntur" ? await subcommands(catalog, words, start) : [] };
}

async function subcommands(catalog: Catalog, words: readonly string[], start: string): Promise<Suggestion[]> {
  const found: Suggestion[] = [];
  for (const [program, load] of Object.entries(catalog)) {
    const name = subcommandOf(program).split(" ");
    const word = name[words.length];
    if (!word?.startsWith(start) || words.some((given, index) => given !== name[index])) continue;
    found.push({ word, meaning: name.length > words.length + 1 ? undefined : (await load()).command.summary });
  }
  return found;
}

/** Each option once: by an alias only if its name does not fit. */
function optionsOf(program: string, { options }: Command, start: string): Suggestion[] {
  const dashes = start.startsWith("--") ? "--" : /^-./.test(start) ? "-" : dashesOf(program);
  return Object.entries<Option>({ ...options, help: HELP_OPTION }).flatMap(([name, option]) => {
    const spellings = [name, ...Object.keys(option.aliases ?? {})].map((spelling) => dashes + spelling);
    const word = spellings.find((spelling) => spelling.startsWith(start));
    return word === undefined || option.unsupported ? [] : { word, meaning: option.help };
  });
}

async function valuesFor({ placeholder, values }: Position, start: string): Promise<Answer> {
  const names = new Set(placeholder.match(/[A-Z_]+/g));
  const has = (...wanted: string[]): boolean => wanted.some((name) => names.has(name));
  const choices = /^[a-z]+( \| [a-z]+)+$/.test(placeholder) ? placeholder.split(" | ").map((word) => ({ word })) : [];
  const askers = [
    ...(has("CLUSTER") ? [jobIds] : []),
    ...(has("MACHINE") || placeholder === "[HOST]..." ? [machineNames] : []),
  ];
  const lists = [choices, has("KNOB") ? knobs() : [], ...(await Promise.all(askers.map((ask) => ask(start, values))))];
  const kind = has("FILE", "LOG", "PATH", "SCENARIO") ? "files" : has("DIR", "FOLDER") ? "folders" : "words";
  return { kind, suggestions: lists.flat() };
}

function knobs(): Suggestion[] {
  return allKnobs()
    .filter(({ name, support }) => support === "acted" && !name.includes("<"))
    .map(({ name, help }) => ({ word: name, meaning: help }));
}
