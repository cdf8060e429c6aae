/** Somebody on this machine, whom the kernel names. */
export interface LocalPeer {
  readonly account: string;
  readonly uid: number;
}

/** The far end of a TLS connection. It is nobody until it has proved that it holds a token. */
export interface RemotePeer {
  readonly address: string;
  readonly isThisMachine: boolean;
  /** Known to both ends of this connection and to no other, so a proof that signs it is of no use elsewhere. */
  readonly binding: string;
  /** The names that DNS gives the address, and that lead back to it. */
  names(): Promise<string[]>;
  /** Breaks the connection, and tells the link's listener why. */
  cutOff(reason: string): void;
  whenGone(action: () => void): void;
}

export type Peer = LocalPeer | RemotePeer;

export function isLocal(peer: Peer): peer is LocalPeer {
  return "uid" in peer;
}

export function describePeer(peer: Peer): string {
  return isLocal(peer) ? peer.account : peer.address;
}

/** A token's id, and its signature of the connection's binding. */
export interface Proof {
  readonly token: string;
  readonly signature: string;
}

/** What a listener has taken its caller for, which decides how much the caller may send. */
export type Standing = { readonly kind: "role" | "transfer" } | { readonly kind: "user"; readonly name: string };

export const HUNG_UP = "the other end closed the connection";

export interface LinkListener {
  /** Whatever arrives is unchecked until its receiver has validated it. */
  message(message: unknown): void;
  /** Called once, unless this end closed the link itself. */
  closed(reason: string): void;
}

/** Messages in order, both ways. What is sent after the link has closed is dropped. */
export interface Link<Out> {
  readonly peer: Peer;
  /** Both ends are in this process, as in a simulation, so its messages need no validation. */
  readonly isTrusted?: boolean;
  /** What this end greets with, if it has dialled with a token. */
  readonly proof?: Proof;
  /** Ends the terms on which strangers are heard. Throws if the caller has too many links. */
  recognize?(standing: Standing): void;
  /** Messages wait until there is a listener. A later one replaces it. */
  listen(listener: LinkListener): void;
  /** Holds messages back until the next `listen`. */
  pause(): void;
  send(message: Out): void;
  /** Delivers what was sent, then closes. */
  close(): void;
}

export type Dial = () => Promise<Link<unknown>>;
