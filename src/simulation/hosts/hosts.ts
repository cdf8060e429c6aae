// Gives a simulated pool the real runner, transfers, staging and publishing. Only what lies below Node.js is faked:
// `file-system.ts` has the disks, `host.ts` the processes, and `shim.ts` the shims and jobs.
import type { AccessPointOptions } from "../../access/access-point.ts";
import { type AgentOptions, Routes } from "../../agent/agent.ts";
import type { Health } from "../../agent/linux/health.ts";
import type { RunOrder } from "../../agent/run/runner.ts";
import type { Dial } from "../../agent/run/sandbox-link.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { machineOf } from "../../core/queue/job.ts";
import type { Config } from "../../languages/config/index.ts";
import { type Greeting, greet, PROTOCOL_VERSION, RUN_SUPERSEDED } from "../../protocol/link.ts";
import type { Batch } from "../../store/store.ts";
import { channelOf, type Node } from "../network.ts";
import type { SimulatedPool } from "../pool.ts";
import type { Random } from "../random.ts";
import { Files, type Volume } from "./file-system.ts";
import { Host, HostProcess, ROOT, type Surroundings, USER } from "./host.ts";
import { furnish } from "./jobs.ts";
import { Results } from "./results.ts";
import { Shims } from "./shim.ts";

export const HOSTS_CONFIG = "EXECUTE = /execute\nSPOOL = /spool\nBASE_CGROUP =";
/** A full disk gives errors in the log too, but none in these words. */
const BUG = /is not (a function|defined|iterable)|Cannot read prop|broken invariant|EBADF/;

export interface Machine {
  readonly host: Host;
  readonly shims: Shims;
  readonly execute: Volume;
  readonly spool: Volume;
}

export interface HostsPlan {
  /** The daemons run as root, so helper processes do the work on the user's files. Otherwise they run as the user. */
  readonly isRoot: boolean;
  /** Is told of faults, runs and events, and what the runners log. */
  readonly trace?: (line: string) => void;
}

export class Hosts implements Surroundings {
  readonly random: Random;
  readonly access: Host;
  readonly home: Volume;
  readonly spool: Volume;
  readonly machines = new Map<string, Machine>();
  readonly results: Results;
  /** Strikes once, when that many more changes have been made to files. */
  ambush: { changes: number; readonly strike: (process: HostProcess) => void } | undefined;
  private readonly destinations: string[] = [];

  constructor(
    readonly pool: SimulatedPool,
    private readonly plan: HostsPlan,
  ) {
    this.random = pool.random;
    this.access = this.newHost("access");
    this.home = this.access.mount("home", USER.uid);
    this.spool = this.access.mount("spool");
    this.results = new Results(pool, this.access);
  }

  get all(): Host[] {
    return [this.access, ...Array.from(this.machines.values(), ({ host }) => host)];
  }

  /** Gives a machine empty disks and no processes. Its agent must be dead. */
  install(name: string): void {
    for (const shim of this.machines.get(name)?.shims.living ?? []) shim.kill();
    const host = this.newHost(name);
    const shims = new Shims(host, (run, files, stdout) => this.results.startJob(run, files, stdout));
    this.machines.set(name, { host, shims, execute: host.mount("execute"), spool: host.mount("spool") });
  }

  agentParts(node: Node, config: Config): Pick<AgentOptions, "runner" | "routes" | "takeHealth"> | undefined {
    const machine = this.machines.get(node.name);
    if (!machine) return undefined;
    const { host, execute, spool } = machine;
    const daemon = (host.daemon = new HostProcess(host, node.clock));
    const routes = new Routes(node.clock);
    const dial = this.dialFor(node, routes);
    const runner = daemon.programs.runner().createRunner({ config: () => config, log: this.logFor(daemon), dial });
    const start = runner.start.bind(runner);
    runner.start = (order: RunOrder) => {
      this.results.ordered(node.name, order);
      start(order);
    };
    const takeHealth = (): Health => ({
      freeDiskKiB: execute.freeKiB,
      freeSpoolKiB: spool.freeKiB,
      availableMemoryMiB: 2 ** 20,
      memoryStallPercent: 0,
    });
    return { runner, routes, takeHealth };
  }

  accessParts(node: Node): Pick<AccessPointOptions, "filesOf" | "spool"> {
    const { programs } = (this.access.daemon = new HostProcess(this.access, node.clock));
    const files = programs.accounts().forAccount(USER).user;
    const appendLog = files.appendLog.bind(files);
    files.appendLog = (append) => {
      this.results.logging(append);
      return appendLog(append);
    };
    return { filesOf: () => files, spool: programs.checkpoints().checkpointSpool("/spool", () => USER) };
  }

  /** The user puts back what their folder lacks, and from now on also older files at `more` destinations. */
  refurnish(more: readonly string[] = []): void {
    this.destinations.push(...more);
    if (!this.home.isFull) furnish(new Files(this.access.root, USER.uid), this.destinations);
  }

  committing(batch: Batch): void {
    for (const { table, key, body } of this.plan.trace ? batch.changes : []) {
      const ending = table === "runs" && body?.state === "publishing" ? JSON.stringify(body.outcome.ending) : "";
      if (table === "runs")
        this.trace(`run ${key[0]}: ${body ? `${body.state} on ${machineOf(body)}` : "over"} ${ending}`);
      if (table === "events" && body) this.trace(`event: ${JSON.stringify(body.event)}`);
    }
    this.results.committing(batch);
  }

  crashed(role: string): void {
    this.all.find(({ name }) => name === role)?.daemon?.kill();
    this.results.wentUnwatched(role);
  }

  beforeChange(process: HostProcess): void {
    const { ambush } = this;
    if (!ambush || ambush.changes-- > 0) return;
    this.ambush = undefined;
    ambush.strike(process);
  }

  trace(line: string): void {
    this.plan.trace?.(`${this.pool.elapsedSeconds.toFixed(3)} ${line}`);
  }

  private newHost(name: string): Host {
    return new Host(name, this.pool.clockOf(name), this.plan.isRoot ? ROOT : USER, this);
  }

  private logFor(daemon: HostProcess): Log {
    const write = (fields: object, message: string): void => {
      const line = `${daemon.host.name}: ${message} ${JSON.stringify(fields)}`;
      if (daemon.isAlive) this.trace(line);
      if (daemon.isAlive && BUG.test(line)) this.pool.track(Promise.reject(new Error(line)));
    };
    return { info() {}, warn: write, error: write };
  }

  private dialFor(node: Node, routes: Routes): Dial {
    return (accessPoint, run, purpose) =>
      routes
        .take(accessPoint, async ({ ticket }) => {
          const link = await this.pool.network.dial(node, "access");
          const greeting: Greeting = { protocol: PROTOCOL_VERSION, role: "transfer", run, purpose, ticket };
          await greet(link, greeting);
          return channelOf(link);
        })
        .catch((error: unknown) => {
          throw error instanceof UserError && error.code === RUN_SUPERSEDED ? error : new Error(messageOf(error));
        });
  }
}
