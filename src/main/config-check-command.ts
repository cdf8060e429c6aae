import { existsSync } from "node:fs";
import { dirname, isAbsolute, resolve } from "node:path";
import { accessSettingsOf } from "../access/settings.ts";
import { isOwnGpuMonitor } from "../agent/linux/discovery.ts";
import { hookKnobsIn } from "../agent/run/hooks.ts";
import { keepLimitsOf } from "../agent/run/kept-sandboxes.ts";
import { settingsOf } from "../agent/run/settings.ts";
import { describeError, describePosition, type ErrorInfo, UserError } from "../base/errors.ts";
import { printResult } from "../cli/json.ts";
import { defineCommand } from "../client/command.ts";
import { offersOf } from "../core/slots/advertise.ts";
import { type CronFamily, cronJobOf } from "../core/slots/cron-job.ts";
import { ifValid } from "../languages/config/check/finding.ts";
import {
  checkConfig,
  type Finding,
  type IgnoredKnob,
  type Report,
  type Trial,
} from "../languages/config/check/index.ts";
import type { Config, ConfigHost } from "../languages/config/index.ts";
import { extendedCommandsIn } from "../languages/submit/steps/extended.ts";
import { managerSettingsOf } from "../manager/settings.ts";
import { classAdEnvironment, configHost, findRootFile } from "../os/config.ts";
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
    const hasDoubts =
      report.findings.some(({ severity }) => severity === "warning") || report.ignored.some(({ matters }) => matters);
    return hasErrors || (args.has("strict") && hasDoubts) ? 1 : 0;
  },
});

async function check(operands: readonly string[]): Promise<FullReport> {
  const root = operands[0] ?? findRootFile(process.env);
  const isThisMachine = operands.length === 0;
  const files = !isThisMachine || root === undefined ? operands : [root];
  const host = isThisMachine ? configHost(process.env, root) : impersonalHost(root);
  const loaded: Config[] = [];
  const report = checkConfig(host, files, (config) => {
    loaded.push(config);
    return trialsOf(config, isThisMachine);
  });
  const [config] = loaded;
  if (!config) return { files, ...report };
  // Named files may be meant for another machine, which may be the first manager.
  const unfit = isThisMachine ? await checkStore(config) : [];
  const findings = [
    ...report.findings,
    ...unfit.filter(({ problem }) => !report.findings.some((known) => known.problem === problem)),
  ];
  const found = ifValid(() => findLeftovers(config));
  if (!found || (found.waiting.size + found.unreadable.length === 0 && !found.hasRunAgain))
    return { files, ...report, findings, leftovers: found && describeLeftovers(found) };
  findings.push({ code: "htcondor-queue", severity: "warning", problem: describeLeftovers(found) });
  return { files, ...report, findings };
}

async function checkStore(config: Config): Promise<Finding[]> {
  try {
    await requireFirstManager(config);
    return [];
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return [{ ...error.complaint, severity: "error" }];
  }
}

/** What the daemons read when they start. Whatever depends on the machine is an error only where the daemon is to run. */
function trialsOf(whole: Config, isThisMachine: boolean): Trial[] {
  const listed =
    ifValid(() => whole.forSubsystem("MASTER").list("DAEMON_LIST"))?.map((name) => name.toUpperCase()) ?? [];
  const runsHere = (daemon: string): boolean => isThisMachine && listed.includes(daemon);
  const of = (daemon: string, read: (config: Config) => unknown, judge?: Trial["judge"]): Trial => ({
    read: (config) => read(config.forSubsystem(daemon)),
    judge,
  });
  const here = (daemon: string, read: (config: Config) => unknown, judge?: Trial["judge"]): Trial[] =>
    runsHere(daemon) ? [of(daemon, read, judge)] : [];
  const notRun = (fault: ErrorInfo): Finding => ({
    ...fault,
    severity: "warning",
    problem: `${fault.problem}, so the cron job is not run`,
  });
  const tooSmall = (fault: ErrorInfo): Finding => ({
    ...fault,
    severity: "warning",
    problem: `on this machine, ${fault.problem}`,
  });
  const slots = (config: Config): unknown => offersOf(config, AMPLE_DISK_KIB);
  const cronJobs = (daemon: "STARTD" | "SCHEDD"): Trial[] => {
    const [view, family] = [whole.forSubsystem(daemon), `${daemon}_CRON` as const];
    const names = ifValid(() =>
      view.list(`${family}_JOBLIST`).filter((name) => !isOwnGpuMonitor(view.string(`${family}_${name}_EXECUTABLE`))),
    );
    return (names ?? []).map((name) =>
      of(daemon, (config) => checkCronJob(config, family, name, runsHere(daemon)), notRun),
    );
  };
  return [
    of("COLLECTOR", managerSettingsOf),
    of("COLLECTOR", databaseServerOf),
    of("SCHEDD", accessSettingsOf),
    of("SCHEDD", extendedCommandsIn),
    of("STARTD", settingsOf),
    of("STARTD", keepLimitsOf),
    ...(isThisMachine ? here("STARTD", slots) : [of("STARTD", slots, tooSmall)]),
    ...here("COLLECTOR", (config) => classAdEnvironment(config, ["COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD"])),
    ...["SCHEDD", "STARTD"].flatMap((daemon) => here(daemon, (config) => classAdEnvironment(config, [daemon]))),
    ...hookKnobsIn(whole.forSubsystem("STARTD")).flatMap((knob) =>
      here(
        "STARTD",
        (config) => checkHook(config, knob),
        (fault) => ({ ...fault, severity: "warning" }),
      ),
    ),
    ...(["EVENT_LOG", "PER_JOB_HISTORY_DIR", "JOB_EPOCH_HISTORY", "JOB_EPOCH_HISTORY_DIR"] as const).flatMap((knob) =>
      here(
        "SCHEDD",
        (config) => checkFolder(config, knob),
        (fault) => ({ ...fault, severity: "warning" }),
      ),
    ),
    ...cronJobs("STARTD"),
    ...cronJobs("SCHEDD"),
  ];
}

function checkCronJob(config: Config, family: CronFamily, name: string, runsHere: boolean): void {
  const { executable } = cronJobOf(config, name, family).program;
  if (!runsHere || !isAbsolute(executable) || existsSync(executable)) return;
  const at = config.originOf(`${family}_${name}_EXECUTABLE`);
  throw new UserError({ code: "bad-cron-job", problem: `${executable} does not exist`, cure: "install it", at });
}

function checkHook(config: Config, knob: string): void {
  const program = config.get(knob);
  if (program === undefined || (isAbsolute(program) && existsSync(program))) return;
  const effect = /PREPARE_JOB/i.test(knob) ? "no job with that hook can start here" : "the hook is not run";
  const problem = `${knob} names ${program}, which ${isAbsolute(program) ? "does not exist" : "is not a full path"}, so ${effect}`;
  const cure = isAbsolute(program) ? "install it" : "begin it with /";
  throw new UserError({ code: "no-such-hook", problem, cure, at: config.originOf(knob) });
}

function checkFolder(config: Config, knob: string): void {
  const path = config.get(knob);
  const folder = path && !knob.endsWith("_DIR") ? dirname(path) : path;
  // The daemons make these two as they start.
  if (!folder || ["LOG", "SPOOL"].some((own) => resolve(config.string(own)) === resolve(folder))) return;
  if (existsSync(`${folder}/.`)) return;
  const problem = `${knob} needs the folder ${folder}, which does not exist, so its records wait in the store`;
  throw new UserError({ code: "no-such-folder", problem, cure: "make the folder", at: config.originOf(knob) });
}

/** Named files are judged by themselves, without the caller's own file and `_CONDOR_` variables. */
function impersonalHost(root: string | undefined): ConfigHost {
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^_condor_/i.test(name)));
  const host = configHost(env, root);
  // Another file may say where the manager is.
  return { ...host, facts: { ...host.facts, CONDOR_HOST: () => "$(FULL_HOSTNAME)" }, userFolder: () => undefined };
}

function describeReport({ files, findings, ignored, isCutShort, leftovers }: FullReport): string {
  const mattering = ignored.filter(({ matters }) => matters);
  const errors = findings.filter(({ severity }) => severity === "error").length;
  const totals = [
    counted(errors, "error"),
    counted(findings.filter(({ severity }) => severity === "warning").length, "warning"),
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
