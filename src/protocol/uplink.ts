import type { z } from "zod";
import type { Cancel, Clock } from "../base/clock.ts";
import { messageOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { greet } from "./dialling.ts";
import type { Greeting, Welcome } from "./greeting.ts";
import type { Dial, Link } from "./link.ts";
import { follow } from "./serving.ts";

export interface UplinkOptions<In> {
  readonly clock: Clock;
  readonly log: Log;
  readonly dial: Dial;
  readonly greeting: Greeting;
  readonly schema: z.ZodType<In>;
  connected(): void;
  message(message: In): void;
  lost(): void;
}

const FIRST_RETRY_MS = 20;
const LONGEST_RETRY_MS = 1000;

/** A role's link to the manager, dialled again whenever it is lost. */
export class Uplink<In, Out> {
  private link: Link<Out> | undefined;
  private retryMs = FIRST_RETRY_MS;
  private cancelRetry: Cancel | undefined;
  private lastProblem = "";
  private closed = false;
  private epoch = 0;
  private aheadMs = 0;
  private readonly gathered: Out[] = [];
  private cancelGathering: Cancel | undefined;

  constructor(private readonly options: UplinkOptions<In>) {
    options.clock.soon(() => void this.connect());
  }

  get isUp(): boolean {
    return this.link !== undefined;
  }

  /** Why it is down, once that is known. */
  get problem(): string {
    return this.lastProblem;
  }

  /** The time by the manager's clock, which may differ from this machine's. */
  get managerNowMs(): number {
    return this.options.clock.nowMs() + this.aheadMs;
  }

  /** Dropped while the link is down: `connected` is the time to say everything again. */
  send(message: Out): void {
    this.flush();
    this.link?.send(message);
  }

  /** Goes out ahead of the next message, or alone after the delay. */
  sendWithin(delayMs: number, message: Out): void {
    if (!this.link) return;
    this.gathered.push(message);
    this.cancelGathering ??= this.options.clock.after(delayMs, () => this.flush());
  }

  /** Goes out ahead of the next message. To the manager, reading a message costs about as much as handling it. */
  sendWithNext(message: Out): void {
    if (this.link) this.gathered.push(message);
  }

  redial(reason: string): void {
    if (!this.link) return;
    this.link.close();
    this.link = undefined;
    this.flush();
    this.options.lost();
    this.retry(reason);
  }

  close(): void {
    this.closed = true;
    this.cancelRetry?.();
    this.link?.close();
    this.link = undefined;
  }

  private flush(): void {
    if (this.gathered.length === 0) return;
    this.cancelGathering?.();
    this.cancelGathering = undefined;
    for (const message of this.gathered.splice(0)) this.link?.send(message);
  }

  private async connect(): Promise<void> {
    const { dial, greeting, schema, log } = this.options;
    let link: Link<unknown>;
    try {
      link = await dial();
      this.acceptLeader(link, await greet(link, greeting));
    } catch (error) {
      return this.retry(messageOf(error));
    }
    if (this.closed) return link.close();
    log.info({}, "linked to the manager");
    this.link = link;
    this.lastProblem = "";
    this.options.connected();
    const handle = (message: In): void => {
      this.retryMs = FIRST_RETRY_MS;
      this.options.message(message);
    };
    follow(link, schema, handle, (reason) => this.redial(reason));
  }

  /** A deposed leader may answer for a moment yet, but what it orders is void. */
  private acceptLeader(link: Link<unknown>, { name, leader }: Welcome): void {
    if (!leader) return;
    if (leader.epoch < this.epoch) {
      link.close();
      throw new Error(`${name} leads in epoch ${leader.epoch}, but another manager has led in ${this.epoch}`);
    }
    this.epoch = leader.epoch;
    this.aheadMs = leader.nowMs - this.options.clock.nowMs();
  }

  private retry(problem: string): void {
    if (this.closed) return;
    if (problem !== this.lastProblem) this.options.log.warn({ problem }, "no link to the manager");
    this.lastProblem = problem;
    this.cancelRetry = this.options.clock.after(this.retryMs, () => void this.connect());
    this.retryMs = Math.min(LONGEST_RETRY_MS, 1.3 * this.retryMs);
  }
}
