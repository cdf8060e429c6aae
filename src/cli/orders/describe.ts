import { isInForce, type Order, type OrderOf } from "../../core/orders/order.ts";
import { isoTime } from "./times.ts";

export type Standing = "in force" | "coming" | "past";

const MOST_NAMES = 5;

export function standingOf(order: Order, nowMs: number): Standing {
  if (isInForce(order, nowMs)) return "in force";
  return !order.ended && nowMs < (order.fromMs ?? 0) ? "coming" : "past";
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function capSize({ cpus, isPercent }: Pick<OrderOf<"cap">, "cpus" | "isPercent">): string {
  return isPercent ? `${cpus}% of cores` : counted(cpus, "core");
}

/** `from X until Y`, either half of it, or nothing. */
export function windowOf({ fromMs, untilMs }: Pick<Order, "fromMs" | "untilMs">): string {
  const bounds = [
    fromMs !== undefined && `from ${isoTime(fromMs)}`,
    untilMs !== undefined && `until ${isoTime(untilMs)}`,
  ];
  return bounds.filter(Boolean).join(" ");
}

/** `a`, or `7 machines (a, b, c, d, e, ...)`. */
export function machinesOf(orders: readonly Order[]): string {
  const names = [...new Set(orders.map(({ machine }) => machine))].sort();
  if (names.length === 1) return names.join("");
  return `${names.length} machines (${names.slice(0, MOST_NAMES).join(", ")}${names.length > MOST_NAMES ? ", ..." : ""})`;
}

/** An order as `--json` gives it. Absent members are left out. */
export function orderAsJson(order: Order, nowMs: number): object {
  const { id, kind, machine, atMs, fromMs, untilMs, completedAtMs, followedUpAtMs, ended, key: _key, ...rest } = order;
  const time = (ms: number | undefined): string | undefined => (ms === undefined ? undefined : isoTime(ms));
  return {
    id,
    kind,
    machine,
    state: standingOf(order, nowMs),
    ...rest,
    givenAt: time(atMs),
    from: time(fromMs),
    until: time(untilMs),
    completedAt: time(completedAtMs),
    followedUpAt: time(followedUpAtMs),
    endedAt: time(ended?.atMs),
    endedBy: ended?.by,
  };
}
