// What the manager answers as a machine's startd. It holds the drains and the claims, so the agent is not asked.
import { UserError } from "../base/errors.ts";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import type { PoolRequest, RequestOf } from "../protocol/requests.ts";
import { calledDaemon } from "./called-daemon.ts";
import { sendHistory } from "./job-queries.ts";
import { constraintOf } from "./query-ad.ts";
import type { CommandContext, Handler, Service } from "./service.ts";

type Context = CommandContext<PoolRequest>;
type Drain = RequestOf<"drain">;

const SPEEDS: Readonly<Record<number, Drain["speed"]>> = { 0: "graceful", 10: "quick", 20: "fast" };
const COMPLETIONS: readonly Drain["onCompletion"][] = ["nothing", "resume", "exit", "restart", "reconfig"];

export const STARTD: Service<PoolRequest> = {
  DRAIN_JOBS: answering(drain),
  CANCEL_DRAIN_JOBS: answering(cancelDrain),
  GET_HISTORY: {
    level: "READ",
    serve: (context) =>
      sendHistory(context, async (_query, scan) =>
        context.handler.call({ kind: "queryMachineRuns", machine: await calledMachine(context), ...scan }),
      ),
  },
  VACATE_ALL_CLAIMS: vacating("machine", false),
  VACATE_ALL_FAST: vacating("machine", true),
  VACATE_CLAIM: vacating("slot", false),
  VACATE_CLAIM_FAST: vacating("slot", true),
};

async function calledMachine(context: Context): Promise<string> {
  return (await calledDaemon(context))?.name ?? "";
}

function answering(act: (context: Context, name: string, order: ClassAd) => Promise<AdRecord>): Handler<PoolRequest> {
  return {
    level: "ADMINISTRATOR",
    async serve(context) {
      const order = ClassAd.fromRecord((await context.opening()).ad());
      try {
        await context.channel.send({ ...(await act(context, await calledMachine(context), order)), Result: true });
      } catch (error) {
        if (error instanceof UserError)
          await context.channel.send({ Result: false, ErrorCode: 1, ErrorString: error.message });
        throw error;
      }
    },
  };
}

async function drain({ handler }: Context, name: string, order: ClassAd): Promise<AdRecord> {
  const speed = SPEEDS[order.number("HowFast") ?? 0];
  // Older clients send a boolean.
  const onCompletion = COMPLETIONS[Number(order.evaluate("ResumeOnCompletion") ?? 0)];
  if (!speed || !onCompletion)
    throw new UserError({ code: "usage", problem: "the drain's speed, or what is to follow it, is unknown" });
  const { orders } = await handler.call({
    kind: "drain",
    machines: { name },
    speed,
    onCompletion,
    check: constraintOf(order, "CheckExpr"),
    start: constraintOf(order, "StartExpr"),
    reason: order.string("DrainReason"),
  });
  return { RequestID: String(orders[0]?.id) };
}

async function cancelDrain({ handler }: Context, name: string, order: ClassAd): Promise<AdRecord> {
  await handler.call({ kind: "lift", order: "drain", machines: { name }, id: order.string("RequestID") || undefined });
  return {};
}

/** Clients do not wait for an answer. */
function vacating(what: "machine" | "slot", fast: boolean): Handler<PoolRequest> {
  return {
    level: "ADMINISTRATOR",
    async serve(context) {
      const slot = what === "slot" ? (await context.opening()).string() : undefined;
      const machine = await calledMachine(context);
      const name = slot === undefined ? machine : slotOn(machine, slot);
      await context.handler.call({ kind: "vacate", machines: { name }, fast });
    },
  };
}

/** The request would take anything but a slot's name for a whole machine's. */
function slotOn(machine: string, given: string): string {
  const [, slot, where = machine] = /^(slot[\d_]+)(?:@(.+))?$/i.exec(given) ?? [];
  if (slot !== undefined && where.toLowerCase() === machine.toLowerCase()) return `${slot}@${machine}`;
  const problem = `${JSON.stringify(given.slice(0, 200))} is not a slot of ${machine}`;
  throw new UserError({ code: "no-such-slot", problem, cure: "give the Name from the slot's ad" });
}
