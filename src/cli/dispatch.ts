/**
 * Finds the command that a command line names, parses its options and runs it. A command is a table (`client/command.ts`)
 * listed in `main/catalog.ts`. Its help, its manual page, its completion and docs/commands.md all come from that table.
 */
import { UserError } from "../base/errors.ts";
import { nearestName } from "../base/names.ts";
import { CONDOR_PLATFORM_BANNER, CONDOR_VERSION_BANNER, KUNTUR_VERSION } from "../base/version.ts";
import { type Command, type Option, parseArguments, print, printError, usageError } from "../client/command.ts";
import { commandWords } from "../os/system.ts";

/** Commands by the name that runs them, such as `condor_q` or `kuntur up`. Each loads only when it is used. */
export type Catalog = Readonly<Record<string, () => Promise<{ command: Command }>>>;

/** What every launcher calls, with the name of the command that it stands for. */
export type Main = (program: string) => Promise<void>;

export function mainOf(catalog: Catalog): Main {
  return async (program) => {
    process.exitCode = await dispatch(catalog, program, commandWords());
  };
}

/** Runs `program`, which is `kuntur` or one of HTCondor's names, and returns the exit status. */
export async function dispatch(catalog: Catalog, program: string, words: readonly string[]): Promise<number> {
  try {
    if (program === "kuntur") return await runSubcommand(catalog, words);
    return await runCommand(catalog, program, words);
  } catch (error) {
    return failed(error, 1);
  }
}

function failed(error: unknown, status: number): number {
  if (!(error instanceof UserError)) throw error;
  printError(`ERROR: ${error.message}\n`);
  return status;
}

/** `condor_q` is `kuntur q`, and `condor_config_val` is `kuntur config_val`. `kuntur run` is not `condor_run`. */
export function subcommandOf(program: string): string {
  return program.replace(/^(kuntur |condor_(?!run$))/, "");
}

/** The names that a shell runs, given those of a catalog. */
export function programsOf(names: readonly string[]): string[] {
  return ["kuntur", ...names.filter((name) => !name.startsWith("kuntur "))];
}

/** The name of a command's manual page: `condor_q`, or `kuntur-token-create`. */
export function pageOf(program: string): string {
  return program.replaceAll(" ", "-");
}

async function runSubcommand(catalog: Catalog, words: readonly string[]): Promise<number> {
  const [first = "help", ...rest] = words;
  if (first === "--version") print(`${KUNTUR_VERSION}\n`);
  else if (isHelp(first)) print(await helpOn(catalog, rest));
  else return runCommand(catalog, ...findSubcommand(catalog, words));
  return 0;
}

function isHelp(word: string): boolean {
  return /^(help|--?h(elp|el|e)?)$/.test(word);
}

/** The command that the first one or two words name, and the words that are left for it. */
function findSubcommand(catalog: Catalog, words: readonly string[]): [program: string, rest: string[]] {
  const programs = new Map(Object.keys(catalog).map((program) => [subcommandOf(program), program]));
  for (const length of [2, 1]) {
    const program = programs.get(words.slice(0, length).join(" "));
    if (program) return [program, words.slice(length)];
  }
  const [first = ""] = words;
  const names = [...programs.keys()];
  const group = names.find((name) => name.includes(" ") && nearestName(first, name.split(" ", 1)));
  const given = group ? words.slice(0, 2).join(" ") : first;
  const nearest = nearestName(subcommandOf(given), names) ?? group;
  const cure = nearest ? `did you mean kuntur ${nearest}?` : "kuntur help lists the commands";
  throw usageError(`kuntur has no command "${given}"`, cure);
}

/** `words` name one command in any of its spellings, a group such as `token`, or nothing. */
async function helpOn(catalog: Catalog, words: readonly string[]): Promise<string> {
  const name = subcommandOf(words.filter((word) => !isHelp(word)).join(" "));
  const listed = Object.entries(catalog).filter(([program]) => !name || subcommandOf(program).startsWith(`${name} `));
  if (listed.length === 0) {
    const [program] = findSubcommand(catalog, name.split(" "));
    return helpText(program, await loadCommand(catalog, program));
  }
  const rows: [string, string][] = [];
  for (const [program, load] of listed) rows.push([subcommandOf(program), (await load()).command.summary]);
  return `Usage: kuntur COMMAND [ARGUMENT]...\n\n${twoColumns(rows)}\n\nkuntur help COMMAND shows how to use one command.\n`;
}

async function loadCommand(catalog: Catalog, program: string): Promise<Command> {
  const load = catalog[program];
  if (!load) throw usageError(`Kuntur has no command ${program}`, "run kuntur link again to refresh the launchers");
  return (await load()).command;
}

async function runCommand(catalog: Catalog, program: string, words: readonly string[]): Promise<number> {
  const command = await loadCommand(catalog, program);
  const options = { ...command.options, help: HELP_OPTION };
  try {
    const args = parseArguments<string>({ ...command, options }, words);
    if (args.has("help")) print(helpText(program, command));
    else if (args.has("version")) print(`${CONDOR_VERSION_BANNER}\n${CONDOR_PLATFORM_BANNER}\n`);
    else return await command.run(args);
    return 0;
  } catch (error) {
    return failed(error, command.errorStatus ?? 1);
  }
}

export const HELP_OPTION: Option = { help: "Show how the command is used", shortest: 1 };

/** HTCondor's commands are documented with one dash and Kuntur's own with two. Both accept either. */
export function dashesOf(program: string): string {
  return program.startsWith("kuntur") ? "--" : "-";
}

export function optionSynopsis(program: string, name: string, option: Option): string {
  const dashes = dashesOf(program);
  const modifiers = option.modifiers ? `[:${option.modifiers}]` : "";
  const names = [name, ...Object.keys(option.aliases ?? {})].map((spelling) => dashes + spelling).join(", ");
  return [names + modifiers, ...(option.values ?? []), ...(option.rest ? [`${option.rest}...`] : [])].join(" ");
}

export function usageLine(program: string, command: Command): string {
  const options = Object.keys(command.options).length > 0 ? "[OPTION]..." : undefined;
  return [program, options, command.operands].filter(Boolean).join(" ");
}

function helpText(program: string, command: Command): string {
  const rows = Object.entries(command.options)
    .filter(([, option]) => !option.unsupported)
    .map(([name, option]): [string, string] => [optionSynopsis(program, name, option), option.help]);
  const paragraphs = [
    `Usage: ${usageLine(program, command)}`,
    `${command.summary}.`,
    command.details,
    twoColumns(rows),
  ];
  return `${paragraphs.filter(Boolean).join("\n\n")}\n`;
}

function twoColumns(rows: readonly (readonly [string, string])[]): string {
  const width = Math.min(34, Math.max(0, ...rows.map(([left]) => left.length)));
  return rows.map(([left, right]) => `  ${left.padEnd(width)}  ${right}`).join("\n");
}
