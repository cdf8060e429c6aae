import { existsSync } from "node:fs";
import { UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";
import { isPersonalPool, supervisorPidFile } from "../os/pool-account.ts";
import { accessPointNameOf } from "../protocol/addresses.ts";
import { pagesOf } from "../protocol/pages.ts";
import type { PoolRequest, QueueRequest, RequestOf } from "../protocol/requests.ts";
import { type Connection, openConnection, type Route } from "./connection.ts";
import { dialAccessPoint, dialManager, dialSupervisor } from "./dialling.ts";

export type { Connection };

export interface Endpoint {
  /** As given by `-pool`; by default `COLLECTOR_HOST`. */
  readonly pool?: string;
  /** As given by `-name`; by default `SCHEDD_HOST`, or else this machine's access point. */
  readonly name?: string;
}

/** Covers a service manager's stop and start, between which nothing shows that a pool is meant to be running. */
const SHORT_PATIENCE_MS = 2000;
/** Commands to daemons are given when something is amiss, so they say soon that one is away or frozen. */
const CONTROL_PATIENCE_MS = 5000;
const CONTROL_SILENCE_MS = 8000;

export async function connectToQueue(config: Config, endpoint: Endpoint = {}): Promise<Connection<QueueRequest>> {
  const { pool, name: wanted = config.get("SCHEDD_HOST") } = endpoint;
  const name = wanted === undefined ? accessPointNameOf(config) : await locate(config, { pool, name: wanted });
  return openConnection(routeTo(config, pool, "access point", () => dialAccessPoint(config, pool, name)));
}

export async function connectToPool(config: Config, endpoint: Endpoint = {}): Promise<Connection<PoolRequest>> {
  return openConnection(routeToManager(config, endpoint));
}

/** The manager, for passing commands on to other machines' supervisors. */
export async function connectToRelay(config: Config, endpoint: Endpoint): Promise<Connection<PoolRequest>> {
  return openConnection(impatient(routeToManager(config, endpoint)));
}

/** This machine's own supervisor. */
export function connectToSupervisor(config: Config): Promise<Connection<RequestOf<"relay">>> {
  const dial: Route["dial"] = async () => ({ link: await dialSupervisor(config) });
  const unreachable = (cause: string): UserError =>
    new UserError({
      code: "no-supervisor",
      problem: `Can't connect to local master: ${cause}`,
      cure: `start ${isPersonalPool(config) ? "your pool with `kuntur up`" : "condor_master"}, if it is not running`,
    });
  return openConnection(impatient({ dial, unreachable, patienceMs: patienceOf(config) }));
}

/** An access point answers to its name and to its host's, in full or short. */
async function locate(config: Config, { pool, name = "" }: Endpoint): Promise<string> {
  const manager = await connectToPool(config, { pool });
  const known: string[] = [];
  const request = { kind: "queryAds" as const, type: "Scheduler" as const, projection: ["Name"] };
  for await (const { rows } of pagesOf((paging) => manager.call({ ...request, ...paging }))) {
    known.push(...rows.flatMap(({ Name }) => (typeof Name === "string" ? Name : [])));
  }
  const wanted = name.toLowerCase();
  const found =
    known.find((candidate) => candidate.toLowerCase() === wanted) ??
    known.find((candidate) =>
      `${candidate.toLowerCase().replace(/.*@/, "")}.`.startsWith(`${wanted.replace(/.*@/, "")}.`),
    );
  if (found) return found;
  const cure = known.length > 0 ? `name one of: ${known.join(", ")}` : "start one, with SCHEDD in DAEMON_LIST";
  throw new UserError({ code: "no-such-access-point", problem: `Can't find address for schedd ${name}`, cure });
}

function impatient(route: Route): Route {
  const patienceMs = (wasConnected: boolean): number => Math.min(CONTROL_PATIENCE_MS, route.patienceMs(wasConnected));
  return { ...route, patienceMs, silenceLimitMs: CONTROL_SILENCE_MS };
}

function patienceOf(config: Config): Route["patienceMs"] {
  return (wasConnected) => {
    if (wasConnected || existsSync(supervisorPidFile(config))) return 1000 * config.number("KUNTUR_COMMAND_PATIENCE");
    return isPersonalPool(config) ? 0 : SHORT_PATIENCE_MS;
  };
}

function routeToManager(config: Config, { pool }: Endpoint): Route {
  return routeTo(config, pool, "manager", () => dialManager(config, pool));
}

function routeTo(config: Config, pool: string | undefined, daemon: string, dial: Route["dial"]): Route {
  const unreachable = (cause: string): UserError => {
    if (isPersonalPool(config) && pool === undefined && !process.env.KUNTUR_TOKEN) {
      const cure = "start a pool of your own with `kuntur up`, or set CONDOR_CONFIG to use a site's";
      return new UserError({ code: "no-pool", problem: "no pool is running, and none is configured", cure });
    }
    const isHere = pool === undefined && existsSync(config.string("LOG"));
    return new UserError({
      code: "no-pool",
      problem: `cannot reach the pool's ${daemon}: ${cause}`,
      cure: isHere
        ? `start the pool with condor_master; if it is running, see DAEMON_LIST and the logs in ${config.string("LOG")}`
        : "see that its condor_master runs; from another machine you also need a token, in KUNTUR_TOKEN",
    });
  };
  return { dial, patienceMs: patienceOf(config), unreachable };
}
