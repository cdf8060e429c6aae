// The ways from a command to a daemon. A token in KUNTUR_TOKEN is always used. Otherwise a daemon on this machine knows
// the caller from the kernel, and one elsewhere by the caller's saved token or, for queries, by the machine's.
import { messageOf, UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";
import { type CommandLink, dialAsCommand } from "../net/command-link.ts";
import { dialAccessPointWith, dialLocalManager, dialManagerWith, runsHere } from "../net/reach.ts";
import type { SocketLink } from "../net/socket-link.ts";
import { givenToken, hasJoined, savedToken, type TokenSource } from "../net/token-files.ts";
import { readSupervisorAddress } from "../os/daemon/address.ts";
import { isPoolAccount } from "../os/pool-account.ts";
import {
  accessPointAddress,
  accessPointNameOf,
  managersOf,
  networkAddressOf,
  poolAddress,
} from "../protocol/addresses.ts";
import { exchange, greet } from "../protocol/dialling.ts";
import { PROTOCOL_VERSION } from "../protocol/greeting.ts";
import type { Answers } from "../protocol/requests.ts";
import type { Dialled } from "./connection.ts";

const NO_TOKEN =
  "to reach another machine this one must run `kuntur join`, or you need a token from `kuntur token create --user`";
const NO_ACCESS_POINT = "this machine has no SCHEDD in its DAEMON_LIST, so name one with -name or SCHEDD_HOST";

interface Ways {
  locally(): Promise<CommandLink>;
  withToken(token: TokenSource): Promise<SocketLink<unknown>>;
  /** What to ask of this machine's supervisor, if it can pass queries on to the daemon. */
  readonly bySupervisor?: { readonly accessPoint?: string };
}

export function dialManager(config: Config, pool: string | undefined): Promise<Dialled> {
  const managers = managersOf(config, pool);
  return dialBy(config, {
    locally: () => dialLocalManager(config, managers, dialAsCommand),
    withToken: (token) => dialManagerWith(token, managers),
    bySupervisor: pool === undefined ? {} : undefined,
  });
}

export async function dialAccessPoint(config: Config, pool: string | undefined, name: string): Promise<Dialled> {
  const locally = (): Promise<CommandLink> =>
    dialAsCommand(accessPointAddress(poolAddress(config, pool), name), (uid) => isPoolAccount(config, uid));
  // While this machine's own restarts, a way round would lead to it with fewer rights.
  if (pool === undefined && name === accessPointNameOf(config) && !givenToken(process.env)) {
    const link = await locally().catch((error: unknown) => {
      if (error instanceof UserError || runsHere(config, "SCHEDD")) throw error;
      throw new Error(`${messageOf(error)}; ${NO_ACCESS_POINT}`);
    });
    return { link };
  }
  return dialBy(config, {
    locally,
    withToken: (token) => findAndDial(token, managersOf(config, pool), name),
    bySupervisor: pool === undefined ? { accessPoint: name } : undefined,
  });
}

export function dialSupervisor(config: Config): Promise<CommandLink> {
  return dialAsCommand(readSupervisorAddress(config), (uid) => isPoolAccount(config, uid));
}

/** Asks the manager where an access point listens, and dials it there. */
export async function findAndDial(
  token: TokenSource,
  managers: readonly string[],
  name: string,
): Promise<SocketLink<unknown>> {
  const manager = await dialManagerWith(token, managers);
  try {
    await greet(manager, { protocol: PROTOCOL_VERSION, role: "client" });
    const constraint = `Name == ${JSON.stringify(name)} && isString(KunturAddress)`;
    const request = { kind: "queryAds", type: "Scheduler", constraint, projection: ["KunturAddress"] };
    const { answer, complaint } = await exchange(manager, { id: 1, request });
    if (complaint) throw new UserError(complaint);
    const address = (answer as Answers["queryAds"]).rows[0]?.KunturAddress;
    if (typeof address !== "string") throw new Error(`the manager knows no access point ${name}; name one with -name`);
    return await dialAccessPointWith(token, name, networkAddressOf(address));
  } finally {
    manager.close();
  }
}

async function dialBy(config: Config, ways: Ways): Promise<Dialled> {
  const given = givenToken(process.env);
  if (given) return { link: await ways.withToken(given) };
  try {
    return { link: await ways.locally() };
  } catch (error) {
    const saved = savedToken(process.env);
    if (saved) return { link: await ways.withToken(saved) };
    if (!ways.bySupervisor) throw error;
    if (!hasJoined(config))
      throw error instanceof UserError || runsHere(config, "COLLECTOR")
        ? error
        : new Error(`${messageOf(error)}; ${NO_TOKEN}`);
    try {
      return { link: await dialSupervisor(config), as: { role: "reader", ...ways.bySupervisor } };
    } catch (cause) {
      throw new Error(
        `without a token of your own it is reached through this machine's condor_master: ${messageOf(cause)}`,
      );
    }
  }
}
