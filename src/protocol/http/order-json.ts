import { isoTime } from "../../base/clock.ts";
import { isInForce, type Order } from "../../core/orders/order.ts";
import type { Order as OrderJson } from "./orders.ts";

export type Standing = "in force" | "coming" | "past";

export function standingOf(order: Order, nowMs: number): Standing {
  if (isInForce(order, nowMs)) return "in force";
  return !order.ended && nowMs < (order.fromMs ?? 0) ? "coming" : "past";
}

/** An order as `--json` and the HTTP API give it. Absent members are left out. */
export function orderAsJson(order: Order, nowMs: number): OrderJson {
  const {
    id,
    kind,
    machine,
    atMs,
    fromMs,
    untilMs,
    completedAtMs,
    followedUpAtMs,
    ended,
    key: _key,
    deadlineMs,
    ...rest
  }: Order & { deadlineMs?: number } = order;
  const time = (ms: number | undefined): string | undefined => (ms === undefined ? undefined : isoTime(ms));
  return {
    id,
    kind,
    machine,
    state: standingOf(order, nowMs),
    ...rest,
    givenAt: isoTime(atMs),
    from: time(fromMs),
    until: time(untilMs),
    deadline: time(deadlineMs),
    completedAt: time(completedAtMs),
    followedUpAt: time(followedUpAtMs),
    endedAt: time(ended?.atMs),
    endedBy: ended?.by,
  };
}
