import { UserError } from "../../base/errors.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Assets, Resources } from "./offer.ts";

export interface Inventory {
  readonly resources: Resources;
  readonly assets: Assets;
}

/** By resource, the ad that its inventory program printed. */
export type Discovered = Readonly<Record<string, AdRecord>>;

const CUSTOM_RESOURCE = /^MACHINE_RESOURCE_(?!NAMES$|INVENTORY_)(\w+)$/i;

/** All that a machine has to give to jobs. */
export function inventoryOf(config: Config, freeDiskKiB: number, _discovered: Discovered = {}): Inventory {
  const memory = config.integer("MEMORY", config.integer("DETECTED_MEMORY")) - config.integer("RESERVED_MEMORY", 0);
  const disk = config.integer("DISK", freeDiskKiB) - 1024 * config.integer("RESERVED_DISK", 0);
  const resources: Record<string, number> = {
    Cpus: atLeastOne(config, "NUM_CPUS", config.integer("NUM_CPUS", 0) || config.integer("DETECTED_CPUS")),
    Memory: atLeastOne(config, "MEMORY", memory),
    Disk: Math.max(0, disk),
  };
  const assets: Record<string, string[]> = {};
  for (const name of customResourceNames(config)) {
    const knob = `MACHINE_RESOURCE_${name}`;
    const ids = config.list(knob);
    if (/^[\d(][\d\s.+*/()-]*$/.test(config.string(knob)) && !/\d\s+\d/.test(config.string(knob))) {
      resources[name] = Math.floor(config.number(knob));
    } else if (ids.length > 0) {
      resources[name] = ids.length;
      assets[name] = ids;
    }
  }
  return { resources, assets };
}

function customResourceNames(config: Config): string[] {
  const listed = config.list("MACHINE_RESOURCE_NAMES");
  return listed.length > 0 ? listed : config.names().flatMap((name) => CUSTOM_RESOURCE.exec(name)?.[1] ?? []);
}

function atLeastOne(config: Config, knob: string, amount: number): number {
  if (amount >= 1) return amount;
  throw new UserError({
    code: "bad-slots",
    problem: `${knob} leaves ${amount} for jobs`,
    cure: `raise ${knob}, or take STARTD out of DAEMON_LIST`,
    at: config.originOf(knob),
  });
}
