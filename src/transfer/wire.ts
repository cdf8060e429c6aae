import type { Duplex } from "node:stream";

/** In each direction. A small sandbox fits, and so crosses in one write. */
const MOST_WAITING_BYTES = 256 * 1024;

/** The channel closed or failed, or the peer talked nonsense. It has no errno, so it never passes for a file's fault. */
export class BrokenChannel extends Error {
  constructor(cause: string) {
    super(`the file transfer broke off: ${cause}`);
  }
}

/** A channel's bytes, for one reader and one writer that await them. */
export class Wire {
  private readonly arrived: Buffer[] = [];
  private arrivedBytes = 0;
  private isDeaf = false;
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
  async read(mostBytes: number): Promise<Buffer> {
    for (;;) {
      const [first] = this.arrived;
      if (first) return this.take(first, mostBytes);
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
    if (channel.write(bytes) || channel.writableLength < MOST_WAITING_BYTES) return;
    await new Promise<void>((wake) => (this.wakeWriter = wake));
    this.requireOpen();
  }

  /** Drops whatever the peer still sends, until it hangs up. */
  async outwait(): Promise<void> {
    this.isDeaf = true;
    this.channel.resume();
    while (this.cause === undefined) await new Promise<void>((wake) => (this.wakeReader = wake));
  }

  hangUp(cause: string): void {
    this.arrived.length = 0;
    this.isDeaf = true;
    this.end(cause);
    this.channel.destroy();
  }

  private receive(bytes: Buffer): void {
    if (this.isDeaf || bytes.length === 0) return;
    this.arrived.push(bytes);
    this.arrivedBytes += bytes.length;
    if (this.arrivedBytes >= MOST_WAITING_BYTES) this.channel.pause();
    this.wakeReader?.();
  }

  private take(first: Buffer, mostBytes: number): Buffer {
    const isWhole = first.length <= mostBytes;
    if (isWhole) this.arrived.shift();
    else this.arrived[0] = first.subarray(mostBytes);
    const taken = isWhole ? first : first.subarray(0, mostBytes);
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
