import type { Bound } from "../../core/accounting/books.ts";
import type { UnmetClause } from "../../core/matching/clauses.ts";
import type { Entitlement } from "../../core/matching/preemption.ts";
import type { Order } from "../../core/orders/order.ts";
import type { Obstacle } from "../machines.ts";

const UNITS: Readonly<Record<string, string>> = { Cpus: "cores", Memory: "MiB of memory", Disk: "KiB of disk" };

export const ENTITLEMENTS: Readonly<Record<Entitlement, string>> = {
  ownJob: "busy with the same submitter's other jobs",
  priority: "busy with jobs of submitters whose priority is as good or better",
  share: "busy with jobs of submitters who have no more than their share",
  floor: "busy with jobs of submitters who are at their floor",
  quota: "busy with jobs of groups that are within their quota",
  rank: "busy with jobs that the machine's RANK prefers",
};

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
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

export function knobsOf(bound: Bound): string[] {
  if (bound.kind !== "quota") return bound.kind === "limit" ? [bound.knob] : [];
  const { name, rules } = bound.group;
  return [`GROUP_QUOTA_${rules.quota.kind === "dynamic" ? "DYNAMIC_" : ""}${name}`, `GROUP_ACCEPT_SURPLUS_${name}`];
}
