import { type ErrorInfo, UserError } from "../../base/errors.ts";
import { type Connection, connectToRelay, connectToSupervisor } from "../../client/connection.ts";
import type { Config } from "../../languages/config/index.ts";
import { loadConfig } from "../../os/config.ts";
import { hostOf } from "../../protocol/addresses.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { PoolRequest } from "../../protocol/requests.ts";
import type { DaemonRequest, RelayAnswer } from "../../protocol/supervisor-messages.ts";

/** The kind of ad in which each daemon is listed. The others are found by their machine's supervisor. */
const AD_TYPES = new Map([
  ["STARTD", "Machine"],
  ["SCHEDD", "Scheduler"],
  ["COLLECTOR", "Collector"],
  ["NEGOTIATOR", "Negotiator"],
]);

/** The supervisors of a pool, as a command reaches them. */
export class Supervisors {
  private readonly config: Config;
  private readonly mistakes: ErrorInfo[] = [];
  /** A connection carries one call at a time, so there are as many as there have been calls at once. */
  private readonly idle: Connection<PoolRequest>[] = [];

  /** A mistake in the files does not stop the command: it is needed most just then. */
  constructor(private readonly pool: string | undefined) {
    this.config = loadConfig({ onMistake: (mistake) => this.mistakes.push(mistake) });
  }

  /** Without a name, the request is for this machine. */
  async send(name: string | undefined, request: DaemonRequest): Promise<RelayAnswer> {
    const own = this.config.string("FULL_HOSTNAME");
    if (name !== undefined && !this.isThisMachine(name))
      return this.withManager((manager) => manager.call({ kind: "relay", host: name, request }));
    const supervisor = await this.explaining(connectToSupervisor(this.config));
    return supervisor.call({ kind: "relay", host: own, request });
  }

  /** The machines that have such a daemon whose ad meets the constraint. */
  hostsWith(daemon: string | undefined, constraint: string | undefined): Promise<string[]> {
    const type = AD_TYPES.get(daemon?.toUpperCase() ?? "") ?? "DaemonMaster";
    const request = { kind: "queryAds" as const, type, constraint, projection: ["Machine"] };
    return this.withManager(async (manager) => {
      const hosts = new Set<string>();
      for await (const { rows } of pagesOf((paging) => manager.call({ ...request, ...paging })))
        for (const { Machine } of rows) if (typeof Machine === "string") hosts.add(Machine);
      return [...hosts];
    });
  }

  managerHost(): Promise<string> {
    return this.withManager(async ({ about }) => about.name);
  }

  /** A pool has its collector and its negotiator in one place, so they need not be named from another. */
  async homeOf(daemon: string | undefined): Promise<string | undefined> {
    const wanted = daemon?.toUpperCase();
    if (wanted !== "COLLECTOR" && wanted !== "NEGOTIATOR") return undefined;
    const isHere = this.config.list("DAEMON_LIST").some((name) => name.toUpperCase() === wanted);
    return isHere && this.pool === undefined ? undefined : this.managerHost();
  }

  isThisMachine(name: string): boolean {
    const host = hostOf(name);
    const own = ["FULL_HOSTNAME", "HOSTNAME"].map((knob) => this.config.string(knob).toLowerCase());
    return this.pool === undefined && (host === "localhost" || own.includes(host));
  }

  private async withManager<Result>(use: (manager: Connection<PoolRequest>) => Promise<Result>): Promise<Result> {
    const manager = this.idle.pop() ?? (await this.explaining(connectToRelay(this.config, { pool: this.pool })));
    try {
      return await use(manager);
    } finally {
      this.idle.push(manager);
    }
  }

  /** If the files have a mistake, that is the likelier reason why nobody answers. */
  private explaining<Result>(connecting: Promise<Result>): Promise<Result> {
    return connecting.catch((error: unknown) => {
      const [mistake] = this.mistakes;
      throw mistake ? new UserError(mistake) : error;
    });
  }
}

/** `-negotiator -name X@HOST` means the negotiator X among those of its host. */
export function daemonNamed(daemon: string, name: string | undefined): string {
  const [, instance] = /^(.+)@/.exec(name ?? "") ?? [];
  return daemon.toUpperCase() === "NEGOTIATOR" ? (instance ?? daemon) : daemon;
}
