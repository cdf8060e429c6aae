// An access point's records of users and of projects, as `condor_qusers` and the bindings read and change them.
import { constants } from "node:os";
import { UserError } from "../base/errors.ts";
import { type AdRecord, ClassAd, evaluate, isTrue } from "../languages/classad/index.ts";
import type { QueueRequest, RequestOf } from "../protocol/requests.ts";
import { limitOf, projectionOf } from "./query-ad.ts";
import type { CommandContext, Handler, Service } from "./service.ts";
import { malformed } from "./values.ts";

type Context = CommandContext<QueueRequest>;
type Change = RequestOf<"setUsers">["change"];

const KINDS = { users: { type: "Owner", key: "User" }, projects: { type: "Project", key: "Name" } } as const;
type Kind = keyof typeof KINDS;

const MAX_ORDERS = 10_000;
/** These say which record an order is for and what is to be done with it, and are no attributes of the record. */
const OF_THE_ORDER = /^(Requirements|TargetType|MyType|DisableReason|create|_userrec_opt_\w+)$/i;

export const RECORDS: Service<QueueRequest> = {
  QUERY_USERREC_ADS: { level: "READ", serve: query },
  ENABLE_USERREC: changing("enable"),
  DISABLE_USERREC: changing("disable"),
  EDIT_USERREC: changing("edit"),
  DELETE_USERREC: changing("remove"),
};

/** One message, which ends with a summary. */
async function query(context: Context): Promise<void> {
  const asked = ClassAd.fromRecord((await context.opening()).ad());
  const found: ClassAd[] = [];
  for (const of of kindsIn(asked)) found.push(...meeting(asked, await recordsOf(context, of)));
  const projection = projectionOf(asked);
  const rows = found.slice(0, limitOf(asked)).map((ad) => ad.toRecord(projection));
  await context.channel.send(...rows, { MyType: "Summary" });
}

function kindsIn(ad: ClassAd): Kind[] {
  const types = (ad.string("TargetType") ?? KINDS.users.type).toLowerCase().split(/[\s,]+/);
  return (["users", "projects"] as const).filter((of) => types.includes(KINDS[of].type.toLowerCase()));
}

async function recordsOf({ handler }: Context, of: Kind): Promise<ClassAd[]> {
  return (await handler.call({ kind: "queryUsers", of })).rows.map((row) => ClassAd.fromRecord(row));
}

function meeting(asked: ClassAd, records: readonly ClassAd[]): ClassAd[] {
  const constraint = asked.get("Requirements");
  return records.filter((record) => !constraint || isTrue(evaluate(constraint, record)));
}

/** The request takes more than `WRITE`, and so the client is told why in the answer that it expects. */
function changing(change: Change): Handler<QueueRequest> {
  return {
    level: "WRITE",
    async serve(context) {
      const message = await context.opening();
      const count = message.integer();
      if (count > MAX_ORDERS) throw malformed(`it names over ${MAX_ORDERS} records`);
      const orders = Array.from({ length: count }, () => ClassAd.fromRecord(message.ad()));
      try {
        await context.channel.send({ ...(await carryOut(context, change, orders)), Result: 0 });
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        const Result = error.code === "permission-denied" ? constants.errno.EACCES : constants.errno.EINVAL;
        await context.channel.send({ NumAds: 0, Result, ErrorString: error.message });
        throw error;
      }
    },
  };
}

async function carryOut(context: Context, change: Change, orders: readonly ClassAd[]): Promise<AdRecord> {
  const [of = "users", other] = new Set(orders.flatMap(kindsIn));
  if (other) throw new UserError({ code: "usage", problem: "a command is either for users or for projects" });
  const { key } = KINDS[of];
  const known = orders.some((order) => order.has("Requirements")) ? await recordsOf(context, of) : [];
  const attributes = new Map<string, AdRecord>();
  for (const order of orders) {
    const set = order.toRecord(order.names().filter((name) => !OF_THE_ORDER.test(name) && !isSame(name, key)));
    for (const named of order.has("Requirements") ? meeting(order, known) : [order]) {
      const name = named.string(key);
      if (!name) throw new UserError({ code: "usage", problem: `an ad has neither ${key} nor Requirements` });
      attributes.set(name, { ...attributes.get(name), ...set });
    }
  }
  const { ignored = [] } = await context.handler.call({
    kind: "setUsers",
    of,
    change,
    users: [...attributes.keys()],
    attributes: [...attributes.values()],
    reason: orders[0]?.string("DisableReason"),
  });
  return {
    NumAds: attributes.size,
    ...(ignored.length > 0 && {
      Warning: `Only the access point sets these, so they are unchanged: ${ignored.join(", ")}`,
    }),
  };
}

function isSame(name: string, other: string): boolean {
  return name.toLowerCase() === other.toLowerCase();
}
