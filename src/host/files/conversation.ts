import type { Duplex } from "node:stream";
import { extract, type Header, pack } from "tar-stream";
import { messageOf } from "../../base/errors.ts";
import type { Hold } from "../../core/queue/outcome.ts";
import { pacer } from "./disk.ts";
import { type Message, message } from "./messages.ts";

const MESSAGE_NAME = "message";
const FILE_PREFIX = "files";
const LONGEST_MESSAGE_BYTES = 16 << 20;
/** Without an error of ours, each stream that is destroyed builds one, at more cost than a small file. */
const OVER = new Error("the transfer is over");
const ZEROS = Buffer.alloc(64 * 1024);

/** A name is "" for the thing that the last message announced, or a relative path. It is unchecked on arrival. */
export interface FileHeader {
  readonly name: string;
  readonly mode: number;
  readonly size: number;
}

export type Entry =
  | { readonly kind: "folder"; readonly name: string; readonly mode: number }
  | ({ readonly kind: "file"; readonly pieces: AsyncIterable<Buffer> } & FileHeader)
  /** A link or a device, which Kuntur never sends. */
  | { readonly kind: "other"; readonly name: string };

export function isEntry(heard: Message | Entry): heard is Entry {
  return heard.kind === "file" || heard.kind === "folder" || heard.kind === "other";
}

/** The channel closed or failed, or the peer talked nonsense. It has no errno, so it never passes for a file's fault. */
export class BrokenChannel extends Error {
  constructor(cause: string) {
    super(`the file transfer broke off: ${cause}`);
  }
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
    peer.hangUp(OVER.message);
  }
}

/** For work whose normal end is that the peer hangs up. */
export async function untilBroken(work: () => Promise<void>): Promise<void> {
  try {
    await work();
  } catch (error) {
    if (!(error instanceof BrokenChannel)) throw error;
  }
}

/** Messages and files over a channel, as one tar archive in each direction. */
export class Conversation {
  private readonly outgoing = pack();
  private readonly incoming = extract();
  private readonly entries = this.incoming[Symbol.asyncIterator]();
  private readonly pace = pacer();
  private unread: AsyncIterator<unknown> | undefined;
  private cause: string | undefined;

  constructor(private readonly channel: Duplex) {
    this.outgoing.on("error", (error) => this.hangUp(error.message));
    this.incoming.on("error", (error) => this.hangUp(error.message));
    this.outgoing.on("data", (bytes) => this.transmit(bytes));
    channel.on("drain", () => this.outgoing.resume());
    channel.on("data", (bytes: Buffer) => this.incoming.write(bytes) || channel.pause());
    this.incoming.on("drain", () => channel.resume());
    channel.on("error", (error) => this.peerLeft(error.message));
    for (const event of ["end", "close"]) channel.on(event, () => this.peerLeft("the other end closed the connection"));
    if (channel.destroyed || channel.readableEnded) this.peerLeft("the connection was closed already");
    channel.resume();
  }

  say(said: Message): Promise<void> {
    const bytes = Buffer.from(JSON.stringify(said));
    return this.send({ name: MESSAGE_NAME, size: bytes.length }, [bytes]);
  }

  sendFolder(name: string, mode: number): Promise<void> {
    return this.send({ name: wireName(name), type: "directory", mode: mode | 0o700 }, []);
  }

  /** If the pieces fail or fall short, the file is filled up with zeros, so that the exchange can go on. */
  sendFile({ name, mode, size }: FileHeader, pieces: Iterable<Buffer>): Promise<void> {
    return this.send({ name: wireName(name), type: "file", mode, size }, pieces);
  }

  /** Has the last word, and leaves it to the peer to hang up: closing first could lose what is still on its way. */
  async conclude(hold: Hold | undefined): Promise<void> {
    await untilBroken(() => this.say({ kind: "done", hold }));
    this.channel.removeAllListeners("data").resume();
    if (this.cause === undefined) await new Promise((resolve) => this.outgoing.once("close", () => resolve(undefined)));
  }

  /** Skips what is left of the previous file. */
  async hear(): Promise<Message | Entry> {
    while (this.unread && (await this.pull(this.unread)) !== undefined) await this.pace();
    await this.pace();
    const source = await this.pull(this.entries);
    if (!source) throw this.broken();
    const { name, type, mode, size } = source.header;
    const body = source[Symbol.asyncIterator]();
    this.unread = body;
    if (name === MESSAGE_NAME) return this.readMessage(body, size);
    if (!`${name}/`.startsWith(`${FILE_PREFIX}/`)) throw new BrokenChannel(`unexpected entry ${name}`);
    const shared = { name: name.slice(FILE_PREFIX.length + 1), mode: mode & 0o777 };
    if (type === "directory") return { kind: "folder", ...shared };
    return type === "file"
      ? { kind: "file", ...shared, size, pieces: this.pieces(body, size) }
      : { kind: "other", name };
  }

  async expect<Kind extends (Message | Entry)["kind"]>(kind: Kind): Promise<Extract<Message | Entry, { kind: Kind }>> {
    const heard = await this.hear();
    if (heard.kind !== kind) throw new BrokenChannel(`expected ${kind}, but got ${heard.kind}`);
    return heard as Extract<Message | Entry, { kind: Kind }>;
  }

  hangUp(cause: string): void {
    this.cause ??= cause;
    this.channel.destroy();
    this.outgoing.destroy(OVER);
    this.incoming.destroy(OVER);
  }

  /** What has arrived can still be heard. */
  private peerLeft(cause: string): void {
    if (this.cause !== undefined) return;
    this.cause = cause;
    this.outgoing.destroy(OVER);
    this.incoming.end(undefined);
  }

  private broken(): BrokenChannel {
    return new BrokenChannel(this.cause ?? "the archive ended early");
  }

  /** Headers, small files and messages leave in one write. */
  private transmit(bytes: unknown): void {
    if (this.channel.writableCorked === 0) {
      this.channel.cork();
      process.nextTick(() => this.channel.uncork());
    }
    if (!this.channel.write(bytes)) this.outgoing.pause();
  }

  private async send(header: Partial<Header> & { name: string }, pieces: Iterable<Buffer>): Promise<void> {
    if (this.cause !== undefined) throw this.broken();
    const sink = this.outgoing.entry(header).on("error", () => {});
    let wake = (): void => {};
    const woken = (): Promise<void> => new Promise((resolve) => (wake = resolve));
    sink.on("drain", () => wake()).on("close", () => wake());
    let lacking = header.size ?? 0;
    const write = async (piece: Buffer): Promise<void> => {
      lacking -= piece.length;
      if (this.cause === undefined && !sink.write(piece)) await woken();
      await this.pace();
      if (this.cause !== undefined) throw this.broken();
    };
    try {
      for (const piece of pieces) await write(piece);
    } finally {
      while (lacking > 0) await write(ZEROS.subarray(0, lacking));
      sink.end(undefined);
      while (!sink.destroyed) await woken();
    }
  }

  private async pull<Item>(from: AsyncIterator<Item>): Promise<Item | undefined> {
    try {
      const next = await from.next();
      return next.done ? undefined : next.value;
    } catch (error) {
      throw new BrokenChannel(this.cause ?? messageOf(error));
    }
  }

  /** Leaving this loop early must not close `body`, since that would end the archive. */
  private async *pieces(body: AsyncIterator<unknown>, size: number): AsyncGenerator<Buffer> {
    for (let lacking = size; lacking > 0; ) {
      const piece = await this.pull(body);
      if (!Buffer.isBuffer(piece)) throw this.broken();
      lacking -= piece.length;
      yield piece;
      await this.pace();
    }
  }

  private async readMessage(body: AsyncIterator<unknown>, size: number): Promise<Message> {
    if (size > LONGEST_MESSAGE_BYTES) throw new BrokenChannel("a message is too long");
    const pieces = [];
    for await (const piece of this.pieces(body, size)) pieces.push(piece);
    try {
      return message.parse(JSON.parse(Buffer.concat(pieces).toString()));
    } catch {
      throw new BrokenChannel("a message is malformed");
    }
  }
}

function wireName(name: string): string {
  return name === "" ? FILE_PREFIX : `${FILE_PREFIX}/${name}`;
}
