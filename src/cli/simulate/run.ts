import { accessSync, constants, existsSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { isatty } from "node:tty";
import { describeError, type ErrorInfo, messageOf, UserError } from "../../base/errors.ts";
import { type Arguments, print, printError, usageError } from "../../client/command.ts";
import { checkConfig } from "../../languages/config/check/index.ts";
import type { ConfigHost } from "../../languages/config/index.ts";
import { decodeUserText } from "../../languages/text.ts";
import { configHost, includeHost } from "../../os/config.ts";
import { readScenario } from "../../simulation/scenario/read.ts";
import type { Report } from "../../simulation/scenario/report.ts";
import type { Scenario } from "../../simulation/scenario/scenario.ts";
import { simulate } from "../../simulation/scenario/simulate.ts";
import { SiteConfig } from "../../simulation/scenario/site-config.ts";
import { type Column, Table } from "../listing/table.ts";
import { printable } from "../listing/text.ts";
import { reportPage } from "./page.ts";
import { describeRun, detailSheets, poolSheet, type Sheet } from "./sheets.ts";

export async function runScenario(file: string, args: Arguments): Promise<void> {
  const scenario = withOptions(readScenario(readText(file), file), args);
  const page = args.value("html");
  if (page !== undefined) checkWritable(page, [file, ...configFilesOf(args)]);
  warn(doubtsAbout(scenario));
  const report = await simulate(scenario, isatty(2) ? showProgress : undefined);
  warn(report.results.flatMap(({ warnings }) => warnings));
  if (page !== undefined) writing(page, () => writeFileSync(page, reportPage(report)));
  print(args.has("json") ? `${JSON.stringify(report)}\n` : reportText(report));
}

function configFilesOf(args: Arguments): string[] {
  return [...new Set(args.all("config").flatMap(({ values }) => values))];
}

function withOptions(scenario: Scenario, args: Arguments): Scenario {
  const variants = configFilesOf(args).map((file) => ({
    name: file,
    config: { text: readText(file), at: { file, line: 1 } },
  }));
  return {
    ...scenario,
    seed: args.integer("seed", 0) ?? scenario.seed,
    variants: variants.length > 0 ? variants : scenario.variants,
  };
}

function readText(file: string): string {
  const bytes = includeHost.read(file);
  if (bytes) return decodeUserText(bytes, file);
  const cure = "check its name, and the folder that you are in";
  throw new UserError({ code: "no-such-file", problem: `${file} does not exist`, cure });
}

/** Ahead of the run, which may take minutes. */
function checkWritable(page: string, inputs: readonly string[]): void {
  if (inputs.some((input) => resolve(input) === resolve(page)))
    throw usageError(`--html would overwrite ${page}`, "follow it with the page's name, as in --html report.html");
  writing(page, () => accessSync(existsSync(page) ? page : dirname(page), constants.W_OK));
}

function writing(file: string, work: () => void): void {
  try {
    work();
  } catch (error) {
    const problem = `cannot write ${file}: ${messageOf(error)}`;
    throw new UserError({ code: "unwritable-file", problem, cure: "check its folder and its permissions" });
  }
}

function warn(warnings: readonly ErrorInfo[]): void {
  const texts = warnings.map((each) => describeError({ ...each, problem: `warning: ${printable(each.problem)}` }));
  for (const text of new Set(texts)) printError(`${text}\n`);
}

function showProgress(fraction: number): void {
  printError(fraction < 1 ? `\rSimulating: ${Math.floor(100 * fraction)}%` : "\r\u001b[K");
}

const FILE = "scenario";
const MAX_KINDS_CHECKED = 20;

/** What `kuntur config check` has to say of the scenario's own lines: a misspelt knob would look like a useless one. */
export function doubtsAbout(scenario: Scenario): ErrorInfo[] {
  const kinds = scenario.machines.slice(0, MAX_KINDS_CHECKED);
  return scenario.variants
    .flatMap((variant) => kinds.flatMap((kind) => doubtsIn(new SiteConfig(scenario, variant, kind))))
    .filter(({ at }) => at?.line !== undefined);
}

function doubtsIn(site: SiteConfig): ErrorInfo[] {
  const { findings, ignored } = checkConfig(hostWith(site.text), [FILE]);
  const unheeded = ignored
    .filter(({ matters }) => matters)
    .map(({ name, note, at }) => ({ code: "ignored-knob", problem: `Kuntur does not act on ${name}: ${note}`, at }));
  return [...findings.filter(({ severity }) => severity !== "note"), ...unheeded].map((info) => site.traced(info));
}

/** A scenario may come from anyone, so its configuration reads no file and runs no command. */
function hostWith(text: string): ConfigHost {
  return {
    ...configHost({}, FILE),
    read: (path) => (path === FILE ? Buffer.from(text) : undefined),
    run: () => new Uint8Array(),
    write: () => {},
    filesIn: () => [],
    userFolder: () => undefined,
  };
}

function reportText(report: Report): string {
  const heading = `${printable(report.title)}\n${describeRun(report)}\n`;
  return [heading, ...[poolSheet(report), ...detailSheets(report)].map(sheetText)].join("\n");
}

/** The headings go in as a row, so that they are aligned as their figures are. */
function sheetText({ headings, nameColumns, rows }: Sheet): string {
  const columns = headings.map(
    (_, index): Column<readonly string[]> => ({
      heading: "",
      align: index < nameColumns ? undefined : "right",
      cell: (row) => `${index > 0 ? " " : ""}${row[index]}`,
    }),
  );
  return new Table(columns).lines([headings, ...rows]).join("");
}
