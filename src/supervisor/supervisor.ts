/**
 * The supervisor, which is `condor_master`. Each role is stopped, running, waiting to restart after a crash, or stopping:
 * peacefully (its jobs finish), gracefully (they are vacated), fast (they are killed), or to hand them over to its successor.
 *
 * - Each role has at most one process of this supervisor.
 * - Roles stop in the order of `ROLES`, so that the others can record what becomes of the agent's jobs.
 * - A restart or a crash of a role kills no job. A stop that a crashed agent has not carried out passes to the next agent.
 */
import type { Clock } from "../base/clock.ts";
import type { Log } from "../base/log.ts";
import type { Config } from "../languages/config/index.ts";
import type { Leaving } from "../protocol/role-messages.ts";
import type { Pace } from "../protocol/supervisor-messages.ts";
import { type Launched, RoleProcess } from "./role-process.ts";
import { RoleSupervisor, type StopMode } from "./role-supervisor.ts";
import { type Daemon, daemonsOf, MAIN_DAEMON, ROLES, type Role, unknownDaemonsOf } from "./roles.ts";

export interface SupervisorOptions {
  readonly config: Config;
  readonly clock: Clock;
  readonly log: Log;
  launch(role: Role, switchedOff: readonly string[]): Launched;
}

interface Settings {
  readonly daemons: readonly Daemon[];
  readonly timeoutsMs: Readonly<Record<"graceful" | "fast", number>>;
}

/** Keeps running the roles that `DAEMON_LIST` asks for, less those that are switched off. */
export class Supervisor {
  readonly roles: Readonly<Record<Role, RoleSupervisor>>;
  /** Resolves when everything has stopped, after `shutDown`. */
  readonly stopped: Promise<void>;
  /** Set if the machine shuts down at its agent's request. */
  leaving: Leaving | undefined;
  isShuttingDown = false;
  /** Set if it shuts down for its own `DAEMON_SHUTDOWN`. */
  dueShutdown: string | undefined;
  /** Resolves when it begins to shut down. */
  readonly stopping: Promise<void>;
  private beginStopping = (): void => {};
  private readonly off = new Set<string>();
  private settings: Settings;
  private stopsJobs = false;
  private finish = (): void => {};

  constructor(private readonly options: SupervisorOptions) {
    this.settings = this.settingsOf(options.config);
    this.roles = {
      agent: this.superviseRole("agent"),
      access: this.superviseRole("access"),
      manager: this.superviseRole("manager"),
    };
    if (!options.config.boolean("START_DAEMONS")) {
      options.log.info({}, "START_DAEMONS is false, so the daemons wait for condor_on");
      for (const { name } of this.daemons) this.off.add(name);
    }
    this.stopping = new Promise((resolve) => {
      this.beginStopping = resolve;
    });
    this.stopped = new Promise((resolve) => (this.finish = resolve));
  }

  get daemons(): readonly Daemon[] {
    return this.settings.daemons;
  }

  get switchedOff(): string[] {
    return [...this.off];
  }

  /** It is ending, and leaves the running jobs to the next supervisor. */
  get isHandingOver(): boolean {
    return this.isShuttingDown && !this.stopsJobs;
  }

  /** Resolves when every role is up. If one cannot start, the others are ended, and running jobs are left alone. */
  async start(): Promise<void> {
    this.reconcile(ROLES, "graceful");
    this.advance();
    try {
      await Promise.all(ROLES.flatMap((role) => this.roles[role].process?.ready ?? []));
    } catch (error) {
      if (!this.isShuttingDown) this.shutDown("kill");
      await this.stopped;
      throw error;
    }
  }

  /** Throws, and changes nothing, if the configuration is faulty. */
  reconfigure(config: Config): void {
    const before = ROLES.filter((role) => this.wants(role));
    this.settings = this.settingsOf(config);
    for (const name of this.off) if (!this.daemons.some((daemon) => daemon.name === name)) this.off.delete(name);
    const affected = ROLES.filter((role) => this.wants(role) || before.includes(role));
    this.reconcile(affected, "graceful");
  }

  wants(role: Role): boolean {
    if (this.isShuttingDown || this.off.has(MAIN_DAEMON[role])) return false;
    return this.daemons.some((daemon) => daemon.role === role && !this.off.has(daemon.name));
  }

  switchOn(daemons: readonly Daemon[]): void {
    for (const { name } of daemons) this.off.delete(name);
    for (const role of rolesOf(daemons)) if (this.wants(role)) this.roles[role].start();
  }

  switchOff(daemons: readonly Daemon[], pace: Pace): void {
    for (const { name } of daemons) this.off.add(name);
    this.reconcile(rolesOf(daemons), pace);
  }

  /** No job is lost: a new agent adopts them, unless the restart is peaceful and waits for them to end. */
  restart(roles: readonly Role[], isPeaceful: boolean): void {
    const chosen = ROLES.filter((role) => roles.includes(role)).map((role) => this.roles[role]);
    for (const [index, supervised] of chosen.entries())
      supervised.replace(
        isPeaceful && supervised === this.roles.agent ? "peaceful" : "handOver",
        chosen.slice(0, index),
      );
  }

  /** Stops the jobs and then the roles, or with `handOver` only the roles. A second call can make it faster. */
  shutDown(order: StopMode): void {
    if (order === "handOver" && this.stopsJobs) return;
    this.isShuttingDown = true;
    this.beginStopping();
    this.stopsJobs ||= order !== "handOver";
    this.reconcile(ROLES, order);
  }

  private leave({ reason, isFault, alone }: Leaving): void {
    if (alone) {
      this.options.log.info({ daemon: MAIN_DAEMON.agent, reason }, "switching a daemon off");
      return this.switchOff(
        this.daemons.filter(({ role }) => role === "agent"),
        alone,
      );
    }
    this.leaving = { reason, isFault };
    this.options.log.info({ reason }, "shutting down at the agent's request");
    this.shutDown("graceful");
  }

  private reconcile(roles: readonly Role[], order: StopMode): void {
    const leaving: RoleSupervisor[] = [];
    for (const role of roles) {
      const supervised = this.roles[role];
      if (this.wants(role)) {
        supervised.start();
      } else {
        supervised.stop(order === "peaceful" && role !== "agent" ? "graceful" : order, [...leaving]);
        leaving.push(supervised);
      }
    }
  }

  private advance(): void {
    for (const role of ROLES) this.roles[role].advance();
    if (this.isShuttingDown && ROLES.every((role) => this.roles[role].isStopped)) this.finish();
  }

  private superviseRole(role: Role): RoleSupervisor {
    const { clock, log } = this.options;
    return new RoleSupervisor({
      role,
      clock,
      log,
      launch: () => new RoleProcess(this.options.launch(role, this.switchedOff), clock, (why) => this.leave(why)),
      timeoutMs: (pace) => this.settings.timeoutsMs[pace],
      // Not at once: the answer to a command that stops the manager may have to pass through it first.
      changed: () => clock.soon(() => this.advance()),
    });
  }

  private settingsOf(config: Config): Settings {
    const unknown = unknownDaemonsOf(config);
    if (unknown.length > 0)
      this.options.log.warn({ daemons: unknown }, "DAEMON_LIST names daemons that Kuntur does not have");
    return {
      daemons: daemonsOf(config),
      timeoutsMs: {
        graceful: 1000 * config.integer("SHUTDOWN_GRACEFUL_TIMEOUT"),
        fast: 1000 * config.integer("SHUTDOWN_FAST_TIMEOUT"),
      },
    };
  }
}

export function rolesOf(daemons: readonly Daemon[]): Role[] {
  return ROLES.filter((role) => daemons.some((daemon) => daemon.role === role));
}
