import type { Duplex } from "node:stream";
import { compiled } from "../protocol/serving.ts";
import { pacer } from "./disk.ts";
import { type FileHeader, type Folder, type Frame, frame, type Link, type Message, type Verdict } from "./messages.ts";

const LENGTH_BYTES = 4;
const MAX_FRAME_BYTES = 16 << 20;
const ZEROS = Buffer.alloc(64 * 1024);

export type Entry = Folder | Link | ({ readonly kind: "file"; readonly pieces: AsyncIterable<Buffer> } & FileHeader);

export function isEntry(incoming: Message | Entry): incoming is Entry {
  return incoming.kind === "file" || incoming.kind === "folder" || incoming.kind === "link";
}

/** Runs one exchange on a channel, and closes it. */
export async function converse<Result>(
  channel: Duplex,
  talk: (peer: Conversation) => Promise<Result>,
): Promise<Result> {
  const peer = new Conversation(channel);
  try {
    return await talk(peer);
  } finally {
    peer.close("the transfer is over");
  }
}

/** For work whose normal end is that the peer closes the channel. */
export async function untilBroken(work: () => Promise<void>): Promise<void> {
  try {
    await work();
  } catch (error) {
    if (!(error instanceof BrokenChannel)) throw error;
  }
}

/** Messages and files over a channel. Each frame is a length and JSON, and a file's contents follow its frame. */
export class Conversation {
  private readonly wire: Wire;
  private readonly pace = pacer();
  /** Of the last file that was received. */
  private unreadBytes = 0;

  constructor(channel: Duplex) {
    this.wire = new Wire(channel);
  }

  send(message: Frame): Promise<void> {
    const text = JSON.stringify(message);
    const bytes = Buffer.allocUnsafe(LENGTH_BYTES + Buffer.byteLength(text));
    bytes.writeUInt32BE(bytes.write(text, LENGTH_BYTES));
    return this.wire.write(bytes);
  }

  async sendFolder(name: string, mode: number): Promise<void> {
    await this.send({ kind: "folder", name, mode: mode | 0o700 });
    await this.pace();
  }

  /** If the pieces fail or fall short, the file is filled up with zeros, so that the exchange can go on. */
  async sendFile({ name, mode, size }: FileHeader, pieces: Iterable<Buffer>): Promise<void> {
    await this.send({ kind: "file", name, mode, size });
    let lacking = size;
    const write = async (piece: Buffer): Promise<void> => {
      lacking -= piece.length;
      await this.wire.write(piece);
      await this.pace();
    };
    try {
      for (const piece of pieces) await write(piece);
    } finally {
      while (lacking > 0) await write(ZEROS.subarray(0, lacking));
    }
    if (size === 0) await this.pace();
  }

  /** Sends the last message, and leaves it to the peer to close: closing first could lose what is still on its way. */
  async conclude(verdict: Verdict): Promise<void> {
    await untilBroken(() => this.send({ kind: "done", ...verdict }));
    await this.wire.awaitClose();
  }

  /** Skips what is left of the previous file. */
  async receive(): Promise<Message | Entry> {
    while (this.unreadBytes > 0) await this.nextPiece();
    await this.pace();
    const length = (await this.wire.readExactly(LENGTH_BYTES)).readUInt32BE();
    if (length > MAX_FRAME_BYTES) throw new BrokenChannel("a message is too long");
    const incoming = parseFrame(await this.wire.readExactly(length));
    if (incoming.kind !== "file") return incoming;
    this.unreadBytes = incoming.size;
    return { ...incoming, pieces: this.pieces() };
  }

  async expect<Kind extends (Message | Entry)["kind"]>(kind: Kind): Promise<Extract<Message | Entry, { kind: Kind }>> {
    const incoming = await this.receive();
    if (incoming.kind !== kind) throw new BrokenChannel(`expected ${kind}, but got ${incoming.kind}`);
    return incoming as Extract<Message | Entry, { kind: Kind }>;
  }

  close(cause: string): void {
    this.wire.close(cause);
  }

  private async *pieces(): AsyncGenerator<Buffer> {
    while (this.unreadBytes > 0) yield await this.nextPiece();
  }

  private async nextPiece(): Promise<Buffer> {
    await this.pace();
    const piece = await this.wire.read(this.unreadBytes);
    this.unreadBytes -= piece.length;
    return piece;
  }
}

function parseFrame(bytes: Buffer): Frame {
  try {
    return compiled(frame).parse(JSON.parse(bytes.toString()));
  } catch {
    throw new BrokenChannel("a message is malformed");
  }
}

/** In each direction. A small sandbox fits, and so crosses in one write. */
const MAX_WAITING_BYTES = 256 * 1024;

/** The channel closed or failed, or the peer talked nonsense. It has no errno, so it never passes for a file's fault. */
export class BrokenChannel extends Error {
  constructor(cause: string) {
    super(`the file transfer broke off: ${cause}`);
  }
}

/** A channel's bytes, for one reader and one writer that await them. */
class Wire {
  private readonly arrived: Buffer[] = [];
  private arrivedBytes = 0;
  private discardsInput = false;
  /** Why nothing more can be sent or will arrive. */
  private cause: string | undefined;
  private wakeReader: (() => void) | undefined;
  private wakeWriter: (() => void) | undefined;

  constructor(private readonly channel: Duplex) {
    const peerLeft = (): void => this.end("the other end closed the connection");
    channel.on("data", (bytes: Buffer) => this.receive(bytes));
    channel.on("drain", () => this.wakeWriter?.());
    channel.on("error", (error) => this.end(error.message));
    channel.on("end", peerLeft).on("close", peerLeft);
    if (channel.destroyed || channel.readableEnded) this.end("the connection was closed already");
    channel.resume();
  }

  /** At least one byte. What arrived before the peer left can still be read. */
  async read(maxBytes: number): Promise<Buffer> {
    for (;;) {
      const [first] = this.arrived;
      if (first) return this.take(first, maxBytes);
      this.requireOpen();
      this.channel.resume();
      await new Promise<void>((wake) => (this.wakeReader = wake));
    }
  }

  async readExactly(length: number): Promise<Buffer> {
    const [first] = this.arrived;
    if (first && first.length >= length) return this.take(first, length);
    const pieces: Buffer[] = [];
    for (let lacking = length; lacking > 0; lacking -= pieces.at(-1)?.length ?? 0)
      pieces.push(await this.read(lacking));
    return Buffer.concat(pieces);
  }

  /** What is written in one turn of the event loop leaves together. */
  async write(bytes: Buffer): Promise<void> {
    const { channel } = this;
    this.requireOpen();
    if (channel.writableCorked === 0) {
      channel.cork();
      process.nextTick(() => channel.uncork());
    }
    if (channel.write(bytes) || channel.writableLength < MAX_WAITING_BYTES) return;
    await new Promise<void>((wake) => (this.wakeWriter = wake));
    this.requireOpen();
  }

  /** Drops whatever the peer still sends, until it hangs up. */
  async awaitClose(): Promise<void> {
    this.discardsInput = true;
    this.channel.resume();
    while (this.cause === undefined) await new Promise<void>((wake) => (this.wakeReader = wake));
  }

  close(cause: string): void {
    this.arrived.length = 0;
    this.discardsInput = true;
    this.end(cause);
    this.channel.destroy();
  }

  private receive(bytes: Buffer): void {
    if (this.discardsInput || bytes.length === 0) return;
    this.arrived.push(bytes);
    this.arrivedBytes += bytes.length;
    if (this.arrivedBytes >= MAX_WAITING_BYTES) this.channel.pause();
    this.wakeReader?.();
  }

  private take(first: Buffer, maxBytes: number): Buffer {
    const isWhole = first.length <= maxBytes;
    if (isWhole) this.arrived.shift();
    else this.arrived[0] = first.subarray(maxBytes);
    const taken = isWhole ? first : first.subarray(0, maxBytes);
    this.arrivedBytes -= taken.length;
    return taken;
  }

  private end(cause: string): void {
    this.cause ??= cause;
    this.wakeReader?.();
    this.wakeWriter?.();
  }

  private requireOpen(): void {
    if (this.cause !== undefined) throw new BrokenChannel(this.cause);
  }
}
