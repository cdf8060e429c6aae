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
    if (removesOnInterrupt && !endsByItself && !NO_JOB.has(code)) {
      const selection = { targets: [job] };
      await queue.call({ kind: "actOnJobs", action: "remove", selection, reason: "Its session was interrupted" });
    }
    if (aborted) return 128 + constants.signals[reason as NodeJS.Signals];
    if (!(error instanceof UserError) || code !== "session-lost") throw error;
    printError(`\nERROR: ${error.message}\n`);
    return LOST_STATUS;
  } finally {
    for (const name of INTERRUPTS) process.off(name, interrupt);
  }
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

/** Logs in to an interactive job that has just been queued, and afterwards gives its output a moment to return. */
export async function attendInteractiveJob(queue: Connection<QueueRequest>, job: JobId): Promise<number> {
  const manner = { autoRetry: true, removesOnInterrupt: true };
  return visitJob(queue, job, manner, async (entry) => {
    const status = await logIn(queue, job, entry);
    const id = `${job.cluster}.${job.proc}`;
    const read = (): ReturnType<typeof adOf> => adOf(queue, job, ["JobStatus", "HoldReason"]);
    const endMs = performance.now() + OUTPUT_WAIT_MS;
    let ad = await read();
    while (ad?.number("JobStatus") === RUNNING && performance.now() < endMs && !entry.signal?.aborted)
      ad = await sleep(OUTPUT_PAUSE_MS).then(read);
    if (ad?.number("JobStatus") === RUNNING)
      printError(`Job ${id} goes on until its other sessions have ended and its output has returned.\n`);
    if (ad?.number("JobStatus") === HELD)
      printError(`Job ${id} is held: ${printable(ad.string("HoldReason") ?? "")}\n`);
    return status;
  });
}
