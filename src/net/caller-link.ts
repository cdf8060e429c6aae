import type { Socket } from "node:net";
import { UserError } from "../base/errors.ts";
import { describePeer, isLocal, type Peer, type Standing } from "../protocol/link.ts";
import { Ration, STRANGER, USER } from "../protocol/rations.ts";
import { watchForSilence } from "./heartbeat.ts";
import { SocketLink } from "./socket-link.ts";
import { TransferChannel } from "./transfer-channel.ts";

/** Longer than any role's, so that the role is the first to give up. */
const LISTENER_BEAT_MS = 9000;

/** The listening end of a link, which bounds what its caller can cost. */
export class CallerLink extends SocketLink<unknown> {
  /** Throws if too many strangers from that account or address are waiting. The pool's own account has no limits. */
  constructor(
    socket: Socket,
    peer: Peer,
    private readonly isPoolAccount: boolean,
    caller = "a stranger",
  ) {
    super(socket, peer);
    if (isPoolAccount) return;
    this.limitTo(new Ration(`${caller} as ${describePeer(peer)}`, STRANGER));
    this.startDeadline();
  }

  /**
   * Gives the socket to one transfer. After that its caller is a stranger again, on the link that `next` gets. Such links
   * are counted apart, or the idle ones of a site behind one address would keep its new callers out.
   */
  toTransfer(next: (link: CallerLink) => void): TransferChannel {
    const { socket, peer, isPoolAccount } = this;
    return new TransferChannel(this.detach(), () => {
      try {
        next(new CallerLink(socket, peer, isPoolAccount, "a past transfer's caller"));
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        socket.destroy();
      }
    });
  }

  recognize(standing: Standing): void {
    this.limitTo(standing.kind === "user" && !this.isPoolAccount ? new Ration(standing.name, USER) : undefined);
    if (standing.kind !== "role" || isLocal(this.peer)) return;
    this.echoesBeats = true;
    watchForSilence(this.socket, LISTENER_BEAT_MS, false);
  }
}
