import { defineCommand } from "../../client/command.ts";
import { Session } from "../../client/connection.ts";
import { counted, eachOf, machinesOf } from "../orders/describe.ts";
import {
  earlierOrders,
  fetchOrders,
  lift,
  lifting,
  machinesNamed,
  ORDER_OPTIONS,
  reasonOf,
  report,
  TARGET_OPTIONS,
} from "../orders/giving.ts";

export const command = defineCommand({
  summary: "Start no more jobs on a machine, whether or not it answers",
  operands: "[MACHINE]...",
  details: "The manager keeps the quarantine, so it holds when the machine wakes or restarts, until it is lifted.",
  options: {
    ...TARGET_OPTIONS,
    reason: { help: "Record why, for kuntur why and kuntur orders", values: ["TEXT"] },
    requeue: { help: "Put its running jobs back in the queue now, rather than let them finish" },
    lift: { help: "End the quarantine" },
    ...ORDER_OPTIONS,
  },
  async run(args) {
    const machines = machinesNamed(args);
    if (args.has("lift")) return lift(args, "quarantine", machines);
    const order = { machines, requeue: args.has("requeue"), reason: reasonOf(args) };
    const manager = await new Session(args).pool();
    const standing = await fetchOrders(manager, false);
    const { orders, requeued } = await manager.call({ kind: "quarantine", ...order });
    const jobs = order.requeue
      ? `${counted(requeued.length, "job")} went back to the queue`
      : "running jobs may finish";
    const sentence = `Quarantined ${machinesOf(orders)}: nothing starts there, and ${jobs}.`;
    // To undo this order must not reopen a machine that was shut for another reason.
    const earlier = earlierOrders(standing, orders);
    const shut = new Set(earlier.map(({ machine }) => machine));
    const names = orders.map(({ machine }) => machine).filter((machine) => !shut.has(machine));
    const known = earlier.length > 0 ? ` Quarantined already: ${eachOf(earlier, ({ reason }) => reason)}.` : "";
    const undo =
      names.length > 0
        ? `To undo: ${lifting(args, "quarantine", shut.size > 0 ? { names } : machines)}`
        : `To lift: ${lifting(args, "quarantine", machines)}`;
    return report(args, orders, `${sentence}${known} ${undo}`, {
      requeued: requeued.map(({ cluster, proc }) => `${cluster}.${proc}`),
    });
  },
});
