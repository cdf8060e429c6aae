// The bindings ask the schedd where a DAGMan listens, and then send it their order. Here the access point is both.
import { setTimeout as sleep } from "node:timers/promises";
import { UserError } from "../base/errors.ts";
import { DAG_ORDER, DAG_ORDER_REASON, DAG_ORDERS_FRESH_MS } from "../core/queue/dag-orders.ts";
import { localUniverseOf } from "../core/queue/job.ts";
import { ClassAd } from "../languages/classad/index.ts";
import type { QueueRequest } from "../protocol/requests.ts";
import type { CommandContext, Service } from "./service.ts";

const [HALT, RESUME] = [1, 2];
const MAX_REASON_CHARACTERS = 1000;

/** The "secret" only names the DAG. An order is an edit of its job, and needs the same rights. */
export function dagman(address: () => string): Service<QueueRequest> {
  return {
    GET_CONTACT_INFO: {
      level: "WRITE",
      // A refusal here would make the bindings raise a NameError, so it waits for the order.
      async serve({ channel, opening }) {
        const cluster = ClassAd.fromRecord((await opening()).ad()).number("ClusterId");
        await channel.send({ Result: true, Address: address(), Secret: String(cluster) });
      },
    },
    DAGMAN_GENERIC: {
      level: "WRITE",
      async serve({ channel, handler, opening }) {
        const request = ClassAd.fromRecord((await opening()).ad());
        try {
          await giveOrder(handler, request);
          await channel.send({ Trusted: true, Result: true });
        } catch (error) {
          if (!(error instanceof UserError)) throw error;
          await channel.send({ Trusted: true, Result: false, ErrorString: error.complaint.problem });
        }
      },
    },
  };
}

async function giveOrder(handler: CommandContext<QueueRequest>["handler"], request: ClassAd): Promise<void> {
  const refuse = (problem: string): UserError => new UserError({ code: "bad-dag-order", problem });
  const command = request.number("DagCommand");
  if (command !== HALT && command !== RESUME) throw refuse(`Kuntur does not support the DAG command ${command}`);
  const id = request.string("Secret") ?? "";
  const selection = { targets: /^\d{1,9}$/.test(id) ? [{ cluster: Number(id), proc: 0 }] : [] };
  const { rows } = await handler.call({ kind: "queryJobs", selection, projection: ["JobUniverse"] });
  if (localUniverseOf(ClassAd.fromRecord(rows[0] ?? {})) !== "scheduler")
    throw refuse(`there is no DAG ${id.slice(0, 20)} in the queue`);
  const order = command === RESUME ? "resume" : request.boolean("IsPause") ? "pause" : "halt";
  const reason = request.string("HaltReason")?.slice(0, MAX_REASON_CHARACTERS) ?? "";
  await handler.call({ kind: "editJobs", selection, set: { [DAG_ORDER]: order, [DAG_ORDER_REASON]: reason } });
  // By then DAGMan reads the order before it starts anything.
  if (order !== "resume") await sleep(2 * DAG_ORDERS_FRESH_MS);
}
