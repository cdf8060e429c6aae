import { createHash } from "node:crypto";
import type { Duplex } from "node:stream";
import type { Limit } from "../protocol/limits.ts";
import { HUNG_UP } from "../protocol/link.ts";
import { Cipher, MAX_OVERHEAD_BYTES } from "./cipher.ts";
import { encode, Incoming, malformed, type WireValue } from "./values.ts";

const HEADER_BYTES = 5;
const MAX_PACKET_BYTES = 2 ** 20;
/** What keeping a packet costs, so that a flood of empty ones counts for the memory that it takes. */
const MIN_PACKET_COST = 256;
const SENT_PACKET_BYTES = 64 * 1024;

/** The connection has ended, or has been given up. */
export class Disconnected extends Error {}

/** Messages over a connection, in packets, in clear and then encrypted. Its limit bounds their size and their time. */
export class Channel {
  /** Of what the client has sent and the server still keeps, beyond the message in hand. */
  private keptBytes = 0;
  private readonly chunks: AsyncIterator<Buffer>;
  private unread: Buffer = Buffer.alloc(0);
  private clear = { sent: createHash("sha256"), received: createHash("sha256") };
  private ciphers: { readonly sending: Cipher; readonly receiving: Cipher } | undefined;

  constructor(
    private readonly socket: Duplex,
    private limit: Limit,
  ) {
    socket.on("error", () => {});
    this.chunks = socket[Symbol.asyncIterator]();
  }

  changeLimit(limit: Limit): void {
    this.limit.giveBack();
    this.limit = limit;
  }

  /** Counts what the server keeps for the client against its limit. False if that is now too much. */
  keep(bytes: number): boolean {
    this.keptBytes += bytes;
    return this.limit.hold(this.keptBytes);
  }

  keepNothing(): void {
    this.keep(-this.keptBytes);
  }

  /** What was said to a shared port is no part of the conversation. */
  forgetHistory(): void {
    this.clear = { sent: createHash("sha256"), received: createHash("sha256") };
  }

  encrypt(key: Buffer): void {
    const [sent, received] = [this.clear.sent.digest(), this.clear.received.digest()];
    this.ciphers = {
      sending: new Cipher(key, Buffer.concat([sent, received])),
      receiving: new Cipher(key, Buffer.concat([received, sent])),
    };
  }

  /** The next message, which must have arrived whole within the limit's timeout. */
  receive(): Promise<Incoming> {
    return this.inTime("send a message", async () => {
      const { maxMessageBytes } = this.limit.terms;
      const payloads: Buffer[] = [];
      for (let isLast = false, bytes = 0; !isLast; ) {
        const header = await this.read(HEADER_BYTES);
        const length = header.readUInt32BE(1);
        isLast = header[0] === 1;
        bytes += Math.max(HEADER_BYTES + length, MIN_PACKET_COST);
        if (!isLast && header[0] !== 0) throw malformed("it is not in packets");
        if (length > MAX_PACKET_BYTES + MAX_OVERHEAD_BYTES) throw malformed("a packet is over 1 MiB");
        if (bytes > maxMessageBytes) throw malformed(`it is over ${maxMessageBytes} bytes`);
        if (!this.limit.hold(this.keptBytes + bytes)) throw new Disconnected("the caller has too much data waiting");
        const payload = await this.read(length);
        if (!this.ciphers) this.clear.received.update(header).update(payload);
        payloads.push(this.ciphers?.receiving.open(header, payload) ?? payload);
      }
      return new Incoming(Buffer.concat(payloads), this.ciphers !== undefined);
    });
  }

  get isEncrypted(): boolean {
    return this.ciphers !== undefined;
  }

  /** A piece of a file. In clear that is so many bare bytes, and otherwise a message of the sender's choosing. */
  async receiveBytes(length: number): Promise<Buffer> {
    return this.ciphers ? (await this.receive()).rest() : this.inTime("send a file", () => this.read(length));
  }

  sendBytes(bytes: Buffer): Promise<void> {
    return this.write(this.ciphers ? this.packetsFor(bytes, true) : [bytes]);
  }

  /** Sends a message, or the end of one. */
  send(...values: WireValue[]): Promise<void> {
    return this.write(this.packetsOf(values, true));
  }

  /** Sends part of a message that goes on. */
  sendPart(values: readonly WireValue[]): Promise<void> {
    return this.write(values.length > 0 ? this.packetsOf(values, false) : []);
  }

  /** Sends each as a message of its own. */
  sendEach(messages: readonly WireValue[]): Promise<void> {
    return this.write(messages.flatMap((value) => this.packetsOf([value], true)));
  }

  /** Delivers what was sent, and then closes. */
  async close(): Promise<void> {
    const flushed = new Promise((resolve) => (this.socket.destroyed ? resolve(undefined) : this.socket.end(resolve)));
    await this.inTime("read its answer", () => flushed).catch(() => {});
    this.socket.destroy();
    this.limit.giveBack();
  }

  private packetsOf(values: readonly WireValue[], endsMessage: boolean): Buffer[] {
    return this.packetsFor(encode(values, this.isEncrypted), endsMessage);
  }

  private packetsFor(bytes: Buffer, endsMessage: boolean): Buffer[] {
    const packets: Buffer[] = [];
    for (let at = 0; at === 0 || at < bytes.length; at += SENT_PACKET_BYTES) {
      const plain = bytes.subarray(at, at + SENT_PACKET_BYTES);
      const header = Buffer.alloc(HEADER_BYTES);
      header[0] = Number(endsMessage && at + plain.length === bytes.length);
      header.writeUInt32BE(plain.length + (this.ciphers?.sending.overheadBytes ?? 0), 1);
      if (!this.ciphers) this.clear.sent.update(header).update(plain);
      packets.push(header, this.ciphers?.sending.seal(header, plain) ?? plain);
    }
    return packets;
  }

  private write(packets: readonly Buffer[]): Promise<void> {
    const written = new Promise<void>((resolve, reject) => {
      this.socket.write(Buffer.concat(packets), (error) => (error ? reject(new Disconnected(HUNG_UP)) : resolve()));
    });
    return this.inTime("read its answer", () => written);
  }

  private async read(length: number): Promise<Buffer> {
    const pieces = [this.unread];
    for (let have = this.unread.length; have < length; ) {
      const next = await this.chunks.next().catch(() => undefined);
      if (!next || next.done) throw new Disconnected(HUNG_UP);
      pieces.push(next.value);
      have += next.value.length;
    }
    const bytes = pieces.length > 1 ? Buffer.concat(pieces) : this.unread;
    this.unread = bytes.subarray(length);
    return bytes.subarray(0, length);
  }

  private async inTime<Result>(what: string, work: () => Promise<Result>): Promise<Result> {
    const { timeoutMs } = this.limit.terms;
    let timer: NodeJS.Timeout | undefined;
    const lateness = new Promise<never>((_resolve, reject) => {
      timer = setTimeout(() => {
        reject(new Disconnected(`it took over ${timeoutMs / 1000} s to ${what}`));
        this.socket.destroy();
      }, timeoutMs);
    });
    try {
      return await Promise.race([work(), lateness]);
    } finally {
      clearTimeout(timer);
    }
  }
}
