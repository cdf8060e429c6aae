import { UserError } from "../../base/errors.ts";
import { AUTOMATIC, type DrainSpeed } from "../../core/orders/order.ts";
import { type ClassAd, type Expr, evaluate, isTrue, printExpr, toNumber } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import type { SlotAds } from "../ads/slot-ads.ts";
import type { Context } from "../context.ts";
import type { Machines, PoolMachine } from "./machines.ts";
import type { Orders } from "./orders.ts";

export interface DefragSettings {
  readonly machinesPerHour: number;
  readonly mostDraining: number;
  readonly mostWhole: number;
  readonly speed: DrainSpeed;
  readonly start?: string;
  readonly requirements?: Expr;
  readonly rank?: Expr;
  readonly isWhole?: Expr;
  readonly shouldCancel?: Expr;
}

const HOUR_MS = 3_600_000;
const SPEEDS: readonly DrainSpeed[] = ["graceful", "quick", "fast"];

export function defragSettingsOf(config: Config): DefragSettings {
  const limit = (most: number): number => (most < 0 ? Number.POSITIVE_INFINITY : most);
  const schedule = (
    config.get("DEFRAG_SCHEDULE") ??
    config.get("DEFRAG_DRAINING_SCHEDULE") ??
    "graceful"
  ).toLowerCase();
  const speed = SPEEDS.find((known) => known === schedule);
  if (!speed) {
    const at = config.originOf("DEFRAG_SCHEDULE");
    throw new UserError({
      code: "bad-knob",
      problem: `DEFRAG_SCHEDULE is ${schedule}`,
      cure: `use ${SPEEDS.join(", ")}`,
      at,
    });
  }
  const start = config.expr("DEFRAG_DRAINING_START_EXPR");
  return {
    machinesPerHour: config.number("DEFRAG_DRAINING_MACHINES_PER_HOUR"),
    mostDraining: limit(config.integer("DEFRAG_MAX_CONCURRENT_DRAINING")),
    mostWhole: limit(config.integer("DEFRAG_MAX_WHOLE_MACHINES")),
    speed,
    start: start && speed === "graceful" && printExpr(start) !== "false" ? printExpr(start) : undefined,
    requirements: config.expr("DEFRAG_REQUIREMENTS"),
    rank: config.expr("DEFRAG_RANK"),
    isWhole: config.expr("DEFRAG_WHOLE_MACHINE_EXPR"),
    shouldCancel: config.expr("DEFRAG_CANCEL_REQUIREMENTS"),
  };
}

/** Drains machines now and then, so that wide jobs find room. Its drains are ordinary orders. */
export async function defragment(
  context: Context,
  machines: Machines,
  orders: Orders,
  slotAds: SlotAds,
): Promise<void> {
  const { settings, env, clock, switchedOff } = context;
  const { defrag } = settings;
  if (!defrag || switchedOff.has("DEFRAG")) return;
  const holds = (expr: Expr | undefined, ad: ClassAd): boolean =>
    expr !== undefined && isTrue(evaluate(expr, ad, undefined, env));
  const partitionable = (ads: ClassAd[]): ClassAd[] => ads.filter((ad) => ad.boolean("PartitionableSlot"));
  const isOpen = ({ obstacle, orders }: PoolMachine): boolean => !obstacle && !orders.drain;
  const isOurs = ({ orders }: PoolMachine): boolean => orders.drain?.author === AUTOMATIC.defragmenter;

  for (const machine of [...machines.all].filter(isOurs)) {
    const { drain } = machine.orders;
    if (drain && partitionable(slotAds.of(machine)).some((ad) => holds(defrag.shouldCancel, ad)))
      orders.end(drain, AUTOMATIC.defragmenter);
  }

  const lastMs = [...orders.all].findLast(({ author }) => author === AUTOMATIC.defragmenter)?.atMs ?? 0;
  const isDue = defrag.machinesPerHour * (clock.nowMs() - lastMs) >= HOUR_MS;
  if (!isDue || [...machines.all].filter(isOurs).length >= defrag.mostDraining) return;
  let wholeCount = 0;
  let best: { readonly machine: PoolMachine; readonly rank: number } | undefined;
  for await (const [machine, all] of slotAds.ofEach(machines.all)) {
    const ads = partitionable(all);
    const isWhole = ads.some((ad) => holds(defrag.isWhole, ad));
    if (isWhole) wholeCount++;
    for (const ad of isWhole || !isOpen(machine) ? [] : ads) {
      if (defrag.requirements && !holds(defrag.requirements, ad)) continue;
      const rank = (defrag.rank && toNumber(evaluate(defrag.rank, ad, undefined, env))) || 0;
      if (!best || rank > best.rank) best = { machine, rank };
    }
  }
  if (!best || wholeCount >= defrag.mostWhole || !isOpen(best.machine)) return;
  const instruction = { kind: "drain", speed: defrag.speed, start: defrag.start, onCompletion: "resume" } as const;
  orders.give(best.machine, instruction, {
    author: AUTOMATIC.defragmenter,
    reason: "Defrag: to make room for wide jobs",
  });
}
