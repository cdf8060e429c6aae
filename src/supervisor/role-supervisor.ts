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
  /** Asks for `advance` to be called soon, for this role and for those that wait for it. */
  changed(): void;
}

interface Child {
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

/** Keeps one process running while its role is wanted, and starts another, after a growing delay, whenever it crashes. */
export class RoleSupervisor {
  private isWanted = false;
  private child: Child | undefined;
  /** Carried out once the roles in `after` have carried out theirs. */
  private pendingStop: { readonly order: StopMode; readonly after: readonly RoleSupervisor[] } | undefined;
  private cancelDelay: Cancel | undefined;
  private delayMs = FIRST_RESTART_DELAY_MS;

  constructor(private readonly options: RoleSupervisorOptions) {}

  get process(): RoleProcess | undefined {
    return this.child?.process;
  }

  /** On the monotonic clock. */
  get startedMs(): number | undefined {
    return this.child?.startedMs;
  }

  get order(): StopMode | undefined {
    return this.pendingStop?.order;
  }

  /** Its process is about to make way for another, with no jobs to wait for. */
  get isHandingOver(): boolean {
    const { order, after = [] } = this.pendingStop ?? {};
    return order === "handOver" && after.every((other) => !other.order || other.isHandingOver);
  }

  /** It has a process that has not begun to stop, or that waits for its jobs to finish. */
  get isRunning(): boolean {
    return this.child !== undefined && (this.child.told ?? "peaceful") === "peaceful";
  }

  get isStopped(): boolean {
    return !this.isWanted && !this.child && !this.pendingStop;
  }

  /** Also cancels a pending stop, as far as that can be done, and ends the pause after a crash. */
  start(): void {
    if (!this.isWanted) {
      if (!this.child?.told) this.pendingStop = undefined;
      else if (this.order === "peaceful") this.replace("handOver", []);
    }
    this.isWanted = true;
    this.endDelay();
  }

  stop(order: StopMode, after: readonly RoleSupervisor[]): void {
    this.isWanted = false;
    this.replace(order, after);
  }

  /** Ends the present process. Another follows if the role is wanted. */
  replace(order: StopMode, after: readonly RoleSupervisor[]): void {
    const earlier = this.order ?? order;
    const stronger = FINAL_ORDERS.indexOf(earlier) > FINAL_ORDERS.indexOf(order) ? earlier : order;
    // The jobs of an agent that has crashed run on, so one more agent is started to stop them.
    const hasOrphans = this.options.role === "agent" && this.cancelDelay && order !== "kill" && order !== "handOver";
    this.pendingStop = this.child || this.pendingStop || hasOrphans ? { order: stronger, after } : undefined;
    this.endDelay();
  }

  advance(): void {
    if (!this.child && !this.cancelDelay && !this.isStopped) this.launch();
    const { child, pendingStop } = this;
    if (child && pendingStop && child.told !== pendingStop.order && pendingStop.after.every(({ order }) => !order))
      this.tell(child, pendingStop.order);
  }

  private endDelay(): void {
    this.cancelDelay?.();
    this.cancelDelay = undefined;
    this.options.changed();
  }

  private launch(): void {
    const { role, clock, log } = this.options;
    const child = { process: this.options.launch(), startedMs: clock.monotonicMs() };
    this.child = child;
    child.process.ready.catch((error: unknown) =>
      log.error({ role, problem: messageOf(error) }, "a role could not start"),
    );
    void child.process.exited.then((how) => this.ended(child, how));
  }

  /** A graceful stop that times out becomes a fast one, and a fast one that times out becomes a kill. */
  private tell(child: Child, order: StopMode): void {
    const { clock, timeoutMs } = this.options;
    // A hand-over cannot be cancelled, so the next process is the one to stop the jobs.
    if (child.told === "handOver" && order !== "kill") return;
    child.told = order;
    child.cancelTimeout?.();
    child.process.stop(order);
    const kill = (): void => child.process.stop("kill");
    if (order === "graceful") child.cancelTimeout = clock.after(timeoutMs(order), () => this.replace("fast", []));
    else if (order === "fast") child.cancelTimeout = clock.after(timeoutMs(order), kill);
    else if (order === "handOver") child.cancelTimeout = clock.after(HAND_OVER_TIMEOUT_MS, kill);
  }

  private ended({ told, startedMs, cancelTimeout }: Child, how: string): void {
    const { role, clock, log } = this.options;
    cancelTimeout?.();
    this.child = undefined;
    const crashed = told === undefined || (told === "peaceful" && how !== CLEAN_EXIT);
    // An agent's jobs outlive it, so an order that it has not carried out passes to the next one.
    if (role !== "agent" || (told === this.order && !crashed)) this.pendingStop = undefined;
    if (crashed && !this.isStopped) {
      if (clock.monotonicMs() - startedMs >= STEADY_MS) this.delayMs = FIRST_RESTART_DELAY_MS;
      log.error({ role, how, delayMs: this.delayMs }, "a role ended, and will be started again");
      this.cancelDelay = clock.after(this.delayMs, () => this.endDelay());
      this.delayMs = Math.min(MAX_RESTART_DELAY_MS[role], 2 * this.delayMs);
    }
    this.options.changed();
  }
}
