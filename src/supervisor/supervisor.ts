import type { Cancel, Clock } from "../base/clock.ts";
import { messageOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { Config } from "../languages/config/index.ts";
import { ROLES, type Role, rolesOf } from "./roles.ts";

export type Pace = "graceful" | "fast";

export interface RoleProcess {
  /** Rejects, with the role's own words, if it gives up while starting. */
  readonly ready: Promise<void>;
  /** Says how it ended. */
  readonly exited: Promise<string>;
  /** `kill` costs no job: whatever the role was doing, its successor takes over. */
  tell(order: Pace | "reconfigure" | "kill"): void;
}

export interface SupervisorOptions {
  readonly config: Config;
  readonly clock: Clock;
  readonly log: Log;
  launch(role: Role): RoleProcess;
}

interface Post {
  process?: RoleProcess;
  cancelRestart?: Cancel;
  restartDelayMs: number;
}

const FIRST_RESTART_DELAY_MS = 50;
const LONGEST_RESTART_DELAY_MS = 30_000;
/** A role that has run for this long is not in a crash loop. */
const STEADY_MS = 5000;

/** Keeps the roles that `DAEMON_LIST` asks for running. */
export class Supervisor {
  private readonly posts = new Map<Role, Post>();
  private readonly leaving = new Set<RoleProcess>();
  private config: Config;
  private pace: Pace | undefined;
  private departure: Promise<void> | undefined;

  constructor(private readonly options: SupervisorOptions) {
    this.config = options.config;
  }

  /** Resolves when every role is up. If one cannot start, the others are ended, and running jobs are left alone. */
  async start(): Promise<void> {
    this.staff();
    try {
      await Promise.all([...this.posts.values()].flatMap(({ process }) => process?.ready ?? []));
    } catch (error) {
      if (!this.departure) await Promise.all(ROLES.map((role) => this.dismiss(role, "kill")));
      throw error;
    }
  }

  reconfigure(config: Config): void {
    if (this.departure) return;
    this.config = config;
    for (const { process } of this.posts.values()) process?.tell("reconfigure");
    this.staff();
  }

  /** Stops the jobs and then the roles. A second call can make it fast. */
  shutDown(pace: Pace): Promise<void> {
    if (this.pace !== "fast") this.pace = pace;
    if (pace === "fast") for (const process of this.leaving) this.hurry(process, pace);
    this.departure ??= (async () => {
      for (const role of ROLES) await this.dismiss(role, this.pace ?? pace);
    })();
    return this.departure;
  }

  private staff(): void {
    const { roles, unknown } = rolesOf(this.config);
    if (unknown.length > 0)
      this.options.log.warn({ daemons: unknown }, "DAEMON_LIST names daemons that Kuntur does not have");
    for (const role of ROLES) {
      if (!roles.includes(role)) void this.dismiss(role, "graceful");
      else if (!this.posts.has(role)) this.launch(role, { restartDelayMs: FIRST_RESTART_DELAY_MS });
    }
  }

  private launch(role: Role, post: Post): void {
    const { clock, log } = this.options;
    const startedMs = clock.nowMs();
    const process = this.options.launch(role);
    post.process = process;
    this.posts.set(role, post);
    process.ready.catch((error: unknown) => log.error({ role, problem: messageOf(error) }, "a role could not start"));
    void process.exited.then((how) => {
      post.process = undefined;
      if (this.posts.get(role) !== post) return;
      if (clock.nowMs() - startedMs >= STEADY_MS) post.restartDelayMs = FIRST_RESTART_DELAY_MS;
      log.error({ role, how, delayMs: post.restartDelayMs }, "a role ended, and will be started again");
      post.cancelRestart = clock.after(post.restartDelayMs, () => this.launch(role, post));
      post.restartDelayMs = Math.min(LONGEST_RESTART_DELAY_MS, 2 * post.restartDelayMs);
    });
  }

  private async dismiss(role: Role, order: Pace | "kill"): Promise<void> {
    const { process, cancelRestart } = this.posts.get(role) ?? {};
    this.posts.delete(role);
    cancelRestart?.();
    if (!process) return;
    this.leaving.add(process);
    if (order === "kill") process.tell(order);
    else this.hurry(process, order);
    await process.exited;
    this.leaving.delete(process);
  }

  /** A role that outstays a graceful stop gets a fast one, and one that outstays that is killed. */
  private hurry(process: RoleProcess, pace: Pace): void {
    process.tell(pace);
    const seconds = this.config.integer(pace === "fast" ? "SHUTDOWN_FAST_TIMEOUT" : "SHUTDOWN_GRACEFUL_TIMEOUT");
    const cancel = this.options.clock.after(1000 * seconds, () =>
      pace === "fast" ? process.tell("kill") : this.hurry(process, "fast"),
    );
    void process.exited.then(cancel);
  }
}
