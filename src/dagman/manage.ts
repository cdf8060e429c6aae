/**
 * DAGMan. `prepare-dag.ts` writes the submit file of a DAG's own job, and this file is that job: it takes the lock, reads the
 * DAG, and lets `runner.ts` drive the state machine in `workflow/` until no node is active.
 *
 * - Each event of the workflow goes into the journal, from which `recovery.ts` rebuilds the state after a crash.
 * - A node's cluster ids are synced before its jobs are submitted, so a crash never makes a node's try run twice.
 * - While the pool is away or its disk is full, the DAG waits. A DAG that fails writes a rescue file.
 */
import { basename, dirname, resolve } from "node:path";
import { messageOf, UserError } from "../base/errors.ts";
import { usageError } from "../client/command.ts";
import type { Connection } from "../client/connection.ts";
import { Status } from "../core/queue/job.ts";
import type { Config } from "../languages/config/index.ts";
import { holderOf } from "../os/pid-file.ts";
import type { QueueRequest } from "../protocol/requests.ts";
import { type DagHost, REAL_HOST } from "./host.ts";
import { JobStateLog } from "./job-state-log.ts";
import { Journal, type JournalEntry, recordsSuccess } from "./journal.ts";
import { type DagRequest, type LoadedDag, loadDag, refuseWarnings } from "./load.ts";
import { namesStart } from "./options.ts";
import { type DagRun, HANDOVER, OwnJob } from "./own-job.ts";
import { refuseIfRunning } from "./prepare-dag.ts";
import { replay } from "./recovery.ts";
import { failureLines, Report } from "./report.ts";
import { rescueText, SavePoints, writeMetrics } from "./results.ts";
import { RetryPauses } from "./retry-pauses.ts";
import { RunFiles, writing } from "./run-files.ts";
import { Inbox, Runner } from "./runner.ts";
import { NodeJobs } from "./workflow/node-jobs.ts";
import { Workflow } from "./workflow/workflow.ts";

/** The job's exit policy keeps it in the queue. */
const RESTART_STATUS = 3;
const POOL_RETRY_MS = 1000;
const PASSING_TROUBLES = ["no-pool", "store-full"];

/** One run of `condor_dagman`, from its lock to its exit status. */
export async function manageDag(
  { dagFiles, args }: Omit<DagRequest, "config">,
  readConfig: () => Config,
  host = REAL_HOST,
): Promise<number> {
  if (dagFiles[0] === undefined)
    throw usageError("name a DAG file with -Dag", "or let condor_submit_dag start condor_dagman");
  const files = new RunFiles(resolve(dagFiles[0]), dagFiles.length > 1, args.value("outfile_dir"), host);
  const startMs = host.clock.nowMs();
  const report = new Report(host);
  const inbox = new Inbox();
  let runner: Runner | undefined;
  let ownJob: OwnJob | undefined;
  /** Nodes may be in the queue. */
  let isUnderWay = false;
  let hasAskedPool = false;
  const remove = (): void => inbox.post(() => runner?.remove());

  const manage = async (preparations: readonly Promise<unknown>[]): Promise<number> => {
    const request: DagRequest = { dagFiles, args, config: readConfig() };
    const queue = await patientQueue(request.config, report, host);
    ownJob = host.process.env.CONDOR_ID ? await OwnJob.find(queue, host.process.env.CONDOR_ID) : undefined;
    hasAskedPool = true;
    const hasBegun = ownJob?.ad.has("DAG_AdUpdateTime") === true;
    isUnderWay = hasBegun;
    await Promise.all(preparations);
    // A signal that came before there was a listener has been dropped.
    if (ownJob?.ad.number("JobStatus") === Status.removed) remove();
    const job = ownJob?.ad.string("GlobalJobId") ?? `by hand at ${host.clock.nowMs()}`;
    const handover = ownJob?.ad.string(HANDOVER);
    if (handover) {
      isUnderWay = true;
      report.say("Taking over the run that HTCondor began");
      await (await import("./takeover.ts")).takeOver(request, files, host, JSON.parse(handover));
      await ownJob?.set({ [HANDOVER]: "" });
    }
    const journal = new Journal(files);
    const entries = journal.read();
    const [first, last] = [entries[0], entries.at(-1)];
    if (last?.kind === "finished" && last.job === job) return last.exitStatus;
    const unfinished = first?.kind === "begun" && last?.kind !== "finished" ? first : undefined;
    // A new job that is told where to start does not carry on with another job's run.
    const isTold = (args.has("load_save") || args.has("rescuefile")) && !args.has("dorecovery") && !hasBegun;
    const earlier = isTold && (unfinished?.job ?? job) !== job ? undefined : unfinished;
    isUnderWay = earlier !== undefined || hasBegun;
    if (isUnderWay && !earlier) {
      const problem = `${files.journal} is gone, and to begin again would run nodes twice`;
      const cure = "put it back, or remove the DAG's job, mark the finished nodes DONE and submit it with -force";
      throw new UserError({ code: "no-journal", problem, cure });
    }

    const { dag, settings, rescue, given } = parse(request, files, report, earlier);
    files.nodesLog = earlier ? (earlier.nodesLog ?? files.nodesLog) : nodesLogOf(settings.nodesLog, files, ownJob);
    for (const warning of [...dag.warnings, ...settings.warnings]) report.warn(warning);
    ownJob?.adoptThrottles(settings.throttles);
    const workflow = new Workflow(dag, settings);
    report.say(
      `Dag contains ${workflow.total} total jobs`,
      `Default node log file is: <${files.nodesLog}>`,
      `Number of pre-completed nodes: ${workflow.counts.done}`,
    );
    const pauses = new RetryPauses(settings.maxRetryPauseSeconds, host.clock);
    const inherited = (await ownJob?.inheritance(settings.inherited)) ?? {};
    const parts = { host, files, settings, workflow, pauses, journal, report, queue, ownJob, rescue, inherited };
    const begun: DagRun = { ...request, ...parts, folder: host.process.cwd(), jobs: new NodeJobs(settings.tolerance) };
    const rescueToWrite = earlier?.rescueToWrite ?? begin(begun, { given, job });
    isUnderWay = true;
    if (earlier) replay(begun, entries);
    const run = { ...begun, jobStates: openJobStates(begun, earlier !== undefined) };
    files.touchNodesLog();
    runner = new Runner(run, inbox, new SavePoints(run, earlier ? entries : []));
    await runner.drive();
    conclude(run, rescueToWrite);
    writeMetrics(run, startMs);
    run.jobStates?.internal(`DAGMAN_FINISHED ${workflow.exitStatus}`);
    journal.add({ kind: "finished", job, exitStatus: workflow.exitStatus, needsRescue: workflow.needsRescue });
    return workflow.exitStatus;
  };

  /** A DAG that is under way or cannot write is held, so that it carries on once the trouble is fixed and its job released. */
  const giveUp = async (error: unknown): Promise<number> => {
    const text = `ERROR: ${error instanceof Error && !(error instanceof UserError) ? error.stack : messageOf(error)}`;
    report.say(text);
    report.flush();
    host.printError(`${text}\n`);
    // After an upgrade the job starts again from the installed release, and recovers. So does one that cannot even ask
    // to be held, as with a fault in the site's configuration, since it may have nodes in the queue.
    const code = error instanceof UserError && error.code;
    if ((code === "protocol-mismatch" || !hasAskedPool) && host.process.env.CONDOR_ID) return RESTART_STATUS;
    if (!(isUnderWay || code === "unwritable-file") || !ownJob) {
      await ownJob?.set({ DAG_Status: 1, KunturDagFailures: messageOf(error) });
      return 1;
    }
    await ownJob.hold(`The DAG cannot go on: ${messageOf(error).replace(/\n\s*/g, ". ")}`);
    return RESTART_STATUS;
  };

  host.process.on("SIGUSR1", remove);
  const lock = resolve(args.value("lockfile") ?? files.lock);
  // If the lock or the report cannot be written, the failure waits until there is a job to hold.
  const claimed = Promise.resolve().then(() => writing(lock, () => host.claimPidFile(lock)));
  const hasLock = await claimed.catch(() => undefined);
  if (hasLock === false) refuseIfRunning({ first: files.first, lock }, holderOf(lock) ?? 0);
  const opened = Promise.resolve().then(() => report.open(host.process.env._CONDOR_DAGMAN_LOG || files.report));
  await opened.catch(() => undefined);
  report.starting();
  const status = await manage([claimed, opened]).catch(giveUp);
  if (hasLock) host.fs.rmSync(lock, { force: true });
  report.exiting(status);
  return status;
}

type Begun = Extract<JournalEntry, { kind: "begun" }>;

function parse(request: DagRequest, files: RunFiles, report: Report, earlier: Begun | undefined): LoadedDag {
  const { dagFiles, args } = request;
  report.say(`Parsing ${dagFiles.length} dagfiles`, ...dagFiles.map((file) => `Parsing ${file} ...`));
  try {
    const loaded = loadDag(request, files, earlier && { rescue: earlier.rescueRead, given: earlier.given });
    if (!earlier) refuseWarnings(loaded);
    const { given, rescue } = loaded;
    const named = args.has("load_save") ? `Loading saved progress from ${given?.file}` : "Rescue DAG file specified";
    const [why, file] = given ? [named, given.file] : [`Found rescue DAG number ${rescue}`, files.rescue(rescue)];
    if (given || rescue > 0) report.say(`${why}; running ${file} in combination with normal DAG file`);
    return loaded;
  } catch (error) {
    report.say(`Failed to parse ${dagFiles.join(", ")}`);
    throw error;
  }
}

function nodesLogOf(pattern: string | undefined, { first, nodesLog }: RunFiles, ownJob?: OwnJob): string {
  if (pattern === undefined) return nodesLog;
  const macros = new Map([
    ["DAG_DIR", dirname(first)],
    ["DAG_FILE", basename(first)],
    ["CLUSTER", String(ownJob?.cluster ?? -1)],
    ["OWNER", ownJob?.ad.string("Owner") ?? "undef"],
    ["NODE_NAME", ownJob?.ad.string("DAGNodeName") ?? "undef"],
  ]);
  const expand = (macro: string, name: string): string => {
    const cure = `use only ${[...macros.keys()].join(", ")}`;
    const value = macros.get(name);
    if (value !== undefined) return value;
    throw new UserError({ code: "bad-knob", problem: `DAGMAN_DEFAULT_NODE_LOG has the unknown ${macro}`, cure });
  };
  const named = resolve(pattern.replace(/@\((\w*)\)/g, expand));
  // A sub-DAG inherits the knob, and would delete the log that its parent is following.
  return named === ownJob?.ad.string("DAGManNodesLog") ? nodesLog : named;
}

function openJobStates({ workflow, folder, host }: DagRun, isRecovery: boolean): JobStateLog | undefined {
  const file = workflow.dag.jobStateFile;
  if (file === undefined) return undefined;
  const log = new JobStateLog(file, folder, host, isRecovery ? workflow.active : []);
  log.internal(`DAGMAN_STARTED ${host.process.env.CONDOR_ID ?? "-1.-1"}`);
  for (const event of isRecovery ? ["RECOVERY_STARTED", "RECOVERY_FINISHED"] : []) log.internal(event);
  return log;
}

/** Clears away the run before, and returns the number of the rescue file that this one would write. */
function begin(run: DagRun, start: Pick<Begun, "given" | "job">): number {
  const { files, journal, settings, args, host, rescue: rescueRead } = run;
  if (namesStart(args) || recordsSuccess(files)) files.retireRescuesAfter(rescueRead);
  const rescueToWrite = Math.min(files.lastRescue(settings.maxRescues) + 1, settings.maxRescues);
  writing(files.nodesLog, () => host.fs.rmSync(files.nodesLog, { force: true }));
  journal.begin({ kind: "begun", rescueRead, rescueToWrite, nodesLog: files.nodesLog, ...start });
  return rescueToWrite;
}

function conclude(run: DagRun, rescueToWrite: number): void {
  const { workflow, report, files, host } = run;
  const failures = failureLines(workflow);
  if (failures.length > 0) report.say("ERROR: the following job(s) failed:", failures.join("\n"));
  if (!workflow.needsRescue) return report.say("All jobs Completed!");
  if (rescueToWrite <= 0) return;
  const file = files.rescue(rescueToWrite);
  report.say(`Writing Rescue DAG to ${file}...`);
  writing(file, () => host.replaceDurably(file, rescueText(run)));
}

/** Waits for as long as the pool is away or its disk is full. Every request of a DAG is safe to send again. */
async function patientQueue(config: Config, report: Report, host: DagHost): Promise<Connection<QueueRequest>> {
  const withRetries = <Result>(attempt: () => Promise<Result>): Promise<Result> =>
    attempt().catch(async (error: unknown) => {
      if (!(error instanceof UserError && PASSING_TROUBLES.includes(error.code) && host.process.env.CONDOR_ID))
        throw error;
      report.warn({ code: error.code, problem: `the DAG has to wait: ${error.complaint.problem}` });
      report.flush();
      await new Promise<void>((wake) => host.clock.after(POOL_RETRY_MS, wake));
      return withRetries(attempt);
    });
  const queue = await withRetries(() => host.connectToQueue(config));
  return { about: queue.about, call: (request) => withRetries(() => queue.call(request)) };
}
