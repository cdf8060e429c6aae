import { relative, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describeError } from "../../base/errors.ts";
import { Arguments, defineCommand, printError, usageError, whenReaderHasGone } from "../../client/command.ts";
import { type Connection, connectToPool, connectToQueue } from "../../client/connection.ts";
import { prepareSubmission, type Submission } from "../../client/submission.ts";
import { type PreparedDag, prepareDag } from "../../dagman/prepare-dag.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import type { ClusterDraft } from "../../languages/submit/index.ts";
import { loadConfig } from "../../os/config.ts";
import { isPersonalPool } from "../../os/pool-account.ts";
import { currentFolder } from "../../os/system.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import { submitClusters } from "../../protocol/submit-clusters.ts";
import { startPersonalPool } from "../background-pool.ts";
import { printResult } from "../json.ts";
import { counted } from "../orders/describe.ts";
import { BareCommand, leftBehindNotes, surveyMachines } from "../run/bare-command.ts";
import type { Input } from "../run/standard-input.ts";
import {
  type Counts,
  concludeDag,
  type DagOutcome,
  type Failure,
  failuresOf,
  growthNote,
  Progress,
  selectionOf,
  watchDag,
  watchJobs,
} from "../run/watch.ts";
import { warningsThatApply } from "../submit/reports.ts";

const MAX_FAILURES_LISTED = 20;
const REMOVAL_TIMEOUT_MS = 3000;
const INTERRUPTED_STATUS = 130;
const CLOCK_SLACK_SECONDS = 600;
const DAG_FILE = /\.dag$/i;
const OWN_INPUT = /^\s*(input|stdin)\s*=/i;
/** These come first, so that the description can overrule them. */
const DEFAULT_LINES = ["auto_retry_memory = true"];

interface Submitted {
  readonly queue: Connection<QueueRequest>;
  readonly clusters: readonly ClusterDraft[];
}

export const command = defineCommand({
  summary: "Run a submit file's jobs, a DAG or one command, and wait until they finish",
  operands: "[NAME=VALUE]... FILE | -- COMMAND [ARGUMENT]...",
  details:
    "If no pool is configured, this starts your personal one and leaves it running. It shows progress. If jobs " +
    "fail, it names them and exits with 1.\n\nA command runs in the current folder with your environment and, by default, half of the " +
    "largest machine's memory, up to 8 GiB. You get its output and exit status, and it gets your standard input unless that is a terminal.\n\n" +
    "A job that runs out of memory is run again with more. Ctrl-C removes the jobs.\n\n" +
    "A FILE that ends in .dag is a DAG. Settings and options then apply to each node. After a failure, running it again runs only the unfinished nodes.",
  options: {
    cpus: { help: "Request this many cores for each job", values: ["COUNT"] },
    memory: { help: "Request this much memory for each job, such as 2GB", values: ["SIZE"] },
    append: { help: "Add this line to the description, before each queue statement", values: ["LINE"] },
    json: { help: "When a file's jobs or a DAG have finished, print the counts and every failure as JSON" },
  },
  run(args) {
    const config = loadConfig({ subsystem: "SUBMIT" });
    const { operands, literalCount } = args;
    const file = operands.at(-1);
    if (literalCount && literalCount === operands.length) return runCommand(args, config);
    const settings = operands.slice(0, -1);
    if (file === undefined || literalCount !== undefined || settings.some((word) => !word.includes("="))) {
      throw usageError(
        "name one submit file, or a command after --",
        "for example: kuntur run sweep.sub, or kuntur run -- ls -l",
      );
    }
    if (DAG_FILE.test(file)) return runDag(args, config, file, settings);
    return runFile(args, config, { from: { file }, prepended: settings });
  },
});

async function runFile(args: Arguments, config: Config, submission: Submission): Promise<number> {
  const submitted = await submit(config, { ...submission, appended: appendedLines(args) });
  if (!submitted) return printResult(args, outcomeAsJson([], { total: 0, done: 0, running: 0, held: 0 }, []), "");
  const progress = new Progress();
  const { counts, failures } = await follow(config, submitted, (counts) => progress.show(counts));
  progress.show(counts, true);
  if (!failures) return INTERRUPTED_STATUS;
  await printNotes(submitted);
  for (const failure of failures.slice(0, MAX_FAILURES_LISTED)) {
    const see = failure.errorFile ? `; see ${relative(currentFolder(), failure.errorFile)}` : "";
    printError(`Job ${failure.cluster}.${failure.proc} ${failure.cause}${see}\n`);
  }
  if (failures.length > MAX_FAILURES_LISTED) printError(`... and ${failures.length - MAX_FAILURES_LISTED} more.\n`);
  const queued = new Set(failures.flatMap(({ isQueued, cluster }) => (isQueued ? cluster : [])));
  if (queued.size > 0)
    printError(`Some are still in the queue; \`kuntur rm ${[...queued].join(" ")}\` removes them.\n`);
  const jobs = counted(counts.total, "job");
  printError(failures.length > 0 ? `${failures.length} of ${jobs} failed.\n` : `${jobs} succeeded.\n`);
  printResult(args, outcomeAsJson(submitted.clusters, counts, failures), "");
  return failures.length > 0 ? 1 : 0;
}

async function runDag(args: Arguments, config: Config, file: string, settings: readonly string[]): Promise<number> {
  const prepared = prepareDagToRun(file, config, [...DEFAULT_LINES, ...settings], appendedLines(args));
  const submitted = await submit(config, { from: { file: prepared.files.submit } });
  if (!submitted) return 0;
  const progress = new Progress();
  const signal = interruptionSignal();
  const outcome = await watchDag({ ...submitted, config, signal, update: (counts) => progress.show(counts) });
  progress.show(outcome.counts, true);
  if (!signal.aborted) {
    const nodes = { mine: true, constraint: `JobBatchId =?= "${submitted.clusters[0]?.id}.0"` };
    const since = `EnteredCurrentStatus < ${Number(submitted.clusters[0]?.template.QDate) - CLOCK_SLACK_SECONDS}`;
    printError(await leftBehindNotes(submitted.queue, nodes, since));
    printResult(args, dagOutcomeAsJson(submitted.clusters, outcome, prepared.files.report), "");
    return concludeDag(prepared, submitted.clusters[0]?.id, outcome);
  }
  await remove(submitted, "kuntur run was interrupted");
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

async function runCommand(args: Arguments, config: Config): Promise<number> {
  if (args.has("json")) throw usageError("--json is for a submit file or a DAG: a command's output is its own");
  const bare = new BareCommand(args.operands, isPersonalPool(config));
  const signal = interruptionSignal();
  try {
    await ensurePool(config);
    const machines = await surveyMachines(await connectToPool(config), config);
    const text = bare.description(machines.generousMemoryMiB);
    const submission = { from: { text, name: "the command line" }, appended: appendedLines(args) };
    const runsHere = async (): Promise<boolean> =>
      machines.onlyHere !== undefined && (await runsInPlace(submission, config));
    const hasOwnInput = submission.appended.some((line) => OWN_INPUT.test(line));
    const input: Input = hasOwnInput ? { kind: "none" } : await bare.input.prepare(runsHere, signal);
    if (signal.aborted) return INTERRUPTED_STATUS;
    const submitted = await submit(config, submission, (template) => bare.adapt(template, input, machines));
    if (!submitted) return 0;
    const update = (): void => {
      bare.input.serve();
      bare.showNewOutput();
    };
    const { failures } = await follow(config, submitted, update, signal).catch(async (error: unknown) => {
      // The job cannot go on without this process's files.
      await remove(submitted, "kuntur run failed").catch(() => {});
      throw error;
    });
    if (!failures) await untilGone(submitted);
    bare.showNewOutput();
    if (!failures) return INTERRUPTED_STATUS;
    await printNotes(submitted);
    const [failure] = failures;
    if (!failure) return 0;
    printError(`Job ${failure.cluster}.${failure.proc} ${failure.cause}\n`);
    if (failure.isQueued) await remove(submitted, "kuntur run gave up");
    return failure.exitStatus || 1;
  } finally {
    bare.cleanUp();
  }
}

/** A job that transfers its files cannot be given a pipe. */
async function runsInPlace(submission: Submission, config: Config): Promise<boolean> {
  const { clusters } = await prepareSubmission({ ...submission, purpose: "preview" }, config, async () => 1);
  return clusters.every(
    ({ template }) =>
      template.ShouldTransferFiles !== "YES" && !template.WantTransferPluginMethods && !template.TransferPlugins,
  );
}

/** A job that is still running would take the end of this process for the end of its input, and put its files back. */
async function untilGone({ queue, clusters }: Submitted): Promise<void> {
  const query = { kind: "queryJobs" as const, selection: selectionOf(clusters), projection: ["ProcId"] };
  const endMs = performance.now() + REMOVAL_TIMEOUT_MS;
  while (performance.now() < endMs && (await queue.call(query)).rows.length > 0) await sleep(20);
}

async function printNotes({ queue, clusters }: Submitted): Promise<void> {
  printError(await growthNote(queue, selectionOf(clusters)));
  printError(await leftBehindNotes(queue, selectionOf(clusters)));
}

function appendedLines(args: Arguments): string[] {
  return args.given
    .filter(({ name }) => name !== "json")
    .map(({ name, values: [value = ""] }) => (name === "append" ? value : `request_${name} = ${value}`));
}

async function ensurePool(config: Config): Promise<void> {
  if (isPersonalPool(config) && (await startPersonalPool(config)))
    printError("Started your personal pool; `kuntur down` stops it.\n");
}

/** The pool is started only once the description has been read. Nothing is returned if it has no jobs. */
async function submit(
  config: Config,
  submission: Submission,
  adapt = (template: AdRecord): AdRecord => template,
): Promise<Submitted | undefined> {
  let queue: Connection<QueueRequest> | undefined;
  const prepended = [...DEFAULT_LINES, ...(submission.prepended ?? [])];
  const drafts = await prepareSubmission({ ...submission, prepended }, config, async () => {
    if (!queue) await ensurePool(config);
    queue ??= await connectToQueue(config);
    return (await queue.call({ kind: "reserveCluster" })).cluster;
  });
  const clusters = drafts.clusters.map((cluster) => ({ ...cluster, template: adapt(cluster.template) }));
  for (const warning of await warningsThatApply(drafts, () => connectToPool(config)))
    printError(`WARNING: ${describeError(warning)}\n`);
  const poolWarnings = queue ? await submitClusters(queue, clusters) : ["the description queues no jobs"];
  for (const warning of poolWarnings) printError(`WARNING: ${warning}\n`);
  return queue && { queue, clusters };
}

/** No failures are reported if the user interrupts. */
async function follow(
  config: Config,
  submitted: Submitted,
  update: (counts: Counts) => void,
  signal = interruptionSignal(),
): Promise<{ counts: Counts; failures?: Failure[] }> {
  const counts = await watchJobs({ ...submitted, config, signal, update });
  if (!signal.aborted) return { counts, failures: await failuresOf(submitted.queue, selectionOf(submitted.clusters)) };
  await remove(submitted, "kuntur run was interrupted");
  return { counts };
}

function interruptionSignal(): AbortSignal {
  const interruption = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.once(signal, () => interruption.abort());
  whenReaderHasGone(() => interruption.abort());
  return interruption.signal;
}

async function remove({ queue, clusters }: Submitted, reason: string): Promise<void> {
  await queue.call({ kind: "actOnJobs", action: "remove", selection: selectionOf(clusters), reason });
}

// What `kuntur run --json` prints.

function outcomeAsJson(clusters: readonly ClusterDraft[], counts: Counts, failures: readonly Failure[]): object {
  return {
    succeeded: failures.length === 0,
    clusters: clusters.map(({ id }) => id),
    total: counts.total,
    done: counts.done,
    failures: failures.map(({ cluster, proc, ...rest }) => ({ id: `${cluster}.${proc}`, ...rest })),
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
