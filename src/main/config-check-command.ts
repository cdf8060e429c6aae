import { describeError, describePosition, UserError } from "../base/errors.ts";
import { printResult } from "../cli/json.ts";
import { defineCommand } from "../client/command.ts";
import { siteRulesIn } from "../core/queue/admission.ts";
import { initialClusterOf } from "../core/queue/cluster-ids.ts";
import { offersOf } from "../core/slots/advertise.ts";
import { checkConfig, type Finding, type IgnoredKnob, type Report } from "../languages/config/check/index.ts";
import type { Config, ConfigHost } from "../languages/config/index.ts";
import { configHost, findRootFile } from "../os/config.ts";
import { describeLeftovers, findLeftovers } from "../os/htcondor-spool.ts";
import { databaseServerOf, requireFirstManager } from "./store-location.ts";

/** `leftovers` describes a queue that HTCondor left, if it needs no warning. */
type FullReport = Report & { readonly files: readonly string[]; readonly leftovers?: string };

const AMPLE_DISK_KIB = 2 ** 40;

export const command = defineCommand({
  summary: "Find mistakes in configuration files, and list the knobs that Kuntur does not act on",
  operands: "[FILE...]",
  details:
    "The files are read in order as one configuration, with the files that they name. Without any, this machine's " +
    "configuration is checked. The exit status is 1 if there is an error.",
  options: {
    strict: { help: "Also exit with 1 for a warning, or for an ignored knob that matters" },
    json: { help: "Print the report as JSON" },
  },
  async run(args) {
    const report = await check(args.operands);
    printResult(args, report, describeReport(report));
    const hasErrors = report.isCutShort || report.findings.some(({ severity }) => severity === "error");
    const hasDoubts = report.findings.length > 0 || report.ignored.some(({ matters }) => matters);
    return hasErrors || (args.has("strict") && hasDoubts) ? 1 : 0;
  },
});

async function check(operands: readonly string[]): Promise<FullReport> {
  const root = operands[0] ?? findRootFile(process.env);
  const files = operands.length > 0 || root === undefined ? operands : [root];
  const host = operands.length > 0 ? impersonalHost(root) : configHost(process.env, root);
  const loaded: Config[] = [];
  const report = checkConfig(host, files, (config) => {
    loaded.push(config);
    return [...checkSiteRules(config), ...checkSlots(config)];
  });
  const [config] = loaded;
  if (!config) return { files, ...report };
  const findings = [...report.findings, ...(await checkStore(config, operands.length === 0))];
  const found = findLeftovers(config);
  if (!found || found.waiting.size + found.unreadable.length === 0)
    return { files, ...report, findings, leftovers: found && describeLeftovers(found) };
  findings.push({ code: "htcondor-queue", severity: "warning", problem: describeLeftovers(found) });
  return { files, ...report, findings };
}

/** Named files may be meant for another machine, which may be the first manager. */
async function checkStore(config: Config, isThisMachine: boolean): Promise<Finding[]> {
  try {
    initialClusterOf(config);
    databaseServerOf(config.forSubsystem("COLLECTOR"));
    if (isThisMachine) await requireFirstManager(config);
    return [];
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return [{ ...error.complaint, severity: "error" }];
  }
}

/** Named files are judged by themselves, without the caller's own file and `_CONDOR_` variables. */
function impersonalHost(root: string | undefined): ConfigHost {
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^_condor_/i.test(name)));
  return { ...configHost(env, root), userFolder: () => undefined };
}

function checkSiteRules(config: Config): Finding[] {
  try {
    siteRulesIn(config.forSubsystem("SCHEDD"));
    return [];
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return [{ ...error.complaint, severity: "error" }];
  }
}

/** Only a warning, since the files may be meant for a larger machine than this one. */
function checkSlots(config: Config): Finding[] {
  try {
    offersOf(config.forSubsystem("STARTD"), AMPLE_DISK_KIB);
    return [];
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return [{ ...error.complaint, severity: "warning", problem: `on this machine, ${error.complaint.problem}` }];
  }
}

function describeReport({ files, findings, ignored, isCutShort, leftovers }: FullReport): string {
  const mattering = ignored.filter(({ matters }) => matters);
  const errors = findings.filter(({ severity }) => severity === "error").length;
  const totals = [
    counted(errors, "error"),
    counted(findings.length - errors, "warning"),
    `${counted(ignored.length, "knob")} not acted on, of which ${mattering.length} ${mattering.length === 1 ? "matters" : "matter"}`,
  ];
  const paragraphs = [
    files.length === 0 && "No configuration file was found, so the settings of a personal pool apply.",
    findings
      .map((finding) => describeError({ ...finding, problem: `${finding.severity}: ${finding.problem}` }))
      .join("\n"),
    isCutShort && "There may be more. Mend these, and check again.",
    leftovers,
    describeIgnored("Not acted on, and it matters:", mattering),
    describeIgnored(
      "Not acted on, and harmless:",
      ignored.filter(({ matters }) => !matters),
    ),
    `${totals.join(", ")}.`,
  ];
  return `${paragraphs.filter(Boolean).join("\n\n")}\n`;
}

function describeIgnored(heading: string, knobs: readonly IgnoredKnob[]): string {
  const lines = knobs.map(({ name, note, at }) => `  ${at ? `${describePosition(at)}: ` : ""}${name}: ${note}`);
  return lines.length > 0 ? [heading, ...lines].join("\n") : "";
}

function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
