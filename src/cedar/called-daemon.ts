// Which of the daemons behind the manager's port a client has called.
import { UserError } from "../base/errors.ts";
import { ClassAd } from "../languages/classad/index.ts";
import { hostOf, MASTER_SOCKET_PREFIX, masterSocketOf, negotiatorSocketOf } from "../protocol/addresses.ts";
import { SOLE_NEGOTIATOR_SOCKET, STARTD_SOCKET_PREFIX, startdSocketOf } from "../protocol/daemon-sockets.ts";
import { pagesOf } from "../protocol/pages.ts";
import type { PoolRequest, RequestOf } from "../protocol/requests.ts";
import type { CommandContext } from "./service.ts";

type Context = CommandContext<PoolRequest>;

const KINDS = [
  { daemon: "MASTER", type: "DaemonMaster", prefix: MASTER_SOCKET_PREFIX, socketOf: masterSocketOf },
  { daemon: "STARTD", type: "StartD", prefix: STARTD_SOCKET_PREFIX, socketOf: startdSocketOf },
  { daemon: "NEGOTIATOR", type: "Negotiator", prefix: "kuntur_negotiator_", socketOf: negotiatorSocketOf },
] as const;

export const AT_MASTER = new RegExp(`^${MASTER_SOCKET_PREFIX}`);
export const AT_STARTD = new RegExp(`^${STARTD_SOCKET_PREFIX}`);
/** Any other address is left over from another pool, and what is sent there must not reach the manager. */
export const AT_ANY_DAEMON = new RegExp(
  `^(|collector|${SOLE_NEGOTIATOR_SOCKET}|(${KINDS.map(({ prefix }) => prefix).join("|")}).*)$`,
);

export interface NamedDaemon {
  readonly daemon: (typeof KINDS)[number]["daemon"];
  /** The `MyType` and the `Name` of its ad. */
  readonly type: string;
  readonly name: string;
}

/** Undefined for the collector and for a pool's only negotiator, whose addresses have no name in them. */
export async function calledDaemon(context: Context): Promise<NamedDaemon | undefined> {
  const { socketName = "" } = context;
  const kind = KINDS.find(({ prefix }) => socketName.startsWith(prefix));
  if (!kind) return undefined;
  const { daemon, type, socketOf } = kind;
  const names = (await adsOf(context, { type, projection: ["Name"] })).map((ad) => ad.string("Name") ?? "");
  const [name, namesake] = names.filter((each) => socketOf(each) === socketName);
  if (name !== undefined && namesake === undefined) return { daemon, type, name };
  throw new UserError({
    code: "no-such-machine",
    problem: `the address is not that of one running ${daemon.toLowerCase()}`,
    cure: "locate it again",
  });
}

/** The machine whose supervisor runs the daemon, and what it calls the daemon. */
export async function homeOfCalled(context: Context, ownHost: string): Promise<{ host: string; daemon: string }> {
  const called = await calledDaemon(context);
  if (!called)
    return { host: ownHost, daemon: context.socketName === SOLE_NEGOTIATOR_SOCKET ? "NEGOTIATOR" : "COLLECTOR" };
  if (called.daemon !== "NEGOTIATOR") return { host: hostOf(called.name), daemon: called.daemon };
  return { host: ownHost, daemon: /^(.+)@/.exec(called.name)?.[1] ?? called.daemon };
}

export async function adsOf({ handler }: Context, query: Omit<RequestOf<"queryAds">, "kind">): Promise<ClassAd[]> {
  const ads: ClassAd[] = [];
  for await (const { rows } of pagesOf((paging) => handler.call({ kind: "queryAds", ...query, ...paging })))
    for (const row of rows) ads.push(ClassAd.fromRecord(row));
  return ads;
}
