import { relative } from "node:path";
import { type Arguments, printError, usageError } from "../../client/command.ts";
import type { Connection } from "../../client/connection.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { JobId } from "../../languages/joblog/index.ts";
import type { Peek, Peeked, Piece } from "../../protocol/peeking.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import { parseTarget } from "../jobs/targets.ts";
import { printable } from "../listing/text.ts";

export const MAX_BYTES_PER_PEEK = 2 ** 20;

/** A bare cluster stands for its first job. */
export function jobOf({ operands: [word] }: Arguments): JobId {
  const target = word === undefined ? undefined : parseTarget(word);
  if (target && "cluster" in target) return { cluster: target.cluster, proc: target.proc ?? 0 };
  throw usageError(word === undefined ? "no job is named" : `${word} is not a job`, "name one, such as 12.3");
}

/** A DAG's own job prints nothing, so its .dagman.out is named, and shown if it lies where it can be looked at. */
export function dagReportOf(ad: ClassAd | undefined): { file: Peek["file"]; path: string } | undefined {
  const path = ad?.string("KunturDagReport");
  if (path === undefined) return undefined;
  printError(`This job runs a DAG, which reports to ${printable(path)}\n`);
  const name = relative(ad?.string("Iwd") ?? "/", path);
  return name.startsWith("../") ? undefined : { file: { name }, path };
}

/** One file of a job, and how far it has been shown. */
export class JobFile {
  /** Absent while the file is to be shown from near its end. */
  private offset: number | undefined;
  private run: string | undefined;

  constructor(
    private readonly queue: Connection<QueueRequest>,
    private readonly job: JobId,
    readonly file: Peek["file"],
    private readonly show: (bytes: Uint8Array) => void,
    /** Start with this many bytes from its end. */
    private readonly tailBytes = Number.POSITIVE_INFINITY,
  ) {
    this.offset = Number.isFinite(tailBytes) ? undefined : 0;
  }

  /** Shows what the job has added on its machine. A new run's file is shown from its start. */
  async catchUp(): Promise<Peeked["state"]> {
    for (let end = Number.POSITIVE_INFINITY; ; ) {
      const peek = {
        file: this.file,
        from: this.offset,
        mostBytes: this.offset === undefined ? 0 : MAX_BYTES_PER_PEEK,
      };
      const peeked = await this.queue.call({ kind: "peekJob", ...this.job, peek });
      if (peeked.state !== "running") return peeked.state;
      const isNewRun = peeked.run !== (this.run ?? peeked.run);
      this.run = peeked.run;
      // A job may write faster than this reads.
      end = Math.min(end, peeked.size);
      if (this.offset === undefined) this.offset = Math.max(0, peeked.size - this.tailBytes);
      else if (isNewRun) this.offset = 0;
      else if (this.take(peeked) >= end) return "running";
    }
  }

  /** Shows the rest from the copy that has returned. */
  async finish(read: (range: Omit<Peek, "file">) => Promise<Piece>): Promise<void> {
    for (let size = Number.POSITIVE_INFINITY, at = 0; at < size; ) {
      const piece = await read({ from: this.offset ?? 0, mostBytes: MAX_BYTES_PER_PEEK });
      size = Math.min(size, piece.size);
      at = this.take(piece);
    }
  }

  private take({ from, base64 }: Piece): number {
    const bytes = Buffer.from(base64, "base64");
    this.show(bytes);
    this.offset = from + bytes.length;
    return this.offset;
  }
}
