/** The agent's side of streamed output: it keeps each copy at the access point equal to the start of the job's file. */
import { closeSync, constants, fstatSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import type { Hold } from "../core/queue/outcome.ts";
import { BrokenChannel, type Conversation, untilBroken } from "./conversation.ts";
import {
  digestOfStart,
  identityOf,
  open,
  openMakingFolders,
  piecesOf,
  statIfThere,
  syncFile,
  unlink,
  withFile,
  writeAll,
} from "./disk.ts";
import type { Append, StreamCopy } from "./messages.ts";
import type { Output, Plan } from "./plan.ts";
import { Problems, refusal } from "./problems.ts";
import type { Inputs } from "./sandbox-files.ts";
import { Disturbed, followLinks, inheritAccess, type Receipt, requireWritable } from "./staging.ts";

const POLL_MS = 200;
const PIECE_BYTES = 256 * 1024;
const OVERLAP_BYTES = 4096;
const NOTHING = Buffer.alloc(0);

/** Ends only with a hold, or by throwing when the channel closes. */
export async function followStreams(peer: Conversation, folder: string, inputs: Inputs): Promise<Hold | undefined> {
  await peer.send({ kind: "follow" });
  const problems = new Problems("readOutput");
  const senders = await receiveCopies(peer, folder, inputs, problems);
  if (!Array.isArray(senders)) return senders;
  const verdict = peer.expect("done");
  const over = new AbortController();
  verdict.catch(() => {}).finally(() => over.abort());
  while (!over.signal.aborted) {
    for (const sender of senders) await sender.sendGrowth();
    if (problems.first) return problems.first;
    await setTimeout(POLL_MS, undefined, { signal: over.signal }).catch(() => {});
  }
  return (await verdict).hold;
}

export async function receiveCopies(
  peer: Conversation,
  folder: string,
  { snapshot }: Inputs,
  problems: Problems,
): Promise<StreamSender[] | Hold> {
  const incoming = await peer.receive();
  if (incoming.kind === "done" && incoming.hold) return incoming.hold;
  if (incoming.kind !== "copies") throw new BrokenChannel(`expected copies, but got ${incoming.kind}`);
  return incoming.copies
    .filter(({ stream }) => snapshot.streamed.includes(stream))
    .map((copy) => new StreamSender(peer, `${folder}/${copy.stream}`, copy, problems));
}

/**
 * A job may empty its file and write more than it had, as `echo >/dev/stderr` does. So a connection first compares the
 * whole copy with the file, and then reads each piece together with the end of the one before, which must be as sent.
 */
class StreamSender {
  readonly stream: string;
  sentBytes = 0;
  /** Undefined until the copy has been compared. */
  private overlap: Buffer | undefined;

  constructor(
    private readonly peer: Conversation,
    private readonly path: string,
    private readonly copy: StreamCopy,
    private readonly problems: Problems,
  ) {
    this.stream = copy.stream;
  }

  sendGrowth(): Promise<void> {
    return this.problems.attempt(this.path, async () => {
      if (!statIfThere(this.path)?.isFile()) return;
      await withFile(open(this.path, constants.O_RDONLY | constants.O_NONBLOCK), async (file) => {
        const { size } = fstatSync(file);
        let overlap = this.overlap ?? (await this.compare(file));
        do overlap = await this.sendPiece(file, overlap);
        while (this.sentBytes < Math.min(size, fstatSync(file).size));
        this.overlap = overlap;
      });
    });
  }

  private async compare(file: number): Promise<Buffer> {
    const { size, digest } = this.copy;
    const overlap = read(file, Math.max(0, size - OVERLAP_BYTES), size);
    if ((await digestOfStart(file, size)) !== digest) return this.restart();
    this.sentBytes = size;
    return overlap;
  }

  /** Gives the next overlap. */
  private async sendPiece(file: number, overlap: Buffer): Promise<Buffer> {
    const bytes = read(file, this.sentBytes - overlap.length, this.sentBytes + PIECE_BYTES);
    if (!bytes.subarray(0, overlap.length).equals(overlap)) return this.restart();
    if (bytes.length > overlap.length) await this.append(bytes.subarray(overlap.length), false);
    return bytes.subarray(-OVERLAP_BYTES);
  }

  private async restart(): Promise<Buffer> {
    this.sentBytes = 0;
    await this.append(NOTHING, true);
    return NOTHING;
  }

  private async append(bytes: Buffer, restarts: boolean): Promise<void> {
    await this.peer.send({ kind: "append", stream: this.stream, restarts });
    await this.peer.sendFile({ name: "", mode: 0o644, size: bytes.length }, bytes.length > 0 ? [bytes] : []);
    this.sentBytes += bytes.length;
  }
}

function read(file: number, start: number, end: number): Buffer {
  return Buffer.concat([...piecesOf(file, start, Math.min(end, fstatSync(file).size))]);
}

/**
 * The access point's copies of streamed output. They are written in place, and their owner may do anything to them. So
 * each connection begins by telling the agent what a copy holds, and breaks off when a copy is not as it left it.
 */

/** Appending leaves no hole, whoever cuts the file meanwhile. */
const APPEND = constants.O_RDWR | constants.O_APPEND | constants.O_CREAT | constants.O_NONBLOCK | constants.O_NOCTTY;

interface Copy {
  readonly stream: Output;
  identity: string;
  size: number;
}

/** Empties the copies for a new run, and names their streams. A pipe or device has no size, so its stream is staged. */
export async function beginStreams(plan: Plan, problems: Problems): Promise<string[]> {
  const begun: string[] = [];
  for (const { source, destination } of plan.streamed()) {
    await problems.attempt(destination, () => {
      if (!takesCopy(destination)) return;
      closeSync(openEmptied(destination));
      begun.push(source);
    });
  }
  return begun;
}

/** Serves a running job, until its agent hangs up or a copy cannot be written. */
export async function receiveStreams(peer: Conversation, plan: Plan): Promise<Hold | undefined> {
  const problems = new Problems("writeOutput");
  const copies = new StreamCopies(plan, problems);
  await copies.tell(peer);
  await untilBroken(async () => {
    while (!problems.first) await copies.append(peer, await peer.expect("append"));
  });
  // After a disturbed copy, the agent connects again and compares.
  if (!problems.first) peer.close("the streams are no longer followed");
  return problems.first;
}

export class StreamCopies {
  private readonly copies = new Map<string, Copy>();

  constructor(
    private readonly plan: Plan,
    private readonly problems: Problems,
  ) {}

  get bytes(): number {
    return [...this.copies.values()].reduce((sum, { size }) => sum + size, 0);
  }

  async tell(peer: Conversation): Promise<void> {
    const copies: StreamCopy[] = [];
    for (const stream of this.plan.streamed()) {
      const { source, destination } = stream;
      await this.problems.attempt(destination, async () => {
        this.plan.guard?.check(destination);
        if (!takesCopy(destination)) return;
        await withFile(openCopy(destination), async (file) => {
          const stats = fstatSync(file);
          const { size } = stats;
          copies.push({ stream: source, size, digest: await digestOfStart(file, size) });
          this.copies.set(source, { stream, identity: identityOf(stats), size });
        });
      });
    }
    await peer.send({ kind: "copies", copies });
  }

  async append(peer: Conversation, { stream: source, restarts }: Append): Promise<void> {
    const { pieces } = await peer.expect("file");
    const copy = this.copies.get(source);
    await this.problems.attempt(copy?.stream.destination ?? source, () => {
      if (!copy) throw refusal(source);
      const { destination } = copy.stream;
      return withFile(restarts ? openEmptied(destination) : openCopy(destination), async (file) => {
        if (restarts) [copy.identity, copy.size] = [identityOf(fstatSync(file)), 0];
        for await (const piece of pieces) {
          const excess = this.plan.spoolExcess(destination, this.bytes + piece.length);
          this.problems.first ??= excess;
          if (excess) return;
          requireUndisturbed(copy, file);
          await writeAll(file, piece);
          copy.size += piece.length;
        }
      });
    });
  }

  /** Makes the copies durable, and adds them to the receipt unless their streams were staged instead. */
  async finish(receipt: Receipt): Promise<void> {
    for (const copy of this.copies.values()) {
      const { stream } = copy;
      if (receipt.countOf(stream) !== undefined) continue;
      await this.problems.attempt(stream.destination, () =>
        withFile(openCopy(stream.destination), async (file) => {
          requireUndisturbed(copy, file);
          if (receipt.mark(stream, file)) receipt.addFile(stream, file);
          await syncFile(file);
        }),
      );
    }
  }
}

function requireUndisturbed({ stream, identity, size }: Copy, file: number): void {
  const stats = fstatSync(file);
  if (identityOf(stats) !== identity || stats.size !== size) throw new Disturbed(stream.destination);
}

/** A folder counts, so that opening it tells what is wrong. */
function takesCopy(destination: string): boolean {
  const { stats } = followLinks(destination);
  return !stats || stats.isFile() || stats.isDirectory();
}

function openCopy(destination: string): number {
  const { path, stats } = followLinks(destination);
  if (stats?.isFile()) requireWritable(path, stats);
  return openMakingFolders(path, APPEND, 0o644);
}

/** The other names of a file with hard links keep what they have, as they do when staged output replaces it. */
function openEmptied(destination: string): number {
  const { path, stats } = followLinks(destination);
  if (stats?.isFile()) requireWritable(path, stats);
  if (stats?.isFile() && stats.nlink > 1) {
    const old = open(path, APPEND);
    try {
      unlink(path);
      closeSync(open(path, APPEND, 0o600));
      inheritAccess(path, `/proc/self/fd/${old}`, stats, stats.mode);
    } finally {
      closeSync(old);
    }
  }
  return openMakingFolders(path, APPEND | constants.O_TRUNC, 0o644);
}
