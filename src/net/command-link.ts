import { closeSync, readSync, writeSync } from "node:fs";
import { messageOf, systemCodeOf } from "../base/errors.ts";
import { localPeer, nothingAnswers, socketPathOf, type Trust, untrustedDaemon } from "../os/pool-account.ts";
import { awaitDescriptor, connectTo, peerUidOf } from "../os/system.ts";
import { HUNG_UP, type Link, type LinkListener, type LocalPeer } from "../protocol/link.ts";

const NEWLINE = 10;
const READ_BYTES = 256 * 1024;
/** The longest that a wait keeps the event loop from its other work. */
const TURN_MS = 5;
const HANG_UP_CODES: ReadonlySet<unknown> = new Set(["ECONNRESET", "EPIPE"]);

/** A command's way to a daemon on this machine. */
export async function dialAsCommand(address: string, isTrusted: Trust): Promise<CommandLink> {
  const connected = connectTo(socketPathOf(address));
  if (typeof connected === "string") throw nothingAnswers(address, connected);
  const peer = localPeer(peerUidOf(connected));
  if (isTrusted(peer.uid)) return new CommandLink(connected, peer);
  closeSync(connected);
  throw untrustedDaemon(address, peer);
}

/**
 * Speaks as `SocketLink` does, on a bare descriptor, since loading Node's sockets and streams would be a third of a
 * command's own time. It moves bytes only while somebody listens, so it is for questions and their answers.
 */
export class CommandLink implements Link<unknown> {
  private listener: LinkListener | undefined;
  private unsent: Buffer[] = [];
  private unread: Buffer[] = [];
  private isTurnDue = false;
  private isClosed = false;

  constructor(
    private readonly descriptor: number,
    readonly peer: LocalPeer,
  ) {}

  listen(listener: LinkListener): void {
    this.listener = listener;
    this.planTurn();
  }

  pause(): void {
    this.listener = undefined;
  }

  send(message: unknown): void {
    this.unsent.push(Buffer.from(`${JSON.stringify(message)}\n`));
  }

  close(): void {
    if (!this.isClosed) closeSync(this.descriptor);
    this.isClosed = true;
  }

  /** Gives up the descriptor, for another protocol to go on with. The daemon must have sent nothing since its answer. */
  detach(): number {
    this.isClosed = true;
    return this.descriptor;
  }

  cutOff(reason: string): void {
    this.close();
    this.listener?.closed(reason);
    this.pause();
  }

  private planTurn(): void {
    if (this.isTurnDue || !this.listener) return;
    this.isTurnDue = true;
    setImmediate(() => {
      this.isTurnDue = false;
      if (this.isClosed) this.cutOff(HUNG_UP);
      else if (this.listener) this.takeTurn(this.listener);
      this.planTurn();
    });
  }

  private takeTurn(listener: LinkListener): void {
    let message: unknown;
    try {
      if (!this.hasMessage) this.moveBytes();
      if (!this.hasMessage) return;
      message = this.takeMessage();
    } catch (error) {
      return this.cutOff(HANG_UP_CODES.has(systemCodeOf(error)) ? HUNG_UP : messageOf(error));
    }
    listener.message(message);
  }

  /** Nothing is read while a message is whole, so only the last piece can end one. */
  private get hasMessage(): boolean {
    return this.unread.at(-1)?.includes(NEWLINE) ?? false;
  }

  private takeMessage(): unknown {
    const bytes = Buffer.concat(this.unread);
    const end = bytes.indexOf(NEWLINE);
    this.unread = [bytes.subarray(end + 1)];
    return JSON.parse(bytes.toString("utf8", 0, end));
  }

  private moveBytes(): void {
    const [next] = this.unsent;
    const ready = awaitDescriptor(this.descriptor, next !== undefined, TURN_MS);
    if (ready === "readable") {
      const piece = Buffer.allocUnsafe(READ_BYTES);
      const length = readSync(this.descriptor, piece);
      if (length === 0) throw new Error(HUNG_UP);
      this.unread.push(piece.subarray(0, length));
    } else if (ready === "writable" && next) {
      const length = writeSync(this.descriptor, next);
      if (length === next.length) this.unsent.shift();
      else this.unsent[0] = next.subarray(length);
    }
  }
}
