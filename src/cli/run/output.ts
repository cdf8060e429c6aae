// What a command's jobs print. They take turns in the order of their items: the first that has not ended is shown as it
// writes, and the others' output waits in its files. So a sweep prints what a loop would.

import { closeSync, openSync, readSync, rmSync, statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { UserError } from "../../base/errors.ts";
import { systemPath } from "../../languages/classad/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import { readPiece } from "../../transfer/read-piece.ts";
import { JobFile } from "../watch/job-file.ts";
import type { Counts } from "./progress.ts";
import { fetchOutputs, type Submitted, selectionOf } from "./submit.ts";

export type Show = (bytes: Uint8Array, descriptor: 1 | 2) => void;

const STREAMS = [
  { file: "output", descriptor: 1 },
  { file: "error", descriptor: 2 },
] as const;

/** Longer than a job has between the signal at its time limit and SIGKILL. */
const MAX_STOPPING_MS = 60_000;
const STOPPING_PAUSE_MS = 50;
/** A job's files stay until it is known to have succeeded, but a sweep's results must not fill the disk meanwhile. */
const MAX_KEPT_BYTES = 2 ** 20;

export function streamFileOf(folder: string, proc: number, stream: "output" | "error"): string {
  return `${folder}/${proc}.${stream}`;
}

interface Stream {
  /** Shows what the job has written so far. */
  catchUp(): unknown;
  /** Shows the rest, once the job's files are here. */
  finish(): unknown;
}

export class Output {
  /** The job whose turn it is. */
  private proc = 0;
  private streams: readonly Stream[];
  private readonly count: number;

  constructor(
    private readonly submitted: Submitted,
    private readonly folder: string,
    private readonly show: Show,
    private readonly signal: AbortSignal,
  ) {
    this.count = submitted.clusters[0]?.jobs.length ?? 0;
    this.streams = this.open();
  }

  async showMore({ done, held }: Counts): Promise<void> {
    const { submitted, count } = this;
    if (count > 1 || submitted.isSpooled) {
      const selection = selectionOf(submitted.clusters, "JobStatus != 4 && JobStatus != 5");
      const { rows } = await submitted.queue.call({ kind: "queryJobs", selection, projection: ["ProcId"], limit: 1 });
      // The last keeps its turn to the end, in case it is held and then released.
      // The query does not find a job that has yet to be materialized, so no more get their turn than have ended.
      const next = Math.min(Number(rows[0]?.ProcId ?? count), count - 1, done + held);
      await this.passTo(next, next > this.proc);
    }
    for (const stream of this.streams) await stream.catchUp();
  }

  /** For when every job has ended or is held. */
  showRest(hasHeld: boolean): Promise<void> {
    return this.passTo(this.count, hasHeld);
  }

  private async passTo(next: number, mayHaveHeld: boolean): Promise<void> {
    const held = `JobStatus == 5 && ProcId >= ${this.proc} && ProcId < ${next}`;
    if (mayHaveHeld) await this.untilStopped(held);
    await fetchOutputs(this.submitted, `JobStatus == 4 || (${held})`);
    while (this.proc < next) {
      for (const stream of this.streams) await stream.finish();
      const shown = systemPath(streamFileOf(this.folder, this.proc, "output"));
      if ((statSync(shown, { throwIfNoEntry: false })?.size ?? 0) > MAX_KEPT_BYTES) rmSync(shown);
      this.proc++;
      this.streams = this.open();
    }
  }

  /** A job counts as held from its kill signal on, and what it prints after that may say why it took so long. */
  private async untilStopped(constraint: string): Promise<void> {
    const { queue, clusters } = this.submitted;
    const request = {
      kind: "queryJobs" as const,
      selection: selectionOf(clusters, constraint),
      projection: ["ProcId"],
    };
    const endMs = performance.now() + MAX_STOPPING_MS;
    const isStopping = async (proc: number): Promise<boolean> => {
      const peek = { file: "output" as const, mostBytes: 0 };
      return queue.call({ kind: "peekJob", cluster: clusters[0]?.id ?? 0, proc, peek }).then(
        ({ state }) => state === "running" || state === "waiting",
        // Only a job that is still on its machine can fail to be looked at.
        (error: unknown) => error instanceof UserError || Promise.reject(error),
      );
    };
    for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging }))) {
      for (const { ProcId } of rows) {
        while (!this.signal.aborted && performance.now() < endMs && (await isStopping(Number(ProcId)))) {
          for (const stream of this.streams) await stream.catchUp();
          await sleep(STOPPING_PAUSE_MS);
        }
      }
    }
  }

  private open(): Stream[] {
    const { queue, clusters, isSpooled } = this.submitted;
    return STREAMS.map(({ file, descriptor }) => {
      const path = streamFileOf(this.folder, this.proc, file);
      const show = (bytes: Uint8Array): void => this.show(bytes, descriptor);
      if (!isSpooled) return new FollowedFile(path, show);
      const remote = new JobFile(queue, { cluster: clusters[0]?.id ?? 0, proc: this.proc }, file, show);
      return {
        // If the machine is away or hides its jobs' files, the output comes at the end.
        catchUp: () => remote.catchUp().catch((error: unknown) => error instanceof UserError || Promise.reject(error)),
        finish: () => remote.finish((range) => readPiece(path, range)),
      };
    });
  }
}

const REMEMBERED_BYTES = 256;

/** A file that a job writes, shown as it grows. A job that runs again writes it anew, and it is then shown anew. */
class FollowedFile implements Stream {
  private offset = 0;
  /** The last of what has been shown. */
  private ending = Buffer.alloc(0);

  constructor(
    private readonly path: string,
    private readonly show: (bytes: Uint8Array) => void,
  ) {}

  catchUp(): void {
    // A call that may create the file asks an NFS server, where a look-up could be told from a cache that there is none.
    const descriptor = openSync(systemPath(this.path), "a+");
    const read = (position: number, length = 2 ** 16): Buffer<ArrayBuffer> => {
      const buffer = Buffer.allocUnsafe(length);
      return buffer.subarray(0, readSync(descriptor, buffer, 0, length, position));
    };
    try {
      if (!read(this.offset - this.ending.length, this.ending.length).equals(this.ending))
        [this.offset, this.ending] = [0, Buffer.alloc(0)];
      for (let piece = read(this.offset); piece.length > 0; piece = read(this.offset)) {
        this.show(piece);
        this.offset += piece.length;
        this.ending = piece.subarray(-REMEMBERED_BYTES);
      }
    } finally {
      closeSync(descriptor);
    }
  }

  finish(): void {
    this.catchUp();
  }
}
