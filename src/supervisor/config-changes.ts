import type { Config } from "../languages/config/index.ts";
import { findKnob } from "../languages/config/knobs/lookup.ts";
import type { ListedKnob } from "../languages/config/knobs/table.ts";
import type { Role } from "./roles.ts";

type Reader = Role | "supervisor";

/** HTCondor reads these only at a start, as the table says, but the agent lays its slots out afresh at each reconfig. */
const REPLANNED = /^(NUM_CPUS|(RESERVED_)?(MEMORY|DISK)|(NUM_SLOTS|SLOT_TYPE_).*|MACHINE_RESOURCE_(NAMES|<Name>))$/;

/** The knobs that either configuration defines, and whose values differ. */
export function changedKnobs(before: Config, after: Config): string[] {
  const names = new Map([...before.names(), ...after.names()].map((name) => [name.toLowerCase(), name]));
  return [...names.values()].filter((name) => valueOrRaw(before, name) !== valueOrRaw(after, name));
}

export function needsRestart(name: string, reader: Reader): boolean {
  const knob = knobOf(name, reader);
  return knob?.restart === true && !REPLANNED.test(knob.name);
}

/** Throws if the role would stumble over the value, which it may not read until much later. */
export function checkValue(config: Config, name: string, reader: Reader): void {
  const isListed = (item: string): boolean => item.toLowerCase() === name.toLowerCase();
  const isAdvertised = reader === "agent" && config.list("STARTD_ATTRS").some(isListed);
  const type = knobOf(name, reader)?.type ?? (isAdvertised ? "expression" : undefined);
  if (type === undefined || config.string(name).trim() === "") return;
  if (type === "integer" || type === "number") config.number(name);
  else if (type === "boolean") config.boolean(name);
  else if (type.endsWith("expression")) config.expr(name);
}

/** The knob's row, if this role acts on it. */
function knobOf(name: string, reader: Reader): ListedKnob | undefined {
  const knob = findKnob(name);
  const isRead = knob?.role === "all" || knob?.role === (reader === "access" ? "access point" : reader);
  return isRead && knob.support === "acted" ? knob : undefined;
}

/** A macro that cannot be expanded is a mistake only for those who read it. */
function valueOrRaw(config: Config, name: string): string | undefined {
  try {
    return config.get(name);
  } catch {
    return config.settings.find(name)?.value;
  }
}
