import type { Clock } from "../../base/clock.ts";
import type { Link, LinkListener, Peer } from "../../protocol/link.ts";

/** One end of a link within this process. Messages cross as they are, and take no time. */
export class DirectLink implements Link<unknown> {
  readonly isTrusted = true;
  /** Sees each message that this end sends. */
  tap: ((message: unknown) => void) | undefined;
  private other: DirectLink = this;
  private listener: LinkListener | undefined;
  private inbox: unknown[] = [];
  private closedBecause: string | undefined;
  private state: "open" | "frozen" | "closed" = "open";
  private isDue = false;

  private constructor(
    private readonly clock: Clock,
    readonly peer: Peer,
  ) {}

  /** Hands one end to the server, and returns the caller's. */
  static dial(clock: Clock, caller: Peer, accept: (link: Link<unknown>) => void): DirectLink {
    const [near, far] = [new DirectLink(clock, caller), new DirectLink(clock, caller)];
    [near.other, far.other] = [far, near];
    accept(far);
    return near;
  }

  listen(listener: LinkListener): void {
    this.listener = listener;
    this.wake();
  }

  pause(): void {
    this.listener = undefined;
  }

  send(message: unknown): void {
    if (this.state === "closed" || this.closedBecause !== undefined) return;
    this.tap?.(message);
    this.other.inbox.push(message);
    this.other.wake();
  }

  close(): void {
    this.state = "closed";
    this.other.closedBecause ??= "the other end closed the link";
    this.other.wake();
  }

  /** While this end is frozen, what comes for it waits. */
  setFrozen(isFrozen: boolean): void {
    if (this.state !== "closed") this.state = isFrozen ? "frozen" : "open";
    this.wake();
  }

  /** Breaks the link at both ends, and loses what is on its way. */
  cut(reason: string): void {
    for (const end of [this, this.other]) {
      [end.inbox, end.closedBecause] = [[], reason];
      end.wake();
    }
  }

  private wake(): void {
    if (this.isDue) return;
    this.isDue = true;
    this.clock.soon(this.deliver);
  }

  private readonly deliver = (): void => {
    this.isDue = false;
    while (this.state === "open" && this.listener && this.inbox.length > 0) this.listener.message(this.inbox.shift());
    if (this.state !== "open" || !this.listener || this.closedBecause === undefined) return;
    this.state = "closed";
    this.listener.closed(this.closedBecause);
  };
}
