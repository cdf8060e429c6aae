import type { Cancel, Clock } from "../base/clock.ts";
import { messageOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { Stop } from "../protocol/role-messages.ts";
import type { RoleProcess } from "./role-process.ts";
import type { Role } from "./roles.ts";

export type StopMode = Stop | "kill";

export interface RoleSupervisorOptions {
  readonly role: Role;
  readonly clock: Clock;
  readonly log: Log;
  launch(): RoleProcess;
  readonly timeoutMs: (pace: "graceful" | "fast") => number;
  /** Asks for `advance` to be called soon, on this post and on those that wait for it. */
  changed(): void;
}

interface Holder {
  readonly process: RoleProcess;
  readonly startedMs: number;
  told?: StopMode;
  cancelTimeout?: Cancel;
}

const FIRST_RESTART_DELAY_MS = 50;
/** The whole pool waits for its manager, whose troubles with its store may end at any moment. */
const MAX_RESTART_DELAY_MS: Readonly<Record<Role, number>> = { manager: 3000, access: 30_000, agent: 30_000 };
/** A role that has run for this long is not in a crash loop. */
const STEADY_MS = 5000;
const HAND_OVER_TIMEOUT_MS = 3000;
/** Once one of these is given, only a later one in the list can take its place. */
const FINAL_ORDERS: readonly StopMode[] = ["graceful", "fast", "kill"];
const CLEAN_EXIT = "status 0";

/** The place of one role: it is filled while the role is wanted, and filled again whenever its process ends. */
export class RoleSupervisor {
  private isWanted = false;
  private holder: Holder | undefined;
  /** Carried out once the posts in `after` have seen theirs through. */
  private dismissal: { readonly order: StopMode; readonly after: readonly RoleSupervisor[] } | undefined;
  private cancelDelay: Cancel | undefined;
  private delayMs = FIRST_RESTART_DELAY_MS;

  constructor(private readonly options: RoleSupervisorOptions) {}

  get process(): RoleProcess | undefined {
    return this.holder?.process;
  }

  get order(): StopMode | undefined {
    return this.dismissal?.order;
  }

  /** Its process is about to make way for another, with no jobs to wait for. */
  get isChangingHands(): boolean {
    const { order, after = [] } = this.dismissal ?? {};
    return order === "handOver" && after.every((post) => !post.order || post.isChangingHands);
  }

  /** It has a process that has not begun to stop, or that waits for its jobs to finish. */
  get isAtWork(): boolean {
    return this.holder !== undefined && (this.holder.told ?? "peaceful") === "peaceful";
  }

  get isVacant(): boolean {
    return !this.isWanted && !this.holder && !this.dismissal;
  }

  /** Also takes back a dismissal, as far as that can be done, and ends the pause after a crash. */
  fill(): void {
    if (!this.isWanted) {
      if (!this.holder?.told) this.dismissal = undefined;
      else if (this.order === "peaceful") this.renew("handOver", []);
    }
    this.isWanted = true;
    this.endDelay();
  }

  vacate(order: StopMode, after: readonly RoleSupervisor[]): void {
    this.isWanted = false;
    this.renew(order, after);
  }

  /** Ends the present process. Another follows if the role is wanted. */
  renew(order: StopMode, after: readonly RoleSupervisor[]): void {
    const standing = this.order ?? order;
    const stronger = FINAL_ORDERS.indexOf(standing) > FINAL_ORDERS.indexOf(order) ? standing : order;
    // The jobs of an agent that has crashed run on, so one more agent is started to stop them.
    const hasOrphans = this.options.role === "agent" && this.cancelDelay && order !== "kill" && order !== "handOver";
    this.dismissal = this.holder || this.dismissal || hasOrphans ? { order: stronger, after } : undefined;
    this.endDelay();
  }

  advance(): void {
    if (!this.holder && !this.cancelDelay && !this.isVacant) this.launch();
    const { holder, dismissal } = this;
    if (holder && dismissal && holder.told !== dismissal.order && dismissal.after.every(({ order }) => !order))
      this.tell(holder, dismissal.order);
  }

  private endDelay(): void {
    this.cancelDelay?.();
    this.cancelDelay = undefined;
    this.options.changed();
  }

  private launch(): void {
    const { role, clock, log } = this.options;
    const holder = { process: this.options.launch(), startedMs: clock.monotonicMs() };
    this.holder = holder;
    holder.process.ready.catch((error: unknown) =>
      log.error({ role, problem: messageOf(error) }, "a role could not start"),
    );
    void holder.process.exited.then((how) => this.ended(holder, how));
  }

  /** A role that outstays a graceful stop gets a fast one, and one that outstays that is killed. */
  private tell(holder: Holder, order: StopMode): void {
    const { clock, timeoutMs } = this.options;
    // Nothing can call a hand-over back, so the next process is the one to stop the jobs.
    if (holder.told === "handOver" && order !== "kill") return;
    holder.told = order;
    holder.cancelTimeout?.();
    holder.process.stop(order);
    const kill = (): void => holder.process.stop("kill");
    if (order === "graceful") holder.cancelTimeout = clock.after(timeoutMs(order), () => this.renew("fast", []));
    else if (order === "fast") holder.cancelTimeout = clock.after(timeoutMs(order), kill);
    else if (order === "handOver") holder.cancelTimeout = clock.after(HAND_OVER_TIMEOUT_MS, kill);
  }

  private ended({ told, startedMs, cancelTimeout }: Holder, how: string): void {
    const { role, clock, log } = this.options;
    cancelTimeout?.();
    this.holder = undefined;
    const crashed = told === undefined || (told === "peaceful" && how !== CLEAN_EXIT);
    // An agent's jobs outlive it, so an order that it has not carried out passes to the next one.
    if (role !== "agent" || (told === this.order && !crashed)) this.dismissal = undefined;
    if (crashed && !this.isVacant) {
      if (clock.monotonicMs() - startedMs >= STEADY_MS) this.delayMs = FIRST_RESTART_DELAY_MS;
      log.error({ role, how, delayMs: this.delayMs }, "a role ended, and will be started again");
      this.cancelDelay = clock.after(this.delayMs, () => this.endDelay());
      this.delayMs = Math.min(MAX_RESTART_DELAY_MS[role], 2 * this.delayMs);
    }
    this.options.changed();
  }
}
