/** The agent's side of streamed output: it keeps each copy at the access point equal to the start of the job's file. */
import { constants, fstatSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import type { Hold } from "../core/queue/outcome.ts";
import { open, statIfThere } from "./byte-paths.ts";
import type { Conversation } from "./conversation.ts";
import { digestOfStart, piecesOf, withFile } from "./disk.ts";
import type { StreamCopy } from "./messages.ts";
import { Problems } from "./problems.ts";
import type { Inputs } from "./sandbox-files.ts";
import { BrokenChannel } from "./wire.ts";

const POLL_MS = 200;
const PIECE_BYTES = 256 * 1024;
const OVERLAP_BYTES = 4096;
const NOTHING = Buffer.alloc(0);

/** Ends only with a hold, or by throwing when the channel closes. */
export async function followStreams(peer: Conversation, folder: string, inputs: Inputs): Promise<Hold | undefined> {
  await peer.say({ kind: "follow" });
  const problems = new Problems("readOutput");
  const senders = await hearCopies(peer, folder, inputs, problems);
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

export async function hearCopies(
  peer: Conversation,
  folder: string,
  { snapshot }: Inputs,
  problems: Problems,
): Promise<StreamSender[] | Hold> {
  const heard = await peer.hear();
  if (heard.kind === "done" && heard.hold) return heard.hold;
  if (heard.kind !== "copies") throw new BrokenChannel(`expected copies, but got ${heard.kind}`);
  return heard.copies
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
    await this.peer.say({ kind: "append", stream: this.stream, restarts });
    await this.peer.sendFile({ name: "", mode: 0o644, size: bytes.length }, bytes.length > 0 ? [bytes] : []);
    this.sentBytes += bytes.length;
  }
}

function read(file: number, start: number, end: number): Buffer {
  return Buffer.concat([...piecesOf(file, start, Math.min(end, fstatSync(file).size))]);
}
