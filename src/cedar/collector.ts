import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import { AD_TYPES, levelToAdvertise } from "../protocol/ad-types.ts";
import { pagesOf } from "../protocol/pages.ts";
import type { PoolRequest } from "../protocol/requests.ts";
import { nameOfCommand } from "./command-names.ts";
import { MASTER } from "./master.ts";
import { NEGOTIATOR } from "./negotiator.ts";
import { constraintOf, limitOf, projectionOf } from "./query-ad.ts";
import { type CommandContext, type Handler, NO_OPS, SECURITY_COMMANDS, type Service } from "./service.ts";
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

/** What the manager answers, as HTCondor's collector, negotiator and masters. */
export const COLLECTOR: Service<PoolRequest> = {
  ...NO_OPS,
  ...SECURITY_COMMANDS,
  ...NEGOTIATOR,
  ...MASTER,
  ...Object.fromEntries(Object.entries(AD_TYPES).map(([word, type]) => [`QUERY_${word}_ADS`, querying(type)])),
  QUERY_ANY_ADS: querying(),
  QUERY_GENERIC_ADS: querying(),
  QUERY_MULTIPLE_ADS: querying(),
  ...Object.fromEntries(Array.from(UPDATES, ([name, update]) => [name, updating(update)])),
};

/** Without a type, the query names its own. Of several, each may have its own constraint, projection and limit. */
function querying(fixedType?: string): Handler<PoolRequest> {
  return {
    level: "READ",
    async serve({ channel, handler, opening }) {
      const query = ClassAd.fromRecord((await opening()).ad());
      for (const given of fixedType ? [fixedType] : typesIn(query)) {
        const request = {
          kind: "queryAds" as const,
          type: /^(any|generic)$/i.test(given) ? undefined : given.replace(/^slot$/i, "Machine"),
          constraint: constraintOf(query, `${given}Requirements`) ?? constraintOf(query),
          projection: (projectionOf(query, `${given}Projection`) ?? projectionOf(query))?.concat("MyType"),
        };
        const limit = limitOf(query, `${given}LimitResults`) ?? limitOf(query);
        for await (const { rows } of pagesOf((paging) => handler.call({ ...request, ...paging }), limit))
          await channel.sendPart(rows.flatMap((ad) => [1, ad]));
      }
      await channel.send(0);
    },
  };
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
