import { UserError } from "../../base/errors.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Inventory } from "./inventory.ts";
import type { Assets, Resources } from "./offer.ts";

export interface SlotPlan {
  readonly id: number;
  /** The N of `SLOT_TYPE_N`, or 0 where no types are configured. */
  readonly typeId: number;
  readonly partitionable: boolean;
  readonly resources: Resources;
  readonly assets: Assets;
}

interface SlotType {
  readonly typeId: number;
  readonly count: number;
  readonly partitionable: boolean;
  /** A resource that is absent is `auto`: such slots share what the others leave. */
  readonly amounts: ReadonlyMap<string, number>;
}

const MOST_SLOTS = 10_000;
const SLOT_COUNT = /^NUM_SLOTS_TYPE_(\d+)$/i;
const FIRST_LETTERS: Readonly<Record<string, string>> = { c: "Cpus", r: "Memory", m: "Memory", d: "Disk" };

/** Divides a machine into slots as `SLOT_TYPE_N` and `NUM_SLOTS` ask; by default into one partitionable slot. */
export function planSlots(config: Config, inventory: Inventory): SlotPlan[] {
  const types = configuredTypes(config, inventory.resources);
  const autoShares = autoSharesOf(config, types, inventory.resources);
  const unassigned = Object.entries(inventory.assets).map(([name, ids]) => [name, ids.slice()] as const);
  return types
    .flatMap((type) => Array.from({ length: type.count }, () => type))
    .map(({ typeId, partitionable, amounts }, index) => {
      const resources = { ...autoShares, ...Object.fromEntries(amounts) };
      const assets = Object.fromEntries(unassigned.map(([name, ids]) => [name, ids.splice(0, resources[name])]));
      return { id: index + 1, typeId, partitionable, resources, assets };
    });
}

function configuredTypes(config: Config, totals: Resources): SlotType[] {
  const types = config
    .names()
    .filter((knob) => SLOT_COUNT.test(knob) && config.isSet(knob))
    .map((knob) => Number(SLOT_COUNT.exec(knob)?.[1]))
    .sort((a, b) => a - b)
    .map((typeId) => ({
      typeId,
      count: slotCount(config, `NUM_SLOTS_TYPE_${typeId}`),
      partitionable: config.boolean(`SLOT_TYPE_${typeId}_PARTITIONABLE`, false),
      amounts: amountsOf(config, `SLOT_TYPE_${typeId}`, totals),
    }))
    .filter(({ count }) => count > 0);
  if (types.length > 0) return types;
  const count = slotCount(config, "NUM_SLOTS");
  return [{ typeId: 0, count: count || 1, partitionable: count === 0, amounts: new Map() }];
}

function slotCount(config: Config, knob: string): number {
  const count = config.integer(knob, 0);
  if (count >= 0 && count <= MOST_SLOTS) return count;
  throw layoutError(config, knob, `${knob} is ${count}`, `give a number from 0 to ${MOST_SLOTS}`);
}

/** Reads `cpus=2, memory=25%, 1/4`, where a share without a name stands for every resource that is not named. */
function amountsOf(config: Config, knob: string, totals: Resources): Map<string, number> {
  const shares = new Map<string, string>();
  let otherwise = "auto";
  for (const part of config
    .string(knob)
    .replace(/\s*=\s*/g, "=")
    .split(/[,\s]+/)
    .filter(Boolean)) {
    const [name = "", share] = part.split("=");
    if (share === undefined) otherwise = name;
    else shares.set(resourceNamed(config, knob, name, totals), share);
  }
  const amounts = new Map<string, number>();
  for (const [resource, total] of Object.entries(totals)) {
    const share = shares.get(resource) ?? otherwise;
    if (share.toLowerCase() === "auto") continue;
    const amount = Math.floor(amountOf(share, total));
    if (!(amount >= 0 && amount < Number.POSITIVE_INFINITY)) {
      throw layoutError(config, knob, `${knob} has the share "${share}"`, "write a number, 1/4, 25% or auto");
    }
    amounts.set(resource, resource === "Cpus" ? Math.max(1, amount) : amount);
  }
  return amounts;
}

function resourceNamed(config: Config, knob: string, name: string, totals: Resources): string {
  const lower = name.toLowerCase();
  const resource = Object.keys(totals).find((known) => known.toLowerCase() === lower) ?? FIRST_LETTERS[lower[0] ?? ""];
  if (resource) return resource;
  // Sites share one slot type among machines with and without GPUs, and swap is not handed out.
  if (/^(s|v|gpus$)/.test(lower)) return name;
  throw layoutError(config, knob, `${knob} names the unknown resource "${name}"`, `define MACHINE_RESOURCE_${name}`);
}

function amountOf(share: string, total: number): number {
  if (share.endsWith("%")) return (total * Number(share.slice(0, -1))) / 100;
  const [above, below] = share.split("/");
  return below === undefined ? Number(share) : (total * Number(above)) / Number(below);
}

function autoSharesOf(config: Config, types: readonly SlotType[], totals: Resources): Resources {
  const shareOf = (resource: string, total: number): number => {
    let left = total;
    let sharers = 0;
    for (const { amounts, count } of types) {
      left -= count * (amounts.get(resource) ?? 0);
      if (!amounts.has(resource)) sharers += count;
    }
    const missing = (resource === "Cpus" ? sharers : 0) - left;
    if (missing <= 0) return Math.floor(left / Math.max(1, sharers));
    const typeId = types.at(-1)?.typeId;
    const problem = `the slots need ${total + missing} ${resource}, but the machine has ${total}`;
    const cure = "make the slots fewer or smaller, or raise NUM_CPUS, MEMORY or DISK";
    throw layoutError(config, typeId ? `NUM_SLOTS_TYPE_${typeId}` : "NUM_SLOTS", problem, cure);
  };
  return Object.fromEntries(Object.entries(totals).map(([resource, total]) => [resource, shareOf(resource, total)]));
}

function layoutError(config: Config, knob: string, problem: string, cure: string): UserError {
  return new UserError({ code: "bad-slots", problem, cure, at: config.originOf(knob) });
}
