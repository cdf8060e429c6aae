import { UserError } from "../../base/errors.ts";
import { type Expr, evaluate, isTrue, parseExpr } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { type Device, type Inventory, inventoryCommandOf } from "./inventory.ts";
import { type Resources, STANDARD_RESOURCES } from "./slot.ts";

export interface SlotPlan {
  readonly id: number;
  /** The N of `SLOT_TYPE_N`, or 0 where no types are configured. */
  readonly typeId: number;
  readonly partitionable: boolean;
  readonly resources: Resources;
  /** Offline ones too, which `resources` does not count. */
  readonly devices: Inventory["devices"];
}

interface SlotType {
  readonly typeId: number;
  readonly count: number;
  readonly partitionable: boolean;
  /** A resource that is absent is `auto`: such slots share what the others leave. */
  readonly amounts: ReadonlyMap<string, number>;
  /** By resource, which of its devices will do. */
  readonly choices: ReadonlyMap<string, Expr>;
}

const MAX_SLOTS = 10_000;
const SLOT_COUNT = /^NUM_SLOTS_TYPE_(\d+)$/i;
/** As in `GPUs = 2 : Capability >= 8.0`. What follows the colon runs to the end of its line. */
const DEVICE_CHOICE = /\b(\w+)(\s*=\s*[^\s,:]+)[ \t]*:(.*)/g;
const FIRST_LETTERS: Readonly<Record<string, string>> = { c: "Cpus", r: "Memory", m: "Memory", d: "Disk" };

/** Divides a machine into slots as `SLOT_TYPE_N` and `NUM_SLOTS` ask; by default into one partitionable slot. */
export function planSlots(config: Config, inventory: Inventory): SlotPlan[] {
  const types = configuredTypes(config, inventory.resources);
  const autoShares = autoSharesOf(config, types, inventory);
  const slots = types
    .flatMap((type) => Array.from({ length: type.count }, () => type))
    .map((type) => ({
      type,
      resources: { ...autoShares, ...Object.fromEntries(type.amounts) },
      devices: {} as Record<string, Device[]>,
    }));
  // What does not divide evenly goes to the first slots, or 16 slots would leave 4 GPUs unused.
  for (const [name, total] of Object.entries(inventory.resources)) {
    if (STANDARD_RESOURCES.includes(name)) continue;
    const spare = slots.reduce((left, { resources }) => left - (resources[name] ?? 0), total);
    const sharers = slots.filter(({ type }) => !type.amounts.has(name));
    for (const { resources } of sharers.slice(0, Math.max(0, spare))) resources[name] = (resources[name] ?? 0) + 1;
  }
  for (const [name, all] of Object.entries(inventory.devices)) {
    let left = all;
    const isChoosy = ({ type }: { type: SlotType }): number => Number(type.choices.has(name));
    for (const { type, resources, devices } of slots.toSorted((a, b) => isChoosy(b) - isChoosy(a))) {
      const taken = left.filter((device) => isChosen(device, type.choices.get(name))).slice(0, resources[name]);
      left = left.filter((device) => !taken.includes(device));
      devices[name] = taken;
      resources[name] = taken.filter(({ isOffline }) => !isOffline).length;
    }
  }
  return slots.map(({ type: { typeId, partitionable }, ...share }, index) => ({
    id: index + 1,
    typeId,
    partitionable,
    ...share,
  }));
}

/** A choice is a condition on a device's properties, or else a string of ids. */
function isChosen({ id, properties }: Device, choice: Expr | undefined): boolean {
  const value = choice ? evaluate(choice, properties) : true;
  return typeof value === "string" ? value.split(/[\s,]+/).includes(id) : isTrue(value);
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
      choices: choicesOf(config, `SLOT_TYPE_${typeId}`, totals),
    }))
    .filter(({ count }) => count > 0);
  if (types.length > 0) return types;
  const count = slotCount(config, "NUM_SLOTS");
  return [{ typeId: 0, count: count || 1, partitionable: count === 0, amounts: new Map(), choices: new Map() }];
}

function slotCount(config: Config, knob: string): number {
  const count = config.integer(knob, 0);
  if (count >= 0 && count <= MAX_SLOTS) return count;
  throw layoutError(config, knob, `${knob} is ${count}`, `give a number from 0 to ${MAX_SLOTS}`);
}

/** Reads `cpus=2, memory=25%, 1/4`, where a share without a name stands for every resource that is not named. */
function amountsOf(config: Config, knob: string, totals: Resources): Map<string, number> {
  const shares = new Map<string, string>();
  let otherwise = "auto";
  for (const part of config
    .string(knob)
    .replace(DEVICE_CHOICE, "$1$2")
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

function choicesOf(config: Config, knob: string, totals: Resources): Map<string, Expr> {
  const choices = new Map<string, Expr>();
  for (const [, name = "", , text = ""] of config.string(knob).matchAll(DEVICE_CHOICE)) {
    const resource = resourceNamed(config, knob, name, totals);
    try {
      choices.set(resource, parseExpr(text));
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      const cure = `put "${name} = N : CONDITION" on a line of its own, or last`;
      throw layoutError(config, knob, `in ${knob}, ${error.complaint.problem}`, cure);
    }
  }
  return choices;
}

function resourceNamed(config: Config, knob: string, name: string, totals: Resources): string {
  const lower = name.toLowerCase();
  const resource = Object.keys(totals).find((known) => known.toLowerCase() === lower);
  if (resource) return resource;
  // Sites share one slot type among machines with and without GPUs, and swap is not handed out.
  if (/^(s|v|gpus$)/.test(lower) || inventoryCommandOf(config, name) !== undefined) return name;
  const abbreviated = FIRST_LETTERS[lower[0] ?? ""];
  if (abbreviated) return abbreviated;
  throw layoutError(config, knob, `${knob} names the unknown resource "${name}"`, `define MACHINE_RESOURCE_${name}`);
}

function amountOf(share: string, total: number): number {
  if (share.endsWith("%")) return (total * Number(share.slice(0, -1))) / 100;
  const [above, below] = share.split("/");
  return below === undefined ? Number(share) : (total * Number(above)) / Number(below);
}

function autoSharesOf(
  config: Config,
  types: readonly SlotType[],
  { resources: totals, devices }: Inventory,
): Resources {
  const shareOf = (resource: string, total: number): number => {
    let left = total;
    let sharers = 0;
    for (const { amounts, count } of types) {
      left -= count * (amounts.get(resource) ?? 0);
      if (!amounts.has(resource)) sharers += count;
    }
    const missing = (resource === "Cpus" ? sharers : 0) - left;
    if (missing <= 0) return Math.floor(left / Math.max(1, sharers));
    // A device that has failed since the layout was written must not keep the whole machine out of the pool.
    if (Object.hasOwn(devices, resource) && inventoryCommandOf(config, resource) !== undefined) return 0;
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
