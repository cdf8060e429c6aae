/** Who is at the other end of a link. */
export interface Peer {
  readonly account: string;
  readonly uid: number;
}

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
  /** Messages wait until there is a listener. A later one replaces it. */
  listen(listener: LinkListener): void;
  /** Holds messages back until the next `listen`. */
  pause(): void;
  send(message: Out): void;
  /** Delivers what was sent, then closes. */
  close(): void;
}

export type Dial = () => Promise<Link<unknown>>;
