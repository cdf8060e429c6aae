// What the signals that `kuntur run` gets do to its jobs.
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, UserError } from "../../base/errors.ts";
import { printError, whenReaderHasGone } from "../../client/command.ts";
import type { Connection } from "../../client/connection.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import { type Destination, remove, type Submitted, selectionOf } from "./submit.ts";

export const INTERRUPTED_STATUS = 130;
export const INTERRUPTED = "kuntur run was interrupted";
export const ENDING_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"] as const;
export const USER_SIGNALS = ["SIGUSR1", "SIGUSR2"] as const;
/** How long a command has to end by itself after an ending signal. */
const GRACE_MS = 10_000;
const JUST_STARTING_OR_OVER = ["not-running", "job-held", "job-over"];
const START_RETRY = { times: 20, pauseMs: 100 };

/** `signal` aborts when the jobs are to be removed. Until `passTo` is called, the first ending signal does that. */
export class Interruption {
  /** An ending signal has come, though the jobs may still be ending by themselves. */
  hasBegun = false;
  private readonly controller = new AbortController();
  readonly signal = this.controller.signal;
  private pass: ((name: NodeJS.Signals) => void) | undefined;
  private readonly listener = (name: NodeJS.Signals): void => {
    // A command that cannot reach its pool must still be stoppable.
    if (this.signal.aborted) process.exit(INTERRUPTED_STATUS);
    if (this.hasBegun || !this.pass) this.controller.abort();
    else this.pass(name);
    this.hasBegun = true;
  };

  constructor() {
    for (const name of ENDING_SIGNALS) process.on(name, this.listener);
    whenReaderHasGone(() => this.controller.abort());
  }

  /** From here on, signals go to the jobs that are running. */
  passTo(destination: Destination, submitted: Submitted): void {
    let turn: Promise<unknown> = Promise.resolve();
    let queue: Connection<QueueRequest> | undefined;
    const send = (name: NodeJS.Signals, isEnding: boolean): void => {
      const deliver = async (): Promise<void> => {
        // Each signal takes the connection's link, so it cannot be the one that follows the jobs.
        queue ??= await destination.session.queue();
        if (isEnding) await remove({ ...submitted, queue }, INTERRUPTED, "JobStatus == 1 || JobStatus == 5");
        if ((await signalRunning({ ...submitted, queue }, name, isEnding)) > 0) return;
        if (isEnding) this.controller.abort();
        else printError(`WARNING: no job is running, so ${name} was not passed on\n`);
      };
      turn = turn.then(deliver).catch((error: unknown) => {
        printError(`WARNING: ${name} was not passed on: ${messageOf(error)}\n`);
        if (isEnding) this.controller.abort();
      });
    };
    for (const name of USER_SIGNALS) process.on(name, () => send(name, false));
    this.pass = (name) => {
      setTimeout(() => this.controller.abort(), GRACE_MS).unref();
      send(name, true);
    };
  }

  /** Leaves the signals to a session in the job. */
  standAside(): void {
    for (const name of ENDING_SIGNALS) process.off(name, this.listener);
  }
}

/** Returns how many jobs got it. */
async function signalRunning({ queue, clusters }: Submitted, name: NodeJS.Signals, group: boolean): Promise<number> {
  const { signalJob } = await import("../session/attach.ts");
  const request = {
    kind: "queryJobs" as const,
    selection: selectionOf(clusters, "JobStatus == 2"),
    projection: ["ProcId"],
  };
  const reached = new Set<number>();
  for (let tries = 0; tries < START_RETRY.times; tries++) {
    const procs: number[] = [];
    for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging })))
      procs.push(...rows.map(({ ProcId }) => Number(ProcId)));
    for (const proc of procs.filter((each) => !reached.has(each))) {
      try {
        await signalJob(queue, { cluster: clusters[0]?.id ?? 0, proc }, name, { group });
        reached.add(proc);
      } catch (error) {
        if (!(error instanceof UserError && JUST_STARTING_OR_OVER.includes(error.code))) throw error;
      }
    }
    if (procs.every((proc) => reached.has(proc))) break;
    await sleep(START_RETRY.pauseMs);
  }
  return reached.size;
}
