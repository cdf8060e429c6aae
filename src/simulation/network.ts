import { Duplex } from "node:stream";
import type { Clock } from "../base/clock.ts";
import type { Link, LinkListener, Peer } from "../protocol/link.ts";
import type { Random } from "./random.ts";

/** A process on the network. Once its clock is stopped, nothing reaches it. */
export interface Node {
  readonly name: string;
  readonly peer: Peer;
  readonly clock: Clock;
  accept?(link: Link<unknown>): void;
}

type Arrival = { readonly json: string } | { readonly closedBecause: string };

const MAX_LATENCY_MS = 3;

/** Links that keep order and take a little time, and that can be cut or go silent. Messages cross as JSON. */
export class Network {
  private readonly nodes = new Map<string, Node>();
  private readonly ends = new Set<End>();
  private readonly isolated = new Set<string>();

  constructor(
    private readonly clock: Clock,
    private readonly random: Random,
  ) {}

  attach(node: Node): void {
    this.nodes.set(node.name, node);
  }

  /** The node has died. Its peers get what it had sent, and then find their links closed. */
  detach(name: string): void {
    this.nodes.delete(name);
    for (const end of this.ends) if (end.node.name === name) end.close();
  }

  async dial(from: Node, to: string): Promise<Link<unknown>> {
    const server = this.nodes.get(to);
    if (!server?.accept || !this.connects(from, server)) throw new Error(`nothing answers at ${to}`);
    const [near, far] = [new End(this, from, server.peer), new End(this, server, from.peer)];
    [near.other, far.other] = [far, near];
    this.ends.add(near).add(far);
    server.accept(far);
    return near;
  }

  /** Breaks the node's links, and loses what is on its way. */
  cut(name: string): void {
    for (const end of this.ends) {
      if (end.node.name === name || end.other?.node.name === name) end.break();
    }
  }

  /** Nothing gets through, and nobody is told, until `rejoin`. */
  isolate(name: string): void {
    this.isolated.add(name);
  }

  rejoin(name: string): void {
    if (this.isolated.delete(name)) this.cut(name);
  }

  carry(from: End, arrival: Arrival): void {
    const to = from.other;
    if (!to || !this.connects(from.node, to.node)) return;
    const nowMs = this.clock.monotonicMs();
    to.lastArrivalMs = Math.max(to.lastArrivalMs, nowMs + this.random.between(0, MAX_LATENCY_MS));
    to.underWay.push(arrival);
    to.node.clock.after(to.lastArrivalMs - nowMs, () => to.receive(to.underWay.shift() ?? arrival));
  }

  forget(end: End): void {
    this.ends.delete(end);
  }

  private connects(a: Node, b: Node): boolean {
    return !this.isolated.has(a.name) && !this.isolated.has(b.name);
  }
}

/** What a link becomes when it is given to a transfer. */
export function channelOf(link: Link<unknown>): Duplex {
  const channel = new Duplex({
    allowHalfOpen: false,
    read() {},
    write(bytes: Buffer, _encoding, done) {
      link.send(bytes.toString("base64"));
      done();
    },
    final(done) {
      link.close();
      done();
    },
    destroy(error, done) {
      link.close();
      done(error);
    },
  });
  link.listen({
    message: (text) => void channel.push(Buffer.from(String(text), "base64")),
    closed: () => void channel.push(null),
  });
  return channel.on("error", () => {});
}

class End implements Link<unknown> {
  other: End | undefined;
  lastArrivalMs = 0;
  /** In order, however the receiver's timers are put off. */
  readonly underWay: Arrival[] = [];
  private listener: LinkListener | undefined;
  private readonly inbox: Arrival[] = [];
  private isOpen = true;

  constructor(
    private readonly network: Network,
    readonly node: Node,
    readonly peer: Peer,
  ) {}

  listen(listener: LinkListener): void {
    this.listener = listener;
    if (this.inbox.length > 0) this.node.clock.soon(() => this.deliver());
  }

  pause(): void {
    this.listener = undefined;
  }

  send(message: unknown): void {
    if (this.isOpen && !this.inbox.some((arrival) => "closedBecause" in arrival)) {
      this.network.carry(this, { json: JSON.stringify(message) });
    }
  }

  close(): void {
    if (this.isOpen) this.network.carry(this, { closedBecause: "the other end closed the link" });
    this.isOpen = false;
    this.network.forget(this);
  }

  /** The listener hears of it when its node next runs. */
  break(): void {
    this.inbox.push({ closedBecause: "the link was cut" });
    this.node.clock.soon(() => this.deliver());
  }

  receive(arrival: Arrival): void {
    this.inbox.push(arrival);
    this.deliver();
  }

  private deliver(): void {
    while (this.isOpen && this.listener) {
      const arrival = this.inbox.shift();
      if (!arrival) return;
      if ("json" in arrival) {
        this.listener.message(JSON.parse(arrival.json));
      } else {
        this.isOpen = false;
        this.network.forget(this);
        this.listener.closed(arrival.closedBecause);
      }
    }
  }
}
