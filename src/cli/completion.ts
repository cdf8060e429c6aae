import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Arguments, type Command, findOption, type Option } from "../client/command.ts";
import { Session } from "../client/connection.ts";
import { ClassAd } from "../languages/classad/index.ts";
import { allKnobs } from "../languages/config/knobs/table.ts";
import { type Catalog, dashesOf, HELP_OPTION, subcommandOf } from "./dispatch.ts";
import { printable } from "./listing/text.ts";

interface Suggestion {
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
  if (basename(path) === "kuntur" && words[0] === "help")
    return { kind: "words", suggestions: await subcommands(catalog, words.slice(1), start) };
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

const TIMEOUT_MS = 1000;
const MAX_NAMES = 200;

type Values = ReadonlyMap<string, string>;

/** The caller's clusters or, after a dot, one cluster's jobs. It asks for one page, however long the queue is. */
function jobIds(start: string, values: Values): Promise<Suggestion[]> {
  const [isId, cluster] = /^(?:\d*|(\d{1,15})\.\d*)$/.exec(start) ?? [];
  if (isId === undefined) return Promise.resolve([]);
  return ask(values, async (session) => {
    const queue = await session.queue();
    const paging = { projection: ["ClusterId", "ProcId", "JobBatchName", "Cmd"], limit: MAX_NAMES };
    const suggest = (word: string, ad: ClassAd): Suggestion => ({
      word,
      meaning: ad.string("JobBatchName") ?? basename(ad.string("Cmd") ?? ""),
    });
    if (cluster === undefined) {
      const selection = { mine: !session.isSuperUser(queue), constraint: beginning("ClusterId", start) };
      const { rows } = await queue.call({ kind: "groupJobs", selection, ...paging });
      return rows.map(({ ad }) => ClassAd.fromRecord(ad)).map((ad) => suggest(`${ad.number("ClusterId")}`, ad));
    }
    const constraint = beginning("ProcId", start.slice(cluster.length + 1));
    const selection = { targets: [{ cluster: Number(cluster) }], constraint };
    const { rows } = await queue.call({ kind: "queryJobs", selection, ...paging });
    return rows.map((row) => ClassAd.fromRecord(row)).map((ad) => suggest(`${cluster}.${ad.number("ProcId")}`, ad));
  });
}

function machineNames(start: string, values: Values): Promise<Suggestion[]> {
  if (!/^[\w.-]*$/.test(start)) return Promise.resolve([]);
  return ask(values, async (session) => {
    const manager = await session.pool();
    const constraint = `SlotType =!= "Dynamic" && ${beginning("Machine", start) ?? true}`;
    const query = { type: "Machine", constraint, projection: ["Machine"], limit: MAX_NAMES };
    const { rows } = await manager.call({ kind: "queryAds", ...query });
    // Whoever advertises a machine chooses its name, and bash puts a word on the line unquoted.
    return rows.flatMap(({ Machine: word }) => (typeof word === "string" && /^[\w.-]+$/.test(word) ? { word } : []));
  });
}

function beginning(attribute: string, start: string): string | undefined {
  return start === "" ? undefined : `substr(string(${attribute}), 0, ${start.length}) =?= "${start}"`;
}

/** A pool that is absent, slow or unwilling has no names to offer. */
function ask(values: Values, question: (session: Session) => Promise<Suggestion[]>): Promise<Suggestion[]> {
  const given = ["pool", "name"].flatMap((name) => {
    const value = values.get(name);
    return value === undefined ? [] : { name, values: [value], modifiers: "" };
  });
  const answer = async (): Promise<Suggestion[]> => question(new Session(new Arguments(given, [])));
  return Promise.race([answer().catch(() => []), sleep(TIMEOUT_MS, [])]);
}

/** What a command's table expects of the word at the cursor. */
interface Position {
  /** Such as `FILE` or `[CLUSTER[.PROC] | USER]...`. Empty if nothing may stand here. */
  readonly placeholder: string;
  readonly takesOption: boolean;
  /** The first value of each option so far. */
  readonly values: ReadonlyMap<string, string>;
}

/** Unlike the parser, this takes any line: unknown options are passed over, and the last may lack its values. */
function positionAfter(command: Command, words: readonly string[]): Position {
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
function plainWords(words: readonly string[]): { words: string[]; lead: string } {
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

// Each script hands the words up to the cursor to `kuntur completion --suggest`, so it knows the options of whichever
// Kuntur is installed. The answer's first line is `files`, `folders` or `words`, and each further one a word, a tab and its
// meaning. No shell evaluates any of it.

const SUGGEST = "kuntur completion --suggest --";

function bash(programs: readonly string[]): string {
  return `_kuntur() {
  local kind word
  COMPREPLY=()
  {
    read -r kind
    while IFS=$'\\t' read -r word _; do COMPREPLY+=("$word"); done
  } < <(${SUGGEST} "\${COMP_WORDS[@]:0:COMP_CWORD+1}" 2>/dev/null </dev/null)
  case $kind in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
  esac
}
complete -F _kuntur ${programs.join(" ")}
`;
}

function zsh(programs: readonly string[]): string {
  return `#compdef ${programs.join(" ")}
_kuntur() {
  local -a lines described
  lines=("\${(@f)$(${SUGGEST} "\${(@Q)words[1,CURRENT-1]}" "\${(Q)PREFIX}" 2>/dev/null </dev/null)}")
  described=("\${(@)\${(@)lines[2,-1]//:/\\\\:}/$'\\t'/:}")
  (( $#described )) && _describe kuntur described && return
  compset -P '-*='
  case $lines[1] in
    files) _files ;;
    folders) _files -/ ;;
    *) return 1 ;;
  esac
}
if [[ $funcstack[1] == _kuntur ]]; then _kuntur "$@"; else compdef _kuntur ${programs.join(" ")}; fi
`;
}

function fish(programs: readonly string[]): string {
  return `function __kuntur_complete
    set -l word (commandline -ct)
    set -l lines (${SUGGEST} (commandline -opc) "$word" 2>/dev/null </dev/null)
    string join \\n -- $lines[2..]
    switch "$lines[1]"
        case files
            complete -C "__kuntur_no_such_command $word"
        case folders
            complete -C "__kuntur_no_such_command $word" | string match -e -r '/$'
    end
end
for program in ${programs.join(" ")}
    complete -c $program -e
    complete -c $program -f -a '(__kuntur_complete)'
end
`;
}

export const SCRIPTS: ReadonlyMap<string, (programs: readonly string[]) => string> = new Map(
  Object.entries({ bash, zsh, fish }),
);
