import { Duplex } from "node:stream";

const WINDOW_BYTES = 1 << 20;

export type TunnelFrame = { readonly id: number } & (
  | { readonly kind: "data"; readonly bytes: Uint8Array }
  /** This many bytes have been read, so as many more may come. */
  | { readonly kind: "read"; readonly bytes: number }
  | { readonly kind: "end" }
);

/**
 * Carries channels between a daemon and its helper, over their one link for messages. A socket could be handed over,
 * but a TLS session cannot.
 */
export class Tunnels {
  private readonly open = new Map<number, Tunnel>();

  constructor(private readonly send: (frame: TunnelFrame) => void) {}

  create(id: number): Duplex {
    const tunnel = new Tunnel(id, this.send);
    this.open.set(id, tunnel);
    return tunnel.once("close", () => this.open.delete(id));
  }

  receive(frame: TunnelFrame): void {
    this.open.get(frame.id)?.receive(frame);
  }
}

/** Only a window's worth is under way, so a slow channel holds up neither memory nor the other channels. */
class Tunnel extends Duplex {
  private sentUnreadBytes = 0;
  private readUnreportedBytes = 0;
  private blockedWrite: (() => void) | undefined;

  constructor(
    private readonly id: number,
    private readonly send: (frame: TunnelFrame) => void,
  ) {
    super({ highWaterMark: WINDOW_BYTES / 4 });
  }

  receive(frame: TunnelFrame): void {
    switch (frame.kind) {
      case "data":
        this.readUnreportedBytes += frame.bytes.length;
        if (this.push(frame.bytes)) this._read();
        return;
      case "read":
        this.sentUnreadBytes -= frame.bytes;
        return this.releaseWrite();
      case "end":
        this.push(null);
    }
  }

  override _read(): void {
    if (this.readUnreportedBytes < WINDOW_BYTES / 2) return;
    this.send({ kind: "read", id: this.id, bytes: this.readUnreportedBytes });
    this.readUnreportedBytes = 0;
  }

  override _writev(batch: { chunk: Buffer }[], done: () => void): void {
    const bytes = Buffer.concat(batch.map(({ chunk }) => chunk));
    this.send({ kind: "data", id: this.id, bytes });
    this.sentUnreadBytes += bytes.length;
    // TLS delivers 16 KiB at a time, and a frame costs more than copying that. So the rest of this turn's go as one.
    setImmediate(() => {
      this.blockedWrite = done;
      this.releaseWrite();
    });
  }

  override _final(done: () => void): void {
    this.send({ kind: "end", id: this.id });
    done();
  }

  private releaseWrite(): void {
    if (this.sentUnreadBytes >= WINDOW_BYTES) return;
    const done = this.blockedWrite;
    this.blockedWrite = undefined;
    done?.();
  }
}
