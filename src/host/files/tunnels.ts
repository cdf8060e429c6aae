import { Duplex } from "node:stream";

export type TunnelFrame = { readonly id: number } & (
  | { readonly kind: "data"; readonly pieces: readonly Uint8Array[] }
  /** The last data has been read, so more may come. */
  | { readonly kind: "more" }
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

/** One batch is under way at a time, so a slow channel holds up neither memory nor the other channels. */
class Tunnel extends Duplex {
  private delivered: (() => void) | undefined;
  private owesMore = false;

  constructor(
    private readonly id: number,
    private readonly send: (frame: TunnelFrame) => void,
  ) {
    super({ highWaterMark: 256 * 1024 });
  }

  receive(frame: TunnelFrame): void {
    switch (frame.kind) {
      case "data":
        this.owesMore = true;
        if (frame.pieces.map((piece) => this.push(piece)).every(Boolean)) this._read();
        return;
      case "more": {
        const { delivered } = this;
        this.delivered = undefined;
        return delivered?.();
      }
      case "end":
        this.push(null);
    }
  }

  override _read(): void {
    if (this.owesMore) this.send({ kind: "more", id: this.id });
    this.owesMore = false;
  }

  override _writev(batch: { chunk: Buffer }[], delivered: () => void): void {
    this.delivered = delivered;
    this.send({ kind: "data", id: this.id, pieces: batch.map(({ chunk }) => chunk) });
  }

  override _final(done: () => void): void {
    this.send({ kind: "end", id: this.id });
    done();
  }
}
