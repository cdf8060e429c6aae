import { type AdRecord, ClassAd, printValue } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import { AD_TYPES, levelToAdvertise } from "../protocol/ad-types.ts";
import { type NetworkAddress, sinfulOf } from "../protocol/addresses.ts";
import { startdSocketOf } from "../protocol/daemon-sockets.ts";
import { pagesOf } from "../protocol/pages.ts";
import type { PoolRequest } from "../protocol/requests.ts";
import { AT_ANY_DAEMON, AT_MASTER, AT_STARTD, calledDaemon, homeOfCalled, type NamedDaemon } from "./called-daemon.ts";
import { nameOfCommand } from "./command-names.ts";
import { type AskSupervisor, daemonCommands, masterCommands } from "./daemon-commands.ts";
import { NEGOTIATOR } from "./negotiator.ts";
import { constraintOf, limitOf, projectionOf } from "./query-ad.ts";
import { type CommandContext, type Handler, NO_OPS, onlyAt, SECURITY_COMMANDS, type Service } from "./service.ts";
import { STARTD } from "./startd.ts";
import { malformed } from "./values.ts";

interface Update {
  readonly kind: "advertise" | "invalidate";
  /** A generic command leaves the type to each ad. */
  readonly type?: string;
}

const MAX_TYPES_PER_QUERY = 64;

const UPDATES = new Map<string, Update>([
  ["UPDATE_AD_GENERIC", { kind: "advertise" }],
  ["INVALIDATE_ADS_GENERIC", { kind: "invalidate" }],
  ...Object.entries(AD_TYPES).flatMap(([word, type]): [string, Update][] => [
    [`UPDATE_${word}_AD`, { kind: "advertise", type }],
    [`INVALIDATE_${word}_ADS`, { kind: "invalidate", type }],
  ]),
]);

/** What the manager answers, as HTCondor's collector, negotiator, masters and startds. */
export function collector(config: () => Config, address: () => NetworkAddress): Service<PoolRequest> {
  const ask: AskSupervisor<PoolRequest> = async (context, requestFor) => {
    const { host, daemon } = await homeOfCalled(context, config().string("FULL_HOSTNAME"));
    return context.handler.call({ kind: "relay", host, request: requestFor(daemon) });
  };
  const querying = (type?: string): Handler<PoolRequest> => ({
    level: "READ",
    serve: (context) => answerQuery(context, address(), type),
  });
  return {
    ...NO_OPS,
    ...SECURITY_COMMANDS,
    ...NEGOTIATOR,
    ...onlyAt(AT_ANY_DAEMON, daemonCommands(ask)),
    ...onlyAt(AT_MASTER, masterCommands(ask)),
    ...onlyAt(AT_STARTD, STARTD),
    ...Object.fromEntries(Object.entries(AD_TYPES).map(([word, type]) => [`QUERY_${word}_ADS`, querying(type)])),
    QUERY_ANY_ADS: querying(),
    QUERY_GENERIC_ADS: querying(),
    QUERY_MULTIPLE_ADS: querying(),
    ...Object.fromEntries(Array.from(UPDATES, ([name, update]) => [name, updating(update)])),
  };
}

/** Without a type, the query names its own. Of several, each may have its own constraint, projection and limit. */
async function answerQuery(
  context: CommandContext<PoolRequest>,
  address: NetworkAddress,
  fixedType?: string,
): Promise<void> {
  const { channel, handler, opening } = context;
  const query = ClassAd.fromRecord((await opening()).ad());
  const called = await calledDaemon(context);
  for (const given of fixedType ? [fixedType] : typesIn(query)) {
    const asked = constraintOf(query, `${given}Requirements`) ?? constraintOf(query);
    const projection = projectionOf(query, `${given}Projection`) ?? projectionOf(query);
    const request = {
      kind: "queryAds" as const,
      type: /^(any|generic)$/i.test(given) ? undefined : given.replace(/^slot$/i, "Machine"),
      constraint: called ? `(${ownAdsOf(called)}) && (${asked ?? true})` : asked,
      projection: projection?.concat("MyType", projection.some((name) => /^MyAddress$/i.test(name)) ? "Name" : []),
    };
    const limit = limitOf(query, `${given}LimitResults`) ?? limitOf(query);
    for await (const { rows } of pagesOf((paging) => handler.call({ ...request, ...paging }), limit))
      await channel.sendPart(rows.flatMap((ad) => [1, withCallableAddress(ad, address)]));
  }
  await channel.send(0);
}

/** A daemon that is asked directly answers only about itself. */
function ownAdsOf({ daemon, type, name }: NamedDaemon): string {
  const [its, quoted] = [`MyType == "${type}"`, printValue(name)];
  const others = { MASTER: "false", NEGOTIATOR: 'MyType == "Accounting"' };
  const more = daemon === "STARTD" ? `MyType == "Machine" && splitSlotName(Name)[1] == ${quoted}` : others[daemon];
  return `${its} && Name == ${quoted} || ${more}`;
}

/** A slot's own address has the port 0, since its agent has none. These clients call whatever they find there. */
function withCallableAddress(ad: AdRecord, manager: NetworkAddress): AdRecord {
  const { MyType, MyAddress, Name } = ad;
  if (MyType !== "Machine" || typeof MyAddress !== "string" || typeof Name !== "string") return ad;
  const [, host] = /:0\?alias=(.*)>$/.exec(MyAddress) ?? [];
  const machine = Name.slice(Name.indexOf("@") + 1);
  return host === undefined ? ad : { ...ad, MyAddress: sinfulOf(manager, host, startdSocketOf(machine)) };
}

function typesIn(query: ClassAd): string[] {
  const types: string[] = [];
  for (const [type] of query.string("TargetType")?.matchAll(/\w+/g) ?? [])
    if (types.push(type) > MAX_TYPES_PER_QUERY) throw malformed(`a query names over ${MAX_TYPES_PER_QUERY} types`);
  return types.length > 0 ? types : ["Any"];
}

/** Further updates follow on the same connection. None gets an answer. */
function updating(first: Update): Handler<PoolRequest> {
  return {
    level: levelToAdvertise(first.type),
    async serve(context) {
      await apply(context, first, (await context.opening()).ad());
      for (;;) {
        const message = await context.channel.receive();
        const command = nameOfCommand(message.integer());
        if (command === "DC_NOP") return;
        const update = UPDATES.get(command);
        if (!update) throw malformed(`${command} cannot follow an update`);
        await apply(context, update, message.ad());
      }
    },
  };
}

async function apply({ handler }: CommandContext<PoolRequest>, { kind, type }: Update, ad: AdRecord): Promise<void> {
  if (kind === "advertise") await handler.call({ kind, type: type ?? "Generic", ads: [ad] });
  else await handler.call({ kind, type: type ?? ClassAd.fromRecord(ad).string("TargetType") ?? "Generic", query: ad });
}
