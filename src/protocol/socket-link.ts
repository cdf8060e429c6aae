import type { Socket } from "node:net";
import type { Link, LinkListener, Peer } from "./link.ts";

const NEWLINE = 10;

/** A link over a socket: one line of JSON a message. What is sent in one turn goes out in one write. */
export class SocketLink<Out> implements Link<Out> {
  private listener: LinkListener | undefined;
  /** The start of a message whose end has not arrived. */
  private partial: Buffer[] = [];
  private partialBytes = 0;
  private unread: Buffer[] = [];
  private outgoing = "";
  private delivering = false;
  private endedBecause: string | undefined;
  private closed = false;

  constructor(
    readonly socket: Socket,
    readonly peer: Peer,
    private readonly mostMessageMiB: number,
  ) {
    socket.on("data", this.onData);
    socket.on("error", (error) => this.end(error.message));
    socket.on("close", () => this.end("the other end closed the connection"));
  }

  listen(listener: LinkListener): void {
    this.listener = listener;
    if (this.socket.isPaused()) this.socket.resume();
    this.deliver();
  }

  pause(): void {
    this.listener = undefined;
  }

  send(message: Out): void {
    if (this.closed) return;
    if (!this.outgoing) process.nextTick(() => this.flush());
    this.outgoing += `${JSON.stringify(message)}\n`;
  }

  close(): void {
    if (this.closed) return;
    this.flush();
    this.closed = true;
    this.socket.destroySoon();
  }

  /** Gives up the socket, paused and with its unread bytes put back, for another protocol to go on with. */
  detach(): Socket {
    this.flush();
    this.closed = true;
    this.socket.pause().off("data", this.onData);
    if (this.unread.length > 0) this.socket.unshift(Buffer.concat(this.unread));
    return this.socket;
  }

  private readonly onData = (chunk: Buffer): void => {
    if (this.closed) return;
    this.unread.push(chunk);
    if (this.listener) this.deliver();
    else this.socket.pause();
  };

  private flush(): void {
    if (this.outgoing && this.socket.writable) this.socket.write(this.outgoing);
    this.outgoing = "";
  }

  private end(reason: string): void {
    this.endedBecause ??= reason;
    this.deliver();
  }

  private deliver(): void {
    if (this.delivering) return;
    this.delivering = true;
    while (this.listener && !this.closed) {
      const chunk = this.unread.shift();
      if (chunk) this.take(chunk, this.listener);
      else if (this.endedBecause === undefined) break;
      else this.fail(this.listener, this.endedBecause);
    }
    this.delivering = false;
  }

  /** Delivers the message that ends in this chunk, if one does. */
  private take(chunk: Buffer, listener: LinkListener): void {
    const end = chunk.indexOf(NEWLINE);
    if (end < 0) {
      this.partial.push(chunk);
      this.partialBytes += chunk.length;
      if (this.partialBytes > this.mostMessageMiB * 2 ** 20)
        this.fail(listener, `a message is over ${this.mostMessageMiB} MiB`);
      return;
    }
    if (end + 1 < chunk.length) this.unread.unshift(chunk.subarray(end + 1));
    const line =
      this.partial.length > 0
        ? Buffer.concat([...this.partial, chunk.subarray(0, end)]).toString()
        : chunk.toString("utf8", 0, end);
    this.partial = [];
    this.partialBytes = 0;
    let message: unknown;
    try {
      message = JSON.parse(line);
    } catch {
      return this.fail(listener, "a message is not JSON");
    }
    listener.message(message);
  }

  private fail(listener: LinkListener, reason: string): void {
    this.closed = true;
    this.socket.destroy();
    listener.closed(reason);
  }
}
