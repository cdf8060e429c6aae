import { Socket } from "node:net";
import type { Duplex, Readable, Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { UserError } from "../../base/errors.ts";
import type { Connection } from "../../client/connection.ts";
import type { JobId } from "../../languages/joblog/index.ts";
import { TransferChannel } from "../../net/transfer-channel.ts";
import type { Entered } from "../../protocol/peeking.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import { printable } from "../listing/text.ts";
import { FROM_JOB, frame, framesOf, WINDOW_BYTES } from "./frames.ts";

const RETRY_MS = { min: 5, max: 1000 };
/** Node.js reads no more than this at once, so input pauses when this much of the window is left. */
const CHUNK_BYTES = 2 ** 18;

const NOT_RUNNING = {
  idle: "it is idle",
  starting: "it is starting, or its inputs are on their way",
  suspended: "it is suspended",
  ending: "its run is ending",
};

export type SessionEnd = { readonly code: number } | { readonly signal: number };

export interface Entry {
  /** An interactive job lasts as long as its sessions that say this. */
  readonly holdsJob?: boolean;
  /** With this, a job that may still run is waited for. It is called before each pause. */
  readonly waits?: () => void;
  readonly opened?: (about: JobSession["about"]) => void;
  /** Gives up waiting, or hangs up. */
  readonly signal?: AbortSignal;
}

export interface Streams {
  /** Without it, the input is empty. It is not read until the session is ready. */
  readonly input?: Readable;
  readonly output?: Writable;
  readonly error?: Writable;
  /** The end of the job's output ends `output`. */
  readonly endsOutput?: boolean;
  readonly ready?: (job: { readonly pid: number; readonly idleSeconds: string }) => void;
}

/** Turns the connection's link into a session with a running job. The connection dials again for its next call. */
export async function enterJob(queue: Connection<QueueRequest>, job: JobId, entry: Entry = {}): Promise<JobSession> {
  const id = `${job.cluster}.${job.proc}`;
  const { holdsJob = false, waits, signal } = entry;
  for (const startMs = performance.now(); ; ) {
    signal?.throwIfAborted();
    const entered = await queue.call({ kind: "enterJob", cluster: job.cluster, proc: job.proc, holdsJob });
    if (entered.state === "open") {
      entry.opened?.(entered);
      return new JobSession(id, entered, channelOf(queue), signal);
    }
    if (!waits) {
      const problem = `job ${id} is not running: ${NOT_RUNNING[entered.state]}`;
      throw new UserError({ code: "not-running", problem, cure: `\`kuntur why ${id}\` says more` });
    }
    waits();
    await sleep(Math.min(RETRY_MS.max, RETRY_MS.min + (performance.now() - startMs) / 10), undefined, { signal });
  }
}

function channelOf(queue: Connection<QueueRequest>): Duplex {
  const taken = queue.detach?.();
  if (taken === undefined) throw new Error("this connection cannot carry a session");
  const socket = typeof taken === "number" ? new Socket({ fd: taken }) : taken.ref();
  return new TransferChannel(socket, () => socket.destroy()).once("close", () => socket.destroy());
}

export class JobSession {
  private unreadBytes = 0;

  constructor(
    private readonly id: string,
    readonly about: Extract<Entered, { state: "open" }>,
    private readonly channel: Duplex,
    private readonly signal: AbortSignal | undefined,
  ) {}

  send(...parts: Parameters<typeof frame>): void {
    if (!this.channel.writable) return;
    // The frames that describe a command go in one piece, so each daemon on the way wakes once.
    this.channel.cork();
    this.channel.write(frame(...parts));
    process.nextTick(() => this.channel.uncork());
  }

  hangUp(): void {
    this.channel.destroy();
  }

  /** Moves the streams of what the frames so far have asked for, until it ends. */
  async follow({ input, output, error, endsOutput, ready }: Streams): Promise<SessionEnd> {
    const hangUp = (): void => this.hangUp();
    const endInput = (): void => this.send("input");
    const passInput = (chunk: Buffer): void => {
      this.send("input", chunk);
      this.unreadBytes += chunk.length;
      if (this.unreadBytes > WINDOW_BYTES - CHUNK_BYTES) input?.pause();
    };
    this.signal?.addEventListener("abort", hangUp);
    try {
      this.signal?.throwIfAborted();
      for await (const { kind, body } of framesOf(this.channel)) {
        if (kind === FROM_JOB.output && body.length === 0 && endsOutput) output?.end();
        else if (kind === FROM_JOB.output || kind === FROM_JOB.error) {
          const to = kind === FROM_JOB.output ? output : error;
          // An empty piece marks the end. Writing it would fail if the reader has left, though nothing is lost.
          if (to && body.length > 0) await new Promise((written) => to.write(body, written));
        } else if (kind === FROM_JOB.credit) {
          this.unreadBytes -= Number(body.toString());
          if (this.unreadBytes <= WINDOW_BYTES - CHUNK_BYTES) input?.resume();
        } else if (kind === FROM_JOB.ready) {
          const [pid, idleSeconds = ""] = body.toString().split(" ");
          ready?.({ pid: Number(pid), idleSeconds: printable(idleSeconds) });
          if (!input || input.readableEnded) endInput();
          else input.on("data", passInput).once("end", endInput).on("error", endInput).resume();
        } else if (kind === FROM_JOB.exit) {
          const status = Number(body.toString());
          return status & 0x7f ? { signal: status & 0x7f } : { code: (status >> 8) & 0xff };
        } else if (kind === FROM_JOB.failure) {
          throw new UserError({ code: "session-failed", problem: `job ${this.id}: ${printable(body.toString())}` });
        }
      }
      this.signal?.throwIfAborted();
      throw new UserError({
        code: "session-lost",
        problem: `the session with job ${this.id} was cut off, by the end of its run or a broken connection`,
        cure: `\`kuntur why ${this.id}\` tells which`,
      });
    } finally {
      this.signal?.removeEventListener("abort", hangUp);
      input?.off("data", passInput).off("end", endInput).pause();
      this.hangUp();
    }
  }
}
