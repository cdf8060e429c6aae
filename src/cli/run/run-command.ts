// `kuntur run -- COMMAND`: once, for each item of a sweep, or on a terminal.
import { setTimeout as sleep } from "node:timers/promises";
import { isatty } from "node:tty";
import { UserError } from "../../base/errors.ts";
import { type Arguments, print, printError, usageError } from "../../client/command.ts";
import { prepareSubmission, type Submission } from "../../client/submission.ts";
import type { Config } from "../../languages/config/index.ts";
import { printable } from "../listing/text.ts";
import { BareCommand, surveyMachines } from "./bare-command.ts";
import { itemsOf } from "./items.ts";
import { appendedLines } from "./options.ts";
import { Output, type Show } from "./output.ts";
import { type Counts, Progress } from "./progress.ts";
import { mendingAdvice, printFailures, printNotes, printTally } from "./reports.ts";
import { ENDING_SIGNALS, INTERRUPTED, INTERRUPTED_STATUS, Interruption, USER_SIGNALS } from "./signals.ts";
import type { Input } from "./standard-input.ts";
import { Destination, fetchOutputs, remove, type Submitted, selectionOf } from "./submit.ts";
import { type Failure, failuresOf, watchJobs } from "./watch.ts";

const REMOVAL_TIMEOUT_MS = 3000;
const NOTICE_AFTER_MS = 3000;
const OWN_INPUT = /^\s*(input|stdin)\s*=/i;
const OWN_IMAGE = /^\s*(container|docker)_image\s*=\s*\S/i;

interface Run {
  readonly destination: Destination;
  readonly submitted: Submitted;
  readonly bare: BareCommand;
  readonly interruption: Interruption;
}

export async function runCommand(args: Arguments): Promise<number> {
  if (args.has("json")) throw usageError("--json is for a submit file or a DAG: a command's output is its own");
  const isInteractive = args.has("pty");
  if (isInteractive && (args.has("each") || args.has("range")))
    throw usageError("--pty is for one command, not a sweep");
  if (!isInteractive && args.operands.length === 0) throw usageError("no command is named", "put it after --");
  const appended = appendedLines(args);
  const destination = new Destination(args);
  const { session } = destination;
  const items = itemsOf(args, session.config.integer("MAX_JOBS_PER_SUBMISSION"));
  const interruption = new Interruption();
  const { signal } = interruption;
  const isDistant = (await destination.queue()).about.isDistant === true;
  const hasImage = appended.some((line) => OWN_IMAGE.test(line));
  const { isOneMachine } = destination;
  const machines = await surveyMachines(await session.pool(), session.config, isOneMachine);
  const poolFolder = isOneMachine ? session.config.string("LOCAL_DIR") : undefined;
  const bare = new BareCommand(
    { words: args.operands, items, isInteractive, isDistant, hasImage, poolFolder },
    machines,
  );
  try {
    const text = bare.description(Number(args.value("cpus")) || 1);
    const submission = { from: { text, name: "the command line" }, appended };
    const runsHere = async (): Promise<boolean> =>
      !isDistant && !hasImage && machines.onlyHere !== undefined && (await runsInPlace(submission, session.config));
    const takesInput = !items && !isInteractive && !appended.some((line) => OWN_INPUT.test(line));
    const input: Input = takesInput ? await bare.input.prepare(runsHere, signal) : { kind: "none" };
    if (signal.aborted) return INTERRUPTED_STATUS;
    const submitted = await destination.submit(submission, { adapt: (cluster) => bare.adapt(cluster, input) });
    if (!submitted) return 0;
    const run = { destination, submitted, bare, interruption };
    return await (isInteractive ? attend(run) : follow(run, items)).catch(async (error: unknown) => {
      // The jobs cannot go on without this process's files. Output that could not be fetched stays.
      await remove(submitted, "kuntur run failed", "JobStatus != 4").catch(() => {});
      throw error;
    });
  } finally {
    bare.cleanUp();
  }
}

/** Shows the jobs' output until they have ended, and returns the exit status. */
async function follow(run: Run, items: readonly string[] | undefined): Promise<number> {
  const { destination, submitted, bare, interruption } = run;
  const { signal } = interruption;
  interruption.passTo(destination, submitted);
  const progress = items && new Progress();
  const show: Show = (bytes, descriptor) => {
    progress?.makeWayFor(bytes, descriptor);
    (descriptor === 1 ? print : printError)(bytes);
  };
  const output = new Output(submitted, bare.folder, show, signal);
  const noteWait = waitNotice(submitted);
  const update = async (counts: Counts): Promise<void> => {
    bare.input.serve();
    await output.showMore(counts);
    if (progress) progress.show(counts);
    else noteWait(counts);
  };
  const counts = await watchJobs({ ...submitted, destination, signal, update });
  if (signal.aborted) await removeAndWait(submitted);
  await output.showRest(counts.held > 0);
  progress?.show(counts, true);
  if (signal.aborted || (items && interruption.hasBegun)) return INTERRUPTED_STATUS;
  const failures = await conclude(submitted);
  if (items) {
    printFailures(failures, ({ proc }) => ` (${printable(items[proc] ?? "")})`);
    if (failures[0] && !submitted.isSpooled) {
      bare.keepStreamsOf(failures.map(({ proc }) => proc));
      printError(`${mendingAdvice(failures[0].cluster)}Their output stays in ${printable(bare.folder)}.\n`);
    }
    return printTally(failures, counts);
  }
  // Whoever has sent the signal need not be told what it did.
  if (!interruption.hasBegun) printFailures(failures);
  return failures[0] ? failures[0].exitStatus || (interruption.hasBegun ? INTERRUPTED_STATUS : 1) : 0;
}

/** Runs the command on a terminal in a job that only holds the slot, and returns the exit status. */
async function attend({ destination, submitted, bare, interruption }: Run): Promise<number> {
  const { signal } = interruption;
  const { attachToJob, statusOf } = await import("../session/attach.ts");
  const started = new AbortController();
  const noteWait = waitNotice(submitted);
  const update = (counts: Counts): void => (counts.running > 0 ? started.abort() : noteWait(counts));
  await watchJobs({ ...submitted, destination, signal: AbortSignal.any([signal, started.signal]), update });
  let status: number | undefined;
  let loss: UserError | undefined;
  try {
    const job = { cluster: submitted.clusters[0]?.id ?? 0, proc: 0 };
    const passedSignals = [...ENDING_SIGNALS, ...USER_SIGNALS];
    const attached = (): void => interruption.standAside();
    const attachment = {
      command: bare.sessionWords(),
      terminal: true,
      waits: () => {},
      passedSignals,
      attached,
      signal,
    };
    if (started.signal.aborted) status = statusOf(await attachToJob(submitted.queue, job, attachment));
  } catch (error) {
    if (error instanceof UserError) loss = error;
    else if (!signal.aborted) throw error;
  }
  if (signal.aborted) return removeAndWait(submitted).then(() => INTERRUPTED_STATUS);
  if (loss?.code === "session-failed") throw loss;
  // The job's own fate, such as its time limit, says more than the end of the session.
  if (started.signal.aborted)
    await watchJobs({ ...submitted, destination, signal, update: () => fetchOutputs(submitted) });
  const stopped = (await conclude(submitted)).filter(({ exitStatus }) => exitStatus === undefined);
  printFailures(stopped);
  if (loss && stopped.length === 0) throw loss;
  return stopped.length > 0 ? 1 : (status ?? 1);
}

/** Jobs that are held or cannot start are removed, since they cannot go on without this process. */
async function conclude(submitted: Submitted): Promise<Failure[]> {
  const failures = await failuresOf(submitted.queue, selectionOf(submitted.clusters));
  await printNotes(submitted);
  // Once the jobs are removed, nobody can ask why they waited. They all ask for the same.
  const idle = failures.find(({ isIdle }) => isIdle);
  const why = idle && (await submitted.queue.call({ kind: "whyJob", cluster: idle.cluster, proc: idle.proc }));
  const told = failures.map((failure) => ({
    ...failure,
    cause:
      failure.isIdle && why
        ? `cannot start: ${printable(withoutAdvice(why.summary))}`
        : failure.cause.replace(/^is held/, "was stopped"),
  }));
  // `kuntur why` groups removed jobs by this reason.
  const [cause, ...others] = new Set(told.flatMap((failure) => (failure.isQueued ? failure.cause : [])));
  if (cause !== undefined)
    await remove(submitted, `kuntur run gave up${others.length > 0 ? "" : ` on a job that ${cause}`}`);
  return told;
}

/** The advice is for a job that is still in the queue. */
function withoutAdvice(summary: string): string {
  return summary.replace(/^Job \S+/, "it").replace(/; [^;]*condor_qedit.*/, "");
}

/** Says once, and only to a person, that the job has yet to start. */
function waitNotice({ clusters }: Submitted): (counts: Counts) => void {
  let dueMs = isatty(2) ? performance.now() + NOTICE_AFTER_MS : Number.POSITIVE_INFINITY;
  return ({ running, done, held }) => {
    const isWaiting = running + done + held === 0;
    if (isWaiting && performance.now() < dueMs) return;
    if (isWaiting) printError(`Waiting for a slot; \`kuntur why ${clusters[0]?.id}.0\` says why.\n`);
    dueMs = Number.POSITIVE_INFINITY;
  };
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
async function removeAndWait(submitted: Submitted): Promise<void> {
  const unfinished = "JobStatus != 4";
  await remove(submitted, INTERRUPTED, unfinished);
  const selection = selectionOf(submitted.clusters, unfinished);
  const query = { kind: "queryJobs" as const, selection, projection: ["ProcId"], limit: 1 };
  const endMs = performance.now() + REMOVAL_TIMEOUT_MS;
  while (performance.now() < endMs && (await submitted.queue.call(query)).rows.length > 0) await sleep(20);
}
