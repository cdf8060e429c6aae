// What `condor_ssh_to_job` and `condor_submit -interactive` have in common.
import { constants } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { isatty } from "node:tty";
import { UserError } from "../../base/errors.ts";
import { print, printError } from "../../client/command.ts";
import type { Connection } from "../../client/connection.ts";
import type { JobId } from "../../languages/joblog/index.ts";
import { adOf } from "../../protocol/pages.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import { printable } from "../listing/text.ts";
import { type Attachment, attachToJob, statusOf } from "./attach.ts";
import type { Entry } from "./job-session.ts";

/** As ssh's. */
const LOST_STATUS = 255;
const INTERRUPTS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"] as const;
/** After these there is no job of the caller's to remove. */
const NO_JOB: ReadonlySet<string> = new Set(["job-over", "no-such-job", "permission-denied", "no-pool"]);
const IDLE = 1;
const RUNNING = 2;
const HELD = 5;
const OUTPUT_WAIT_MS = 10_000;
const OUTPUT_PAUSE_MS = 20;

/** Gives `visit` the way to wait and to be interrupted, and returns the exit status. */
export async function visitJob(
  queue: Connection<QueueRequest>,
  job: JobId,
  { autoRetry, removesOnInterrupt }: { readonly autoRetry: boolean; readonly removesOnInterrupt: boolean },
  visit: (entry: Entry) => Promise<number>,
): Promise<number> {
  const interruption = new AbortController();
  const interrupt = (name: NodeJS.Signals): void => interruption.abort(name);
  let [isWaiting, endsByItself] = [false, false];
  const waits = (): void => {
    if (!isWaiting) printError("Waiting for job to start...\n");
    isWaiting = true;
  };
  for (const name of INTERRUPTS) process.once(name, interrupt);
  try {
    const opened: Entry["opened"] = ({ holdsJob }) => void (endsByItself = holdsJob);
    return await visit({ waits: autoRetry ? waits : undefined, signal: interruption.signal, opened });
  } catch (error) {
    const { aborted, reason } = interruption.signal;
    const code = error instanceof UserError ? error.code : "";
    // To remove an interactive job that was entered would throw away the files that were made in it.
    if (removesOnInterrupt && !endsByItself && !NO_JOB.has(code))
      await remove(queue, job, "Its session was interrupted");
    if (aborted) return 128 + constants.signals[reason as NodeJS.Signals];
    return reportLoss(error);
  } finally {
    for (const name of INTERRUPTS) process.off(name, interrupt);
  }
}

/** Throws any other error again. */
function reportLoss(error: unknown): number {
  if (!(error instanceof UserError) || error.code !== "session-lost") throw error;
  printError(`\nERROR: ${error.message}\n`);
  return LOST_STATUS;
}

/** Runs a command line, or else a login shell with HTCondor's greeting. By default only that has a terminal. */
export async function logIn(
  queue: Connection<QueueRequest>,
  job: JobId,
  wishes: Entry & Partial<Pick<Attachment, "line" | "shells" | "terminal">>,
): Promise<number> {
  const { line, terminal = line === undefined && isatty(0) } = wishes;
  let host = "";
  const attached: Attachment["attached"] = ({ slot, pid, idleSeconds }) => {
    host = printable(slot.replace(/.*@/, ""));
    if (line !== undefined) return;
    print(`Welcome to ${printable(slot)}!\n`);
    if (pid > 0) print(`Your condor job is running with pid(s) ${pid}.\n`);
    if (idleSeconds) print(`You will be logged out after ${idleSeconds} seconds of inactivity.\n`);
  };
  const end = await attachToJob(queue, job, { ...wishes, terminal, attached });
  if (terminal) printError(`Connection to condor-job.${host} closed.\n`);
  return statusOf(end);
}

/** Logs in to an interactive job that has just been queued, and afterwards says what has become of it. */
export async function attendInteractiveJob(queue: Connection<QueueRequest>, job: JobId): Promise<number> {
  const manner = { autoRetry: true, removesOnInterrupt: true };
  return visitJob(queue, job, manner, async (entry) => {
    let starts: number | undefined;
    const opened: Entry["opened"] = (about) => {
      ({ starts } = about);
      entry.opened?.(about);
    };
    const status = await logIn(queue, job, { ...entry, opened }).catch(reportLoss);
    // If the pool is out of reach by now, the shell's status still counts.
    await seeOut(queue, job, starts, entry.signal).catch((error: unknown) => {
      if (!(error instanceof UserError)) throw error;
      printError(`WARNING: ${error.message}\n`);
    });
    return status;
  });
}

/** Gives the job's output a moment to return. `starts` tells the run that had the shell from a later one. */
async function seeOut(
  queue: Connection<QueueRequest>,
  job: JobId,
  starts: number | undefined,
  signal: AbortSignal | undefined,
): Promise<void> {
  const id = `${job.cluster}.${job.proc}`;
  for (const endMs = performance.now() + OUTPUT_WAIT_MS; ; await sleep(OUTPUT_PAUSE_MS)) {
    const ad = await adOf(queue, job, ["JobStatus", "HoldReason", "NumShadowStarts", "WhenToTransferOutput"]);
    const status = ad?.number("JobStatus");
    if (status === HELD) return printError(`Job ${id} is held: ${printable(ad?.string("HoldReason") ?? "")}\n`);
    const runsAgain = status === RUNNING && starts !== undefined && ad?.number("NumShadowStarts") !== starts;
    if (status === IDLE || runsAgain) {
      if (ad?.string("WhenToTransferOutput") === "ON_EXIT_OR_EVICT")
        return printError(
          `Job ${id} was evicted, and starts again with its files. \`condor_ssh_to_job -auto-retry ${id}\` goes back in.\n`,
        );
      await remove(queue, job, "Its shell was evicted");
      return printError(`Job ${id} was evicted. It has been removed, or it would start again with nobody in it.\n`);
    }
    if (status !== RUNNING) return;
    if (performance.now() >= endMs || signal?.aborted)
      return printError(`Job ${id} goes on until its other sessions have ended and its output has returned.\n`);
  }
}

async function remove(queue: Connection<QueueRequest>, job: JobId, reason: string): Promise<void> {
  await queue.call({ kind: "actOnJobs", action: "remove", selection: { targets: [job] }, reason });
}
