import { idOf } from "../../core/queue/job.ts";
import type { OrderPreview } from "../../protocol/http/index.ts";
import type { RequestOf } from "../../protocol/requests.ts";
import type { Parts } from "../parts.ts";
import { counted } from "../why/phrases.ts";

export type OrderAsked = RequestOf<"drain" | "cap" | "quarantine">;

const MAX_EXAMPLES = 20;
const DRAIN_EFFECTS = { graceful: "retire", quick: "evict", fast: "kill" } as const;
const FATES: Readonly<Record<OrderPreview["effect"], string>> = {
  finish: "may finish",
  retire: "may use any retirement time, and will then be evicted and go back to the queue",
  evict: "will be asked to leave now, and go back to the queue",
  kill: "will be killed, and go back to the queue",
};

/** What an order would do now. It is refused as the order would be. */
export async function previewOrder(parts: Parts, order: OrderAsked): Promise<OrderPreview> {
  const { orderRequests, runs } = parts;
  if (order.kind === "cap") orderRequests.checkCap(order);
  const given = order.kind === "cap" ? order.machines : { name: order.machine };
  const machines = "name" in given ? [parts.machines.find(given.name)] : await orderRequests.meeting(given);
  if (order.kind === "drain") for (const machine of machines) orderRequests.requireUndrained(machine);
  const jobs = machines.flatMap((machine) => runs.on(machine).map(({ job }) => job));
  const owners = new Map<string, number>();
  for (const { cluster } of jobs) owners.set(cluster.owner, (owners.get(cluster.owner) ?? 0) + 1);
  const names = machines.map(({ name }) => name).sort();
  const where = names.length === 1 ? names.join("") : counted(names.length, "machine");
  const effect = effectOf(order);
  const fate =
    jobs.length === 0 ? "No job is running there." : `${counted(jobs.length, "running job")} ${FATES[effect]}.`;
  return {
    summary: `${ruleOf(order, where)} ${fate}`,
    machines: names,
    runningJobs: jobs.length,
    effect,
    owners: Array.from(owners, ([owner, count]) => ({ owner, jobs: count })).sort((a, b) => b.jobs - a.jobs),
    examples: jobs.slice(0, MAX_EXAMPLES).map(idOf),
  };
}

function effectOf(order: OrderAsked): OrderPreview["effect"] {
  if (order.kind === "drain") return DRAIN_EFFECTS[order.speed];
  return order.kind === "quarantine" && order.requeue ? "kill" : "finish";
}

function ruleOf(order: OrderAsked, where: string): string {
  if (order.kind === "cap") {
    const size = order.isPercent ? `${order.cpus}% of its cores` : counted(order.cpus, "core");
    return `On ${where}, no job will start that would take a machine over ${size}.`;
  }
  const endsByItself = order.kind === "drain" && order.onCompletion !== "nothing";
  return `No job will start on ${where} until ${endsByItself ? "the drain is complete" : `the ${order.kind} is lifted`}.`;
}
