// The real supervisors, with the pool's roles as their processes. One machine also has the manager and the access point.
import { type Clock, stoppable } from "../base/clock.ts";
import { invariant, UserError } from "../base/errors.ts";
import { silentLog as log } from "../base/log.ts";
import type { Config } from "../languages/config/index.ts";
import type { Link } from "../protocol/link.ts";
import type { Principal } from "../protocol/principal.ts";
import type { Stop, ToRole } from "../protocol/role-messages.ts";
import type { DaemonAnswer, DaemonRequest } from "../protocol/supervisor-messages.ts";
import { Control } from "../supervisor/control.ts";
import { LiveConfig } from "../supervisor/live-config.ts";
import { linkToManager } from "../supervisor/manager-link.ts";
import { type Launched, obeySupervisor } from "../supervisor/role-process.ts";
import { MAIN_DAEMON, type Role } from "../supervisor/roles.ts";
import { Supervisor } from "../supervisor/supervisor.ts";
import type { Node } from "./network.ts";
import type { SimulatedPool } from "./pool.ts";

interface Child {
  readonly startedMs: number;
  config?: LiveConfig;
  told?: Stop;
  /** A restart has been promised. */
  isOutdated?: boolean;
}

/** What the invariants know of a role. It comes from commands and processes, never from the supervisor's own state. */
interface Watched {
  readonly role: Role;
  /** Its name in the pool. */
  readonly name: string;
  isOn: boolean;
  child?: Child;
  /** When it must have a process again. */
  dueMs: number;
  /** Its last process has carried out an order to stop. */
  hasStopped: boolean;
}

const PEER = { account: "condor", uid: 100 };
const TIMEOUTS = "SHUTDOWN_GRACEFUL_TIMEOUT = 2\nSHUTDOWN_FAST_TIMEOUT = 2";
/** A process that is told to end is killed before this, however frozen it is. */
const SETTLES_MS = 4100;
const STEADY_MS = 5000;
const FIRST_BACK_OFF_MS = 50;
const MAX_BACK_OFF_MS: Readonly<Record<Role, number>> = { manager: 3000, access: 30_000, agent: 30_000 };

/** A machine with its configuration file and its supervisor, which something like systemd keeps running. */
export class SupervisedHost {
  /** Counts the edits of the configuration. */
  edition = 0;
  hasFaultyConfig = false;
  readonly watched: readonly Watched[];
  private life: { readonly clock: Clock & { stop(): void }; readonly control: Control } | undefined;
  private changedMs = 0;
  private launches = 0;
  private isStarting = true;

  constructor(
    private readonly pool: SimulatedPool,
    readonly name: string,
    roles: readonly Role[],
  ) {
    this.watched = roles.map((role) => ({
      role,
      name: role === "agent" ? name : role,
      isOn: true,
      dueMs: 0,
      hasStopped: false,
    }));
    pool.checks.push(() => this.check());
    this.boot();
  }

  /** A command that is given on the machine itself. A refusal is an answer too. */
  async command(request: DaemonRequest): Promise<DaemonAnswer> {
    return (await this.life?.control.answer(undefined, request).catch(refusal)) ?? { failures: ["no supervisor"] };
  }

  /** The roles run on, until those of the next supervisor replace them. */
  killSupervisor(): void {
    if (!this.life) return;
    this.life.clock.stop();
    this.life = undefined;
    this.pool.network.detach(this.nodeName);
    for (const watched of this.watched) this.pool.supervised.set(watched.name, () => {});
    const retry = (): void => void this.pool.clock.after(1000, () => (this.hasFaultyConfig ? retry() : this.boot()));
    retry();
  }

  private get nodeName(): string {
    return `supervisor of ${this.name}`;
  }

  private get nowMs(): number {
    return this.pool.clock.monotonicMs();
  }

  private boot(): void {
    const { pool } = this;
    const clock = stoppable(pool.clock);
    for (const watched of this.watched) Object.assign(watched, { isOn: true, child: undefined, dueMs: this.nowMs });
    const config = this.readConfig("supervisor", this.name);
    const supervisor = new Supervisor({
      config: config.current,
      clock,
      log,
      launch: (role, off) => this.launch(role, off, clock),
    });
    const startAfresh = (): void => config.startAfresh((next) => supervisor.reconfigure(next));
    const control = new Control({ clock, log, audit: log, supervisor, config, startAfresh });
    const answer = control.answer.bind(control);
    control.answer = (caller: Principal | undefined, request) => this.watch(request, () => answer(caller, request));
    this.life = { clock, control };
    const node: Node = { name: this.nodeName, peer: PEER, clock };
    linkToManager({ clock, log, control, host: this.name, pid: 1, dial: () => pool.network.dial(node, "manager") });
    this.isStarting = true;
    // A supervisor gives up if a role ends while it starts.
    supervisor.start().then(
      () => (this.isStarting = false),
      (error: unknown) =>
        error instanceof UserError
          ? this.life?.clock === clock && this.killSupervisor()
          : pool.track(Promise.reject(error)),
    );
  }

  private readConfig(role: Role | "supervisor", name: string): LiveConfig {
    const load = (): Config => {
      const daemons = this.watched.map(({ role }) => (role === "manager" ? "COLLECTOR NEGOTIATOR" : MAIN_DAEMON[role]));
      const lines = [
        this.pool.machineConfigs.get(name),
        TIMEOUTS,
        `DAEMON_LIST = ${daemons.join(" ")}`,
        `EDITION = ${this.edition}`,
      ];
      return this.pool.configOf(name, [...lines, this.hasFaultyConfig ? "error : a slip of the pen" : ""].join("\n"));
    };
    return new LiveConfig({ role, load, persist() {} }, log);
  }

  private launch(role: Role, switchedOff: readonly string[], supervisorClock: Clock): Launched {
    const { pool } = this;
    const watched = this.watched.find((candidate) => candidate.role === role);
    invariant(watched, `${this.name} starts only what its DAEMON_LIST names`);
    const { name } = watched;
    invariant(!watched.child, `${name} never runs twice`);
    invariant(watched.isOn || (role === "agent" && !watched.hasStopped), `${name} stays off once it is switched off`);
    const child: Child = { startedMs: this.nowMs };
    Object.assign(watched, { child, hasStopped: false });
    this.changedMs = this.nowMs;

    const pipe = `pipe ${++this.launches} of ${this.name}`;
    let resolve = (_how: string): void => {};
    const exited = new Promise<string>((given) => (resolve = given));
    let how = "signal SIGKILL";
    const ended = (): void => {
      if (watched.child !== child) return;
      const hasLasted = this.nowMs - child.startedMs >= STEADY_MS;
      watched.child = undefined;
      watched.dueMs = this.nowMs + (hasLasted ? FIRST_BACK_OFF_MS : MAX_BACK_OFF_MS[role]);
      this.changedMs = this.nowMs;
      pool.network.detach(pipe);
      resolve(how);
    };
    const connect = (clock: Clock): [Link<unknown>, Promise<Link<unknown>>] => {
      let own: Link<unknown> | undefined;
      pool.network.attach({ name: `${pipe} end`, peer: PEER, clock: supervisorClock, accept: (link) => (own = link) });
      const other = pool.network.dial({ name: pipe, peer: PEER, clock }, `${pipe} end`);
      invariant(own, "a pipe connects at once");
      return [own, other];
    };
    const launched = { exited, logFile: undefined };

    try {
      child.config = this.readConfig(role, name);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      const [link, other] = connect(pool.clock);
      void other.then((end) => end.send({ kind: "gaveUp", problem: error.message }));
      how = "status 1";
      pool.clock.after(pool.random.between(1, 50), ended);
      return { ...launched, link, kill: ended };
    }
    // The process of an earlier supervisor gives way.
    pool.crash(name);
    pool.freeze(name, 0);
    pool.supervised.set(name, ended);
    const { config } = child;
    const { clock, started } = pool.launch(name, config.current);
    const [link, other] = connect(clock);
    const send = link.send.bind(link);
    link.send = (message: ToRole) => {
      if (message.kind === "stop") child.told = message.how;
      send(message);
    };
    const exit = (): void => {
      how = "status 0";
      watched.hasStopped = child.told !== "handOver";
      pool.crash(name);
    };
    const parts = started.then((running) => {
      running.switchOff?.(switchedOff);
      return { config, running };
    });
    void other.then((end) => obeySupervisor(role, end, parts, log, () => clock.soon(exit)));
    return { ...launched, link, kill: () => watched.child === child && pool.crash(name) };
  }

  /** Notes what a command has promised. */
  private async watch(request: DaemonRequest, carryOut: () => Promise<DaemonAnswer>): Promise<DaemonAnswer> {
    const { kind, daemon } = request;
    const { edition } = this;
    const named = this.watched.filter(({ role }) => daemon === undefined || daemon === MAIN_DAEMON[role]);
    const switchTo = (isOn: boolean): void => {
      for (const watched of named) Object.assign(watched, { isOn, dueMs: this.nowMs });
    };
    this.changedMs = this.nowMs;
    if (kind === "on" || kind === "off") switchTo(kind === "on");
    // A stop takes the place of a restart that is still waiting, and `condor_on` may then cancel that stop.
    if (kind === "off") for (const { child } of named) if (child && !child.told) child.isOutdated = false;
    const answer = await carryOut();
    this.changedMs = this.nowMs;
    if (answer.failures?.length) return answer;
    if (kind === "restart" && daemon === undefined) switchTo(true);
    for (const { name, child, isOn } of named) {
      if (!child?.config || !isOn) continue;
      child.isOutdated ||= kind === "restart";
      if (kind === "reconfig" && child.config.current.integer("EDITION") < edition)
        this.pool.track(
          Promise.reject(new Error(`${name} has the new configuration once condor_reconfig has succeeded`)),
        );
    }
    return answer;
  }

  private check(): void {
    if (!this.life || this.isStarting) return;
    const { nowMs } = this;
    for (const { role, name, isOn, child, dueMs, hasStopped } of this.watched) {
      invariant(child || !isOn || nowMs <= dueMs, `${name} is back within its back-off`);
      // The other roles wait for an agent that lets its jobs finish, or that has yet to come back and stop them.
      if (role === "agent" && (child ? child.told === "peaceful" : !hasStopped)) this.changedMs = nowMs;
    }
    if (nowMs - this.changedMs <= SETTLES_MS) return;
    for (const { name, isOn, child } of this.watched) {
      invariant(isOn || !child, `${name} ends when it is switched off, even if it is frozen`);
      invariant(!child?.isOutdated, `${name} is replaced by a restart, even if it is frozen`);
    }
  }
}

function refusal(error: unknown): DaemonAnswer {
  if (error instanceof UserError) return { failures: [error.message] };
  throw error;
}

/** Puts the pool under supervisors. The first of the machines also has the manager and the access point. */
export function supervise(pool: SimulatedPool, machines: readonly string[]): SupervisedHost[] {
  return machines.map(
    (name, index) => new SupervisedHost(pool, name, index === 0 ? ["agent", "access", "manager"] : ["agent"]),
  );
}

/**
 * Has an administrator give commands, edit the configuration and kill supervisors for a while, and then put all right.
 * Without `mayEvict`, daemons are switched off only peacefully, so no job may suffer.
 */
export function administer(
  pool: SimulatedPool,
  hosts: readonly SupervisedHost[],
  seconds: number,
  mayEvict: boolean,
): void {
  const { clock, random } = pool;
  const act = (host: SupervisedHost): void => {
    const daemon = random.pick([undefined, ...host.watched.map(({ role }) => MAIN_DAEMON[role])]);
    const give = (request: DaemonRequest): void => {
      // A relayed command is sent again until it is answered, so only a harmless one may come that late.
      const isRelayed = request.kind !== "off" && random.next() < 0.3;
      pool.track(
        isRelayed
          ? pool.ask("admin", { kind: "relay", host: host.name, request }).catch(refusal)
          : host.command(request),
      );
    };
    const { name = host.name } = random.pick(host.watched) ?? {};
    if (random.next() < 0.25) pool.freeze(name, random.between(1, 10));
    const action = random.pick(["off", "off", "restart", "restart", "reconfig", "slip", "kill"]);
    if (action === "kill") return host.killSupervisor();
    if (action === "restart") return give({ kind: "restart", daemon, peaceful: random.next() < 0.3 });
    if (action === "off") {
      const pace = mayEvict ? (random.pick(["peaceful", "graceful", "fast"] as const) ?? "fast") : "peaceful";
      give({ kind: "off", daemon, pace });
      return void clock.after(random.pick([0, 5, 1000, 12_000]) ?? 0, () =>
        pool.track(host.command({ kind: "on", daemon })),
      );
    }
    host.edition++;
    if (action === "slip") {
      host.hasFaultyConfig = true;
      clock.after(random.between(0, 8000), () => (host.hasFaultyConfig = false));
    }
    give({ kind: "reconfig", daemon });
  };
  for (let count = 0; count < 6; count++) {
    const [host, atMs] = [random.pick(hosts), random.between(0, 1000 * seconds)];
    // Commands that follow each other closely find the roles in the middle of the one before.
    for (const gapMs of random.next() < 0.5 ? [0] : [0, random.pick([1, 10, 2500]) ?? 0])
      if (host) clock.after(atMs + gapMs, () => act(host));
  }
}
