import { closeSync, existsSync, openSync, readSync } from "node:fs";
import { relative, resolve } from "node:path";
import { attempt, describeError } from "../../base/errors.ts";
import { Arguments, defineCommand, printError, usageError } from "../../client/command.ts";
import { QUEUE_OPTIONS } from "../../client/connection.ts";
import type { Submission } from "../../client/submission.ts";
import { type PreparedDag, prepareDag } from "../../dagman/prepare-dag.ts";
import { systemPath } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import type { ClusterDraft } from "../../languages/submit/index.ts";
import { currentFolder } from "../../os/system.ts";
import { printResult } from "../json.ts";
import { programNamed } from "../run/bare-command.ts";
import { appendedLines, JOB_OPTIONS } from "../run/options.ts";
import { type Counts, Progress } from "../run/progress.ts";
import { concludeDag, leftBehindNotes, mendingAdvice, printFailures, printNotes, printTally } from "../run/reports.ts";
import { runCommand } from "../run/run-command.ts";
import { INTERRUPTED, INTERRUPTED_STATUS, Interruption } from "../run/signals.ts";
import { DEFAULT_LINES, Destination, fetchOutputs, remove, selectionOf } from "../run/submit.ts";
import { type DagOutcome, type Failure, failuresOf, watchDag, watchJobs } from "../run/watch.ts";

const CLOCK_SLACK_SECONDS = 600;
const DAG_FILE = /\.dag$/i;

export const command = defineCommand({
  summary: "Run a submit file's jobs, a DAG or a command, and wait until they finish",
  operands: "[NAME=VALUE]... FILE | -- COMMAND [ARGUMENT]...",
  details:
    "If no pool is configured, this starts your personal one and leaves it running. It shows progress and the time left. If jobs " +
    "fail, it names them and exits with 1.\n\nA command runs in the current folder with your environment and, by default, half of the " +
    "largest machine's memory, up to 8 GiB. You get its output and exit status, and it gets your signals, and your standard input unless that is a terminal.\n\n" +
    "With --each or --range, the command runs once for each item, which takes the place of {} or else comes last. Each job " +
    "gets one core's share of memory, and their output comes in the order of the items.\n\n" +
    "A job that runs out of memory is run again with more. Ctrl-C ends the jobs. At a distant pool, inputs are sent and outputs are brought back.\n\n" +
    "A FILE that ends in .dag is a DAG. Settings and options then apply to each node. After a failure, running it again runs only the unfinished nodes.",
  options: {
    ...JOB_OPTIONS,
    pty: { help: "Run the command, or else your shell, on a terminal" },
    each: { help: "Run the command for each line of this file; - is standard input", values: ["LIST"] },
    range: {
      help: "Run the command for each number, as in 1-100, 0-90:10 or 1,5,7-9",
      values: ["RANGE"],
      aliases: { array: 5 },
    },
    pool: { ...QUEUE_OPTIONS.pool, shortest: 4 },
    name: { ...QUEUE_OPTIONS.name, shortest: 4 },
    json: { help: "When a file's jobs or a DAG have finished, print the counts and every failure as JSON" },
  },
  optionsEndAtOperand: namesCommand,
  run(args) {
    const { operands, literalCount } = args;
    const file = operands.at(-1);
    if (literalCount ? literalCount === operands.length : namesCommand(args)) return runCommand(args);
    if (isForCommand(args))
      throw usageError(
        "--pty, --each and --range are for a command",
        "name one after --, as in kuntur run --each files.txt -- gzip {}",
      );
    const settings = operands.slice(0, -1);
    if (file === undefined || literalCount !== undefined || settings.some((word) => !word.includes("="))) {
      throw usageError(
        "name one submit file, or a command after --",
        "for example: kuntur run sweep.sub, or kuntur run -- ls -l",
      );
    }
    if (DAG_FILE.test(file)) return runDag(args, file, settings);
    return runFile(args, { from: { file }, prepended: settings });
  },
});

function isForCommand(args: Arguments): boolean {
  return args.has("pty") || args.has("each") || args.has("range");
}

/** As for srun, `--` may be left out. Then the first operand must be no submit file, and the options after it are the command's. */
function namesCommand(args: Arguments): boolean {
  const [first = ""] = args.operands;
  if (/\.(sub|submit|dag)$/i.test(first) || first.includes("=")) return false;
  if (isForCommand(args)) return true;
  return programNamed(first) !== undefined && (!existsSync(systemPath(first)) || startsAsProgram(first));
}

/** A submit file can be executable too: on some file systems all files are, and its `#!` line can name condor_submit. */
function startsAsProgram(file: string): boolean {
  if (!file.includes("/")) return false;
  const start = Buffer.alloc(128);
  attempt(() => {
    const descriptor = openSync(systemPath(file), "r");
    readSync(descriptor, start);
    closeSync(descriptor);
  });
  return /^(.ELF|#!(?!.*(condor_submit|kuntur)))/.test(start.toString("latin1"));
}

async function runFile(args: Arguments, submission: Submission): Promise<number> {
  const destination = new Destination(args);
  const submitted = await destination.submit({ ...submission, appended: appendedLines(args) });
  if (!submitted) return printResult(args, outcomeAsJson([], { total: 0, done: 0, running: 0, held: 0 }, []), "");
  const progress = new Progress();
  const { signal } = new Interruption();
  const update = (counts: Counts): Promise<void> => fetchOutputs(submitted).then(() => progress.show(counts));
  const counts = await watchJobs({ ...submitted, destination, signal, update });
  progress.show(counts, true);
  if (signal.aborted) return remove(submitted, INTERRUPTED).then(() => INTERRUPTED_STATUS);
  const failures = await failuresOf(submitted.queue, selectionOf(submitted.clusters));
  await printNotes(submitted);
  printFailures(failures.map(withErrorFile));
  const queued = new Set(failures.flatMap(({ isQueued, cluster }) => (isQueued ? cluster : [])));
  if (queued.size > 0)
    printError(`Some are still in the queue; \`kuntur rm ${[...queued].join(" ")}\` removes them.\n`);
  const [first] = failures;
  if (first && !submitted.isSpooled && counts.total > 1) printError(mendingAdvice(first.cluster));
  const status = printTally(failures, counts);
  printResult(args, outcomeAsJson(submitted.clusters, counts, failures), "");
  return status;
}

function withErrorFile(failure: Failure): Failure {
  const { cause, errorFile } = failure;
  return errorFile ? { ...failure, cause: `${cause}; see ${relative(currentFolder(), errorFile)}` } : failure;
}

async function runDag(args: Arguments, file: string, settings: readonly string[]): Promise<number> {
  const destination = new Destination(args);
  const { config } = destination.session;
  const prepared = prepareDagToRun(file, config, [...DEFAULT_LINES, ...settings], appendedLines(args));
  // DAGMan reads its nodes' files as it goes, so they must be where the access point sees them.
  const submitted = await destination.submit({ from: { file: prepared.files.submit } }, { maySpool: false });
  if (!submitted) return 0;
  const progress = new Progress();
  const { signal } = new Interruption();
  const outcome = await watchDag({ ...submitted, destination, signal, update: (counts) => progress.show(counts) });
  progress.show(outcome.counts, true);
  if (!signal.aborted) {
    const nodes = { mine: true, constraint: `JobBatchId =?= "${submitted.clusters[0]?.id}.0"` };
    const since = `EnteredCurrentStatus < ${Number(submitted.clusters[0]?.template.QDate) - CLOCK_SLACK_SECONDS}`;
    printError(await leftBehindNotes(submitted.queue, nodes, since));
    printResult(args, dagOutcomeAsJson(submitted.clusters, outcome, prepared.files.report), "");
    return concludeDag(prepared, submitted.clusters[0]?.id, outcome);
  }
  await remove(submitted, INTERRUPTED);
  return INTERRUPTED_STATUS;
}

/** The lines go before and after every node's description. An earlier run's files are no obstacle. */
function prepareDagToRun(
  file: string,
  config: Config,
  prepended: readonly string[],
  appended: readonly string[],
): PreparedDag {
  const given = [
    { name: "update_submit", values: [], modifiers: "" },
    ...prepended.map((line) => ({ name: "node-prepend", values: [line], modifiers: "" })),
    ...appended.map((line) => ({ name: "node-append", values: [line], modifiers: "" })),
  ];
  const prepared = prepareDag({
    dagFiles: [file],
    args: new Arguments(given, []),
    config: config.forSubsystem("DAGMAN"),
  });
  for (const warning of prepared.warnings) printError(`WARNING: ${describeError(warning)}\n`);
  if (prepared.rescue > 0) printError(`Carrying on from ${prepared.files.rescue(prepared.rescue)}.\n`);
  return prepared;
}

// What `kuntur run --json` prints.

function outcomeAsJson(clusters: readonly ClusterDraft[], counts: Counts, failures: readonly Failure[]): object {
  return {
    succeeded: failures.length === 0,
    clusters: clusters.map(({ id }) => id),
    total: counts.total,
    done: counts.done,
    failures: failures.map(({ cluster, proc, cause, errorFile, isQueued, exitStatus }) => ({
      id: `${cluster}.${proc}`,
      cause,
      errorFile,
      isQueued,
      exitStatus,
    })),
  };
}

/** It counts nodes, and its `failures` are the jobs that keep it from going on. */
function dagOutcomeAsJson(
  clusters: readonly ClusterDraft[],
  { counts, ended, stuck }: DagOutcome,
  report: string,
): object {
  return {
    ...outcomeAsJson(clusters, counts, stuck),
    succeeded: ended?.number("ExitCode") === 0,
    nodeFailures: ended?.string("KunturDagFailures")?.match(/.+/g) ?? [],
    report: resolve(report),
  };
}
