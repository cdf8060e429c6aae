import { BEST_PRIORITY } from "../core/accounting/accountant.ts";
import { rolledUp } from "../core/accounting/rollup.ts";
import { type AdRecord, type ClassAd, printValue, realField } from "../languages/classad/index.ts";
import type { PoolRequest, RequestOf } from "../protocol/requests.ts";
import { adsOf, calledDaemon } from "./called-daemon.ts";
import type { CommandContext, Handler, Service } from "./service.ts";
import { type Incoming, textOf } from "./values.ts";

type Context = CommandContext<PoolRequest>;
type Change = RequestOf<"setAccount">["change"];

/** The bindings take the names of all records' attributes from the first, which is a group's. */
const OF_EVERY_RECORD: AdRecord = { Priority: realField(0), Floor: 0, Ceiling: -1 };

/** What the manager answers, as HTCondor's negotiator. */
export const NEGOTIATOR: Service<PoolRequest> = {
  GET_PRIORITY: priorities((ads) => ads),
  GET_PRIORITY_ROLLUP: priorities(rolledUp),
  GET_RESLIST: { level: "READ", serve: resourceList },
  SET_PRIORITY: changing((message) => ({ set: "priority", to: Math.max(BEST_PRIORITY, message.real()) })),
  SET_PRIORITYFACTOR: changing((message) => ({ set: "factor", to: message.real() })),
  SET_ACCUMUSAGE: changing((message) => ({ set: "usage", to: message.real() })),
  SET_BEGINTIME: changing((message) => ({ set: "begin", to: message.integer() })),
  SET_LASTTIME: changing((message) => ({ set: "last", to: message.integer() })),
  SET_CEILING: changing((message) => ({ set: "ceiling", to: message.integer() })),
  SET_FLOOR: changing((message) => ({ set: "floor", to: message.integer() })),
  RESET_USAGE: changing(() => ({ set: "reset" })),
  DELETE_USER: changing(() => ({ set: "deleted" })),
  RESET_ALL_USAGE: {
    level: "ADMINISTRATOR",
    async serve(context) {
      const negotiator = await calledNegotiator(context);
      await context.handler.call({ kind: "setAccount", negotiator, change: { set: "reset" } });
    },
  },
};

function changing(changeIn: (message: Incoming) => Change): Handler<PoolRequest> {
  return {
    level: "ADMINISTRATOR",
    async serve(context) {
      const message = await context.opening();
      const [user, change] = [message.string(), changeIn(message)];
      await context.handler.call({ kind: "setAccount", negotiator: await calledNegotiator(context), user, change });
      // Newer tools wait for this, and the bindings have hung up by now.
      if (change.set === "factor") await context.channel.send({ ErrorCode: 0 });
    },
  };
}

function priorities(arrange: (ads: ClassAd[]) => ClassAd[]): Handler<PoolRequest> {
  return {
    level: "READ",
    async serve(context) {
      const all = await adsOf(context, { type: "Accounting" });
      const negotiator = (await calledNegotiator(context)) ?? all[0]?.string("NegotiatorName");
      const ads = arrange(all.filter((ad) => ad.string("NegotiatorName") === negotiator));
      const groupsFirst = ads.toSorted((a, b) => Number(isUser(a)) - Number(isUser(b)));
      const records = groupsFirst.map((ad) => ({ ...OF_EVERY_RECORD, ...ad.toRecord() }));
      await sendNumbered(context, records, {
        NumSubmittors: records.length,
        LastUpdate: ads[0]?.number("LastUpdate") ?? 0,
      });
    },
  };
}

function isUser(ad: ClassAd): boolean {
  return !ad.boolean("IsAccountingGroup");
}

async function resourceList(context: Context): Promise<void> {
  const constraint = `(AccountingGroup ?: RemoteUser) =?= ${printValue((await context.opening()).string())}`;
  const slots = await adsOf(context, { type: "Machine", constraint, projection: ["Name", "EnteredCurrentState"] });
  const records = slots.map((ad) => ({
    Name: ad.string("Name") ?? "",
    StartTime: ad.number("EnteredCurrentState") ?? 0,
  }));
  await sendNumbered(context, records);
}

/** One ad without types, in which each attribute's name ends with the number of its record. */
function sendNumbered({ channel }: Context, records: readonly AdRecord[], own: AdRecord = {}): Promise<void> {
  const linesOf = (record: AdRecord, suffix: number | ""): string[] =>
    Object.entries(record).map(([name, field]) => `${name}${suffix} = ${textOf(field)}`);
  const lines = [...linesOf(own, ""), ...records.flatMap((record, index) => linesOf(record, index + 1))];
  return channel.sendPart([lines.length, ...lines]).then(() => channel.send());
}

/** Undefined if the pool has only one. */
async function calledNegotiator(context: Context): Promise<string | undefined> {
  const called = await calledDaemon(context);
  return called?.daemon === "NEGOTIATOR" ? called.name : undefined;
}
