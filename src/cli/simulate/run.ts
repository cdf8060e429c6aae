import { accessSync, constants, existsSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { isatty } from "node:tty";
import { type Complaint, describeComplaint, messageOf, UserError } from "../../base/errors.ts";
import { type Arguments, usageError } from "../../client/arguments.ts";
import { print, printError } from "../../client/output.ts";
import { decodeUserText } from "../../languages/text.ts";
import { includeHost } from "../../os/includes.ts";
import { readScenario } from "../../simulation/scenario/read.ts";
import type { Scenario } from "../../simulation/scenario/scenario.ts";
import { simulate } from "../../simulation/scenario/simulate.ts";
import { printable } from "../listing/text.ts";
import { doubtsAbout } from "./doubts.ts";
import { reportPage } from "./page.ts";
import { reportText } from "./text.ts";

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

function warn(complaints: readonly Complaint[]): void {
  const texts = complaints.map((each) =>
    describeComplaint({ ...each, problem: `warning: ${printable(each.problem)}` }),
  );
  for (const text of new Set(texts)) printError(`${text}\n`);
}

function showProgress(fraction: number): void {
  printError(fraction < 1 ? `\rSimulating: ${Math.floor(100 * fraction)}%` : "\r\u001b[K");
}
