import type { Duplex } from "node:stream";
import { compiled } from "../protocol/serving.ts";
import { pacer } from "./disk.ts";
import { type FileHeader, type Folder, type Frame, frame, type Link, type Message, type Verdict } from "./messages.ts";
import { BrokenChannel, Wire } from "./wire.ts";

const LENGTH_BYTES = 4;
const LONGEST_FRAME_BYTES = 16 << 20;
const ZEROS = Buffer.alloc(64 * 1024);

export type Entry = Folder | Link | ({ readonly kind: "file"; readonly pieces: AsyncIterable<Buffer> } & FileHeader);

export function isEntry(heard: Message | Entry): heard is Entry {
  return heard.kind === "file" || heard.kind === "folder" || heard.kind === "link";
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
    peer.hangUp("the transfer is over");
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

/** Messages and files over a channel. Each frame is a length and JSON, and a file's contents follow its frame. */
export class Conversation {
  private readonly wire: Wire;
  private readonly pace = pacer();
  /** Of the last file that was heard. */
  private unreadBytes = 0;

  constructor(channel: Duplex) {
    this.wire = new Wire(channel);
  }

  say(said: Frame): Promise<void> {
    const text = JSON.stringify(said);
    const bytes = Buffer.allocUnsafe(LENGTH_BYTES + Buffer.byteLength(text));
    bytes.writeUInt32BE(bytes.write(text, LENGTH_BYTES));
    return this.wire.write(bytes);
  }

  async sendFolder(name: string, mode: number): Promise<void> {
    await this.say({ kind: "folder", name, mode: mode | 0o700 });
    await this.pace();
  }

  /** If the pieces fail or fall short, the file is filled up with zeros, so that the exchange can go on. */
  async sendFile({ name, mode, size }: FileHeader, pieces: Iterable<Buffer>): Promise<void> {
    await this.say({ kind: "file", name, mode, size });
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

  /** Has the last word, and leaves it to the peer to hang up: closing first could lose what is still on its way. */
  async conclude(verdict: Verdict): Promise<void> {
    await untilBroken(() => this.say({ kind: "done", ...verdict }));
    await this.wire.outwait();
  }

  /** Skips what is left of the previous file. */
  async hear(): Promise<Message | Entry> {
    while (this.unreadBytes > 0) await this.nextPiece();
    await this.pace();
    const length = (await this.wire.readExactly(LENGTH_BYTES)).readUInt32BE();
    if (length > LONGEST_FRAME_BYTES) throw new BrokenChannel("a message is too long");
    const heard = parseFrame(await this.wire.readExactly(length));
    if (heard.kind !== "file") return heard;
    this.unreadBytes = heard.size;
    return { ...heard, pieces: this.pieces() };
  }

  async expect<Kind extends (Message | Entry)["kind"]>(kind: Kind): Promise<Extract<Message | Entry, { kind: Kind }>> {
    const heard = await this.hear();
    if (heard.kind !== kind) throw new BrokenChannel(`expected ${kind}, but got ${heard.kind}`);
    return heard as Extract<Message | Entry, { kind: Kind }>;
  }

  hangUp(cause: string): void {
    this.wire.hangUp(cause);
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
