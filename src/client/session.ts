import { CONDOR_PLATFORM_BANNER, CONDOR_VERSION_BANNER } from "../base/version.ts";
import { type AdRecord, ClassAd, type Environment } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import { classAdEnvironment } from "../os/classad-environment.ts";
import { loadConfig } from "../os/config.ts";
import { pagesOf } from "../protocol/pages.ts";
import type { Page, PoolRequest, QueueRequest, Request, RequestOf } from "../protocol/requests.ts";
import type { Arguments } from "./arguments.ts";
import type { Option } from "./command.ts";
import { print, printError } from "./output.ts";
import { type Connection, connectToPool, connectToQueue } from "./pool.ts";

export const POOL_OPTIONS = {
  pool: { help: "Use the pool of this central manager", values: ["HOST[:PORT]"], shortest: 1 },
  debug: { help: "Show each request on standard error", shortest: 2 },
  version: { help: "Print the version", shortest: 1 },
} as const satisfies Record<string, Option>;

export const QUEUE_OPTIONS = {
  name: { help: "Use the queue of this access point", values: ["NAME"], shortest: 1 },
  addr: { help: "choose the access point with -name", shortest: 2, aliases: { address: 5 }, unsupported: true },
  ...POOL_OPTIONS,
} as const satisfies Record<string, Option>;

export function printVersion(): number {
  print(`${CONDOR_VERSION_BANNER}\n${CONDOR_PLATFORM_BANNER}\n`);
  return 0;
}

/** The configuration, and the daemons that `-pool` and `-name` point to. Nothing is contacted until it is needed. */
export class Session {
  readonly config: Config;
  readonly environment: Environment;
  private manager: Promise<Connection<PoolRequest>> | undefined;

  constructor(
    private readonly args: Arguments,
    subsystem: "TOOL" | "SUBMIT" = "TOOL",
  ) {
    this.config = loadConfig({ subsystem });
    this.environment = classAdEnvironment(this.config);
  }

  async queue(name = this.args.value("name")): Promise<Connection<QueueRequest>> {
    return this.traced(await connectToQueue(this.config, { pool: this.args.value("pool"), name }));
  }

  async pool(): Promise<Connection<PoolRequest>> {
    this.manager ??= connectToPool(this.config, { pool: this.args.value("pool") });
    return this.traced(await this.manager);
  }

  async *poolAds(query: Omit<RequestOf<"queryAds">, "kind" | "after">): AsyncGenerator<ClassAd[]> {
    const manager = await this.pool();
    yield* adsOf(pagesOf((paging) => manager.call({ kind: "queryAds", ...query, ...paging }), query.limit));
  }

  /** Decides only which jobs a command takes by default. The access point decides what the caller may do. */
  isSuperUser({ about: { account } }: Connection<QueueRequest>): boolean {
    const names = [account, account.replace(/@.*/, "")];
    return this.config.list("QUEUE_SUPER_USERS").some((name) => names.includes(name));
  }

  private traced<R extends Request>(connection: Connection<R>): Connection<R> {
    if (!this.args.has("debug")) return connection;
    const { about } = connection;
    return {
      about,
      call(request) {
        printError(`${about.account} asks ${about.name} at ${about.address}: ${JSON.stringify(request)}\n`);
        return connection.call(request);
      },
    };
  }
}

export async function* adsOf(pages: AsyncIterable<Page<AdRecord>>): AsyncGenerator<ClassAd[]> {
  for await (const { rows } of pages) yield rows.map((record) => ClassAd.fromRecord(record));
}
