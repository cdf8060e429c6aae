import type { Bound, Charge } from "../../core/accounting/accountant.ts";
import type { UnmetClause } from "../../core/matching/clauses.ts";
import type { Entitlement } from "../../core/matching/preemption.ts";
import type { Order } from "../../core/orders/order.ts";
import type { Obstacle } from "../machines/machines.ts";

const MAX_LISTED = 10;
const UNITS: Readonly<Record<string, string>> = { Cpus: "cores", Memory: "MiB of memory", Disk: "KiB of disk" };

export const ENTITLEMENTS: Readonly<Record<Entitlement, string>> = {
  ownJob: "busy with the same submitter's other jobs",
  priority: "busy with jobs of submitters whose priority is as good or better",
  margin: "busy with jobs of submitters whose priority is hardly worse",
  share: "busy with jobs of submitters who would be left with less than their share",
  floor: "busy with jobs of submitters who are at their floor",
  quota: "busy with jobs of groups that are within their quota",
  rank: "busy with jobs that the machine's RANK prefers",
};

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function listed(items: readonly string[]): string {
  const shown =
    items.length > MAX_LISTED ? [...items.slice(0, MAX_LISTED - 1), `${items.length - MAX_LISTED + 1} more`] : items;
  return [shown.slice(0, -1).join(", "), shown.at(-1)].filter(Boolean).join(" and ");
}

export function amountOf(amount: number, resource: string): string {
  return resource === "Cpus" ? counted(amount, "core") : `${amount} ${UNITS[resource] ?? resource}`;
}

export function timeOf(atMs: number): string {
  return new Date(atMs).toISOString().replace(/\.\d+/, "");
}

export function describeClause({ side, clause, values }: UnmetClause): string {
  const readings = Object.entries(values).map(([name, value]) => `the ${name} is ${value}`);
  return `the ${side === "job" ? "job" : "machine"} requires ${clause}${readings.length > 0 ? ` (${readings.join(", ")})` : ""}`;
}

export function describeOrder(order: Order): string {
  const what =
    order.kind === "cap"
      ? `capped at ${order.isPercent ? `${order.cpus}% of its cores` : amountOf(order.cpus, "Cpus")}`
      : order.kind === "drain"
        ? `under a ${order.speed} drain`
        : "quarantined";
  const window = [order.fromMs && ` from ${timeOf(order.fromMs)}`, order.untilMs && ` until ${timeOf(order.untilMs)}`]
    .filter(Boolean)
    .join("");
  return `${what} by ${order.author}${window}${order.reason === `by ${order.author}` ? "" : ` (${order.reason})`}`;
}

export function describeObstacle(obstacle: Obstacle): string {
  switch (obstacle.kind) {
    case "ordered":
      return describeOrder(obstacle.order);
    case "unfit":
      return `starting nothing, because ${obstacle.reason}`;
    case "unreachable":
      return "out of touch with the manager";
    case "suspected":
      return "pausing for some seconds, after many jobs in a row failed there at start-up";
    case "misfits":
      return "waiting for jobs to end that its new slots have no place for";
  }
}

export function describeBound(bound: Bound, submitter: string): string {
  const use = `${Number(bound.used.toFixed(2))} of ${Number(bound.most.toFixed(2))}`;
  switch (bound.kind) {
    case "ceiling":
      return `${submitter} uses ${use} under their ceiling, which leaves too little`;
    case "quota":
      return `the group ${bound.group.name} uses ${use} of its quota, which leaves too little, and takes no surplus`;
    case "limit":
      return `${use} of the concurrency limit ${bound.name} is in use, which leaves too little`;
  }
}

export function describeLastingBound(bound: Bound, { submitter, weight, limits }: Charge): string {
  const most = Number(bound.most.toFixed(2));
  switch (bound.kind) {
    case "ceiling":
      return `the job would take a weight of ${weight}, and the ceiling of ${submitter} is ${most}`;
    case "quota":
      return `the job would take a weight of ${weight}, and the group ${bound.group.name} has a quota of ${most} and takes no surplus`;
    case "limit":
      return `the job would take ${new Map(limits).get(bound.name)} of the concurrency limit ${bound.name}, which is ${most} in all`;
  }
}

export function knobsOf(bound: Bound): string[] {
  if (bound.kind !== "quota") return bound.kind === "limit" ? [bound.knob] : [];
  const { name, rules } = bound.group;
  const isDynamic = rules.quota.kind === "dynamic" && rules.quota.amount > 0;
  return [`GROUP_QUOTA_${isDynamic ? "DYNAMIC_" : ""}${name}`, `GROUP_ACCEPT_SURPLUS_${name}`];
}
