import type { Socket } from "node:net";
import { Duplex } from "node:stream";
import { UserError } from "../base/errors.ts";
import { Limit, UNAUTHENTICATED, USER } from "../protocol/limits.ts";
import { type CallerKind, describePeer, isLocal, type Peer } from "../protocol/link.ts";
import { watchForSilence } from "./heartbeat.ts";
import { SocketLink } from "./socket-link.ts";

const LENGTH_BYTES = 4;
const END = Buffer.alloc(LENGTH_BYTES);
/** How long the other end has to agree that a transfer is over. */
const PARTING_MS = 2000;
const BUFFER_BYTES = 256 * 1024;

/**
 * One transfer's use of a socket. Its bytes travel in pieces, each after its length, and an empty piece ends them. So the
 * socket can serve the next transfer, which for a small sandbox would cost less than a new connection does.
 */
export class TransferChannel extends Duplex {
  private partialLength = Buffer.alloc(0);
  /** Of the piece that is arriving. */
  private lackingBytes = 0;
  private hasSaidEnd = false;
  private hasHeardEnd = false;
  private parting: NodeJS.Timeout | undefined;

  /** `freed` gets the socket back, paused, once this channel is destroyed and both ends have finished with it. */
  constructor(
    private readonly socket: Socket,
    private readonly freed: () => void,
  ) {
    super({ allowHalfOpen: false, highWaterMark: BUFFER_BYTES });
    // Nobody listens to a channel that waits for its turn.
    this.on("error", () => {});
    socket.on("data", this.onData).on("error", this.onError).on("close", this.onClose).resume();
    if (socket.destroyed) this.onClose();
  }

  get bytesRead(): number {
    return this.socket.bytesRead;
  }

  get bytesWritten(): number {
    return this.socket.bytesWritten;
  }

  override _read(): void {
    if (!this.hasHeardEnd) this.socket.resume();
  }

  override _writev(batch: { chunk: Buffer }[], done: () => void): void {
    const { socket } = this;
    const length = Buffer.allocUnsafe(LENGTH_BYTES);
    length.writeUInt32BE(batch.reduce((sum, { chunk }) => sum + chunk.length, 0));
    if (!socket.writable || length.equals(END)) return done();
    socket.cork();
    socket.write(length);
    for (const [index, { chunk }] of batch.entries())
      socket.write(chunk, index === batch.length - 1 ? () => done() : undefined);
    socket.uncork();
  }

  override _final(done: () => void): void {
    this.sayEnd();
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    // With bytes still to go, this is an abort, and the other end may be frozen. TLS is slow to write even the end.
    if (error || (!this.hasSaidEnd && this.socket.writableLength > 0)) this.socket.destroy();
    this.sayEnd();
    if (this.hasHeardEnd) this.free();
    else if (!this.socket.destroyed) {
      this.parting = setTimeout(() => this.socket.destroy(), PARTING_MS).unref();
      this.socket.resume();
    }
    done(error);
  }

  private readonly onData = (chunk: Buffer): void => {
    const bytes = this.partialLength.length > 0 ? Buffer.concat([this.partialLength, chunk]) : chunk;
    let at = 0;
    while (this.lackingBytes > 0 ? at < bytes.length : at + LENGTH_BYTES <= bytes.length) {
      if (this.lackingBytes > 0) {
        const piece = bytes.subarray(at, at + this.lackingBytes);
        at += piece.length;
        this.lackingBytes -= piece.length;
        if (!this.destroyed && !this.push(piece)) this.socket.pause();
      } else {
        this.lackingBytes = bytes.readUInt32BE(at);
        at += LENGTH_BYTES;
        if (this.lackingBytes === 0) return this.hearEnd(bytes.subarray(at));
      }
    }
    this.partialLength = Buffer.from(bytes.subarray(at));
  };

  private readonly onError = (error: Error): void => void this.destroy(error);

  /** What has arrived can still be read. */
  private readonly onClose = (): void => {
    clearTimeout(this.parting);
    if (!this.hasHeardEnd) this.push(null);
  };

  private hearEnd(rest: Buffer): void {
    this.hasHeardEnd = true;
    this.socket.pause().off("data", this.onData);
    if (rest.length > 0) this.socket.unshift(rest);
    if (this.destroyed) this.free();
    else this.push(null);
  }

  private sayEnd(): void {
    if (!this.hasSaidEnd && this.socket.writable) this.socket.write(END);
    this.hasSaidEnd = true;
  }

  private free(): void {
    clearTimeout(this.parting);
    if (this.socket.destroyed) return;
    this.socket.off("error", this.onError).off("close", this.onClose);
    this.freed();
  }
}

/** Longer than any role's, so that the role is the first to give up. */
const LISTENER_BEAT_MS = 9000;

/** The listening end of a link, which bounds what its caller can cost. */
export class CallerLink extends SocketLink<unknown> {
  /** Throws if too many unauthenticated callers from that account or address are waiting. The pool's own account has no limits. */
  constructor(
    socket: Socket,
    peer: Peer,
    private readonly isPoolAccount: boolean,
    caller = "an unauthenticated caller",
  ) {
    super(socket, peer);
    if (isPoolAccount) return;
    this.limitTo(new Limit(`${caller} from ${describePeer(peer)}`, UNAUTHENTICATED));
    this.startDeadline();
  }

  /**
   * Gives the socket to one transfer. After that its caller must authenticate again, on the link that `next` gets. Such
   * links are counted apart, or the idle ones of a site behind one address would keep its new callers out.
   */
  toTransfer(next: (link: CallerLink) => void): TransferChannel {
    const { socket, peer, isPoolAccount } = this;
    return new TransferChannel(this.detach(), () => {
      try {
        next(new CallerLink(socket, peer, isPoolAccount, "an idle transfer link"));
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        socket.destroy();
      }
    });
  }

  recognize(callerKind: CallerKind): void {
    this.limitTo(callerKind.kind === "user" && !this.isPoolAccount ? new Limit(callerKind.name, USER) : undefined);
    if (callerKind.kind !== "role" || isLocal(this.peer)) return;
    this.echoesBeats = true;
    watchForSilence(this.socket, LISTENER_BEAT_MS, false);
  }
}
