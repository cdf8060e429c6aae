import { createReadStream, existsSync, rmSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { describeError, messageOf, UserError } from "../../base/errors.ts";
import {
  type Arguments,
  defineCommand,
  print,
  printError,
  usageError,
  whenReaderHasGone,
} from "../../client/command.ts";
import { connectToQueue } from "../../client/connection.ts";
import { prepareSubmission } from "../../client/submission.ts";
import { ClassAd, encodeBytes, printValue, systemPath } from "../../languages/classad/index.ts";
import type { ReadEvent } from "../../languages/joblog/index.ts";
import { loadConfig } from "../../os/config.ts";
import { submitClusters } from "../../protocol/submit-clusters.ts";
import { followLog } from "../../transfer/follow-log.ts";
import { printable } from "../listing/text.ts";

const REMOVAL_TIMEOUT_MS = 5000;
const SIGNALS = { SIGHUP: 1, SIGINT: 2, SIGQUIT: 3, SIGTERM: 15 };
const [SCRIPT, LOG, OUTPUT, ERROR] = [fileFor("run"), fileFor("log"), fileFor("out"), fileFor("error")];

export const command = defineCommand({
  summary: "Run a line of shell as a job, and print its output when it has ended",
  operands: '"COMMAND LINE"',
  operandPattern: /^-(?![-uah]|getenv)/,
  details:
    "The shell is $SHELL, or /bin/sh. The exit status is the job's, and 128 more than the signal if one killed it. " +
    "CONDOR_REQUIREMENTS, CONDOR_ARCH and CONDOR_OPSYS in the environment narrow the choice of machine. " +
    "Ctrl-C removes the job.\n\n`kuntur run -- COMMAND` also shows the output as it comes, and passes on standard input.",
  options: {
    universe: { help: "Run it in this universe, and not in vanilla", values: ["UNIVERSE"], shortest: 1 },
    append: { help: "Add this line to the job's description; may be repeated", values: ["LINE"], shortest: 1 },
    getenv: { help: "Give the job your environment" },
  },
  async run(args) {
    if (args.operands.length === 0) throw usageError("no command line is given", 'for example: condor_run "ls -l"');
    const traces: Traces = { folders: new Set(["."]) };
    process.on("exit", () => {
      for (const folder of traces.folders)
        for (const file of [SCRIPT, LOG, OUTPUT, ERROR]) rmSync(systemPath(`${folder}/${file}`), { force: true });
    });
    const interruption = interruptionOf(traces);
    whenReaderHasGone(() => {});
    writeScript(args.operands.join(" "));
    return runScript(args, interruption, traces);
  },
});

/** What the command would leave behind. */
interface Traces {
  readonly folders: Set<string>;
  /** While its job may be in the queue. */
  cluster?: number;
}

/** A signal ends the command at once, or leaves it a short time to remove its job. A second one cuts that short. */
function interruptionOf(traces: Traces): AbortSignal {
  const interruption = new AbortController();
  const leave = (signal: number): never => {
    const { cluster } = traces;
    if (cluster !== undefined)
      printError(`WARNING: job ${cluster}.0 may still be in the queue\n  To fix: condor_rm ${cluster}\n`);
    process.exit(128 + signal);
  };
  for (const [name, number] of Object.entries(SIGNALS)) {
    process.on(name, () => {
      if (traces.cluster === undefined || interruption.signal.aborted) leave(number);
      interruption.abort(number);
      setTimeout(leave, REMOVAL_TIMEOUT_MS, number).unref();
    });
  }
  return interruption.signal;
}

function fileFor(purpose: string): string {
  return `.condor_${purpose}.${process.pid}`;
}

function writeScript(line: string): void {
  try {
    // An earlier process with this id may have been killed before it could clean up.
    for (const file of [SCRIPT, LOG]) rmSync(file, { force: true });
    writeFileSync(SCRIPT, encodeBytes(`#!${process.env.SHELL || "/bin/sh"}\n${line}\n`), { mode: 0o700, flag: "wx" });
  } catch (error) {
    const problem = `cannot write the job's script in this folder: ${messageOf(error)}`;
    throw new UserError({ code: "unwritable-file", problem, cure: "run it from a folder that you can write to" });
  }
}

async function runScript(args: Arguments, signal: AbortSignal, traces: Traces): Promise<number> {
  const config = loadConfig({ subsystem: "SUBMIT" });
  const queue = await connectToQueue(config);
  const submission = {
    from: { text: descriptionOf(args), name: "the command line" },
    appended: [...args.values("append"), `log = ${LOG}`],
  };
  const reserve = async (): Promise<number> => (await queue.call({ kind: "reserveCluster" })).cluster;
  const { clusters, warnings } = await prepareSubmission(submission, config, reserve);
  for (const warning of warnings) printError(`WARNING: ${describeError(warning)}\n`);
  const folder = ClassAd.fromRecord(clusters[0]?.template ?? {}).string("Iwd") ?? ".";
  const log = resolve(folder, LOG);
  traces.folders.add(folder);
  writeFileSync(systemPath(log), "", { flag: "a" });
  traces.cluster = clusters[0]?.id;
  for (const warning of await submitClusters(queue, clusters)) printError(`WARNING: ${warning}\n`);

  const ending = await endingIn(log, signal, true);
  if (!ending) {
    const selection = { targets: clusters.map(({ id }) => ({ cluster: id })) };
    await queue.call({ kind: "actOnJobs", action: "remove", selection, reason: "condor_run was interrupted" });
    traces.cluster = undefined;
    // The job's last event would make the log anew.
    await endingIn(log, AbortSignal.timeout(REMOVAL_TIMEOUT_MS));
    return 128 + Number(signal.reason);
  }
  traces.cluster = undefined;
  await copy(resolve(folder, OUTPUT), print);
  await copy(resolve(folder, ERROR), printError);
  const { exit, reason = "" } = ending;
  if (exit?.kind === "code") return exit.code;
  printError(exit ? `Condor job killed by signal ${exit.signal}.\n` : `The job was aborted: ${printable(reason)}\n`);
  return exit ? 128 + exit.signal : 1;
}

function descriptionOf(args: Arguments): string {
  const { CONDOR_REQUIREMENTS: own, CONDOR_ARCH: arch, CONDOR_OPSYS: system } = process.env;
  const clauses = [
    own && `(${own})`,
    arch && `Arch == ${printValue(arch)}`,
    system && `OpSys == ${printValue(system)}`,
  ];
  return [
    `universe = ${args.value("universe") ?? "vanilla"}`,
    `executable = ${SCRIPT}`,
    `output = ${OUTPUT}`,
    `error = ${ERROR}`,
    "notification = never",
    ...(args.has("getenv") ? ["getenv = true"] : []),
    ...(clauses.some(Boolean) ? [`requirements = ${clauses.filter(Boolean).join(" && ")}`] : []),
    "queue",
  ].join("\n");
}

/** Undefined if the signal comes first. */
async function endingIn(log: string, signal: AbortSignal, tellsHolds = false): Promise<ReadEvent | undefined> {
  for await (const { events } of followLog(log, { signal })) {
    for (const event of events) {
      if (event.kind === "terminated" || event.kind === "aborted") return event;
      if (event.kind === "held" && tellsHolds)
        printError(`Job ${event.cluster}.${event.proc} is held: ${printable(event.reason ?? "")}\n`);
    }
  }
  return undefined;
}

async function copy(file: string, write: (bytes: Uint8Array) => void): Promise<void> {
  if (!existsSync(systemPath(file))) return;
  for await (const bytes of createReadStream(systemPath(file))) write(bytes as Buffer);
}
