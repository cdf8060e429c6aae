import { UserError } from "../../base/errors.ts";
import { type AdRecord, ClassAd } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { asAttributeName, propertiesIn } from "./devices.ts";
import type { Resources } from "./slot.ts";

export interface Device {
  readonly id: string;
  readonly properties: ClassAd;
  /** It keeps its place in the layout, so that the others keep theirs, but no job gets it. */
  readonly isOffline: boolean;
}

export interface Inventory {
  readonly resources: Resources;
  /** For the resources that have ids. */
  readonly devices: Readonly<Record<string, readonly Device[]>>;
  /** What every slot says of them, such as `DetectedGPUs`. */
  readonly attributes: AdRecord;
}

/** By resource, the ad that its inventory program printed. */
export type Discovered = Readonly<Record<string, AdRecord>>;

export const GPU_DISCOVERY = "condor_gpu_discovery";

const CUSTOM_RESOURCE = /^MACHINE_RESOURCE_(?!NAMES$)(?:INVENTORY_)?(\w+)$/i;

/** All that a machine has to give to jobs. */
export function inventoryOf(config: Config, freeDiskKiB: number, discovered: Discovered = {}): Inventory {
  const memory = config.integer("MEMORY", config.integer("DETECTED_MEMORY")) - config.integer("RESERVED_MEMORY", 0);
  const disk = config.integer("DISK", freeDiskKiB) - 1024 * config.integer("RESERVED_DISK", 0);
  const resources: Record<string, number> = {
    Cpus: atLeastOne(config, "NUM_CPUS", coresOf(config)),
    Memory: atLeastOne(config, "MEMORY", memory),
    Disk: Math.max(0, disk),
  };
  const devices: Record<string, Device[]> = {};
  const attributes: AdRecord = {};
  for (const name of customResourceNames(config)) {
    const isDiscovered = inventoryCommandOf(config, name) !== undefined;
    const report = isDiscovered ? ClassAd.fromRecord(discovered[name] ?? {}) : configuredReport(config, name);
    const found = devicesIn(report, name, config.list(`OFFLINE_MACHINE_RESOURCE_${name}`));
    const amount = found.length || Math.floor(report.number(`Detected${name}`) ?? -1);
    if (!(amount >= 0 && Number.isSafeInteger(amount))) continue;
    resources[name] = amount;
    if (found.length > 0) devices[name] = found;
    Object.assign(attributes, flatAttributes(report), offlineAttribute(name, found));
  }
  return { resources, devices, attributes };
}

/** GPUs are looked for even where the configuration does not mention them. */
export function customResourceNames(config: Config): string[] {
  const listed = config.list("MACHINE_RESOURCE_NAMES");
  const defined = config.names().flatMap((name) => CUSTOM_RESOURCE.exec(name)?.[1] ?? []);
  const names = listed.length > 0 ? listed : [...defined, "GPUs"];
  return [...new Map(names.map((name) => [name.toLowerCase(), /^gpus$/i.test(name) ? "GPUs" : name])).values()];
}

/** The command line that discovers a resource, unless the configuration gives the resource outright. */
export function inventoryCommandOf(config: Config, name: string): string | undefined {
  if (config.get(`MACHINE_RESOURCE_${name}`) !== undefined) return undefined;
  const command = config.get(`MACHINE_RESOURCE_INVENTORY_${name}`);
  if (command !== undefined || name !== "GPUs") return command;
  const options = config.string("STARTD_DETECT_GPUS").trim();
  return /^(false|0|)$/i.test(options) ? undefined : `${GPU_DISCOVERY} ${options.replace(/^(true|1)$/i, "")}`;
}

/** `MACHINE_RESOURCE_<name>`, as an inventory program would have printed it. */
function configuredReport(config: Config, name: string): ClassAd {
  const knob = `MACHINE_RESOURCE_${name}`;
  const text = config.string(knob);
  const isCount = /^[\d(][\d\s.+*/()-]*$/.test(text) && !/\d\s+\d/.test(text);
  const detected = isCount ? Math.floor(config.number(knob)) : config.list(knob).join(", ");
  return ClassAd.fromRecord({ [`Detected${name}`]: detected });
}

function devicesIn(report: ClassAd, resource: string, withheld: readonly string[]): Device[] {
  const idsIn = (attribute: string): string[] => report.string(attribute)?.match(/[^\s,]+/g) ?? [];
  const offline = new Set([...withheld, ...idsIn(`Offline${resource}`)]);
  return idsIn(`Detected${resource}`).map((id) => {
    const properties = ClassAd.fromRecord({ Id: id, ...propertiesIn(report, "Common").toRecord() });
    properties.assign(propertiesIn(report, asAttributeName(id)).toRecord());
    return { id, properties, isOffline: offline.has(id) };
  });
}

function flatAttributes(report: ClassAd): AdRecord {
  return report.toRecord(report.names().filter((name) => report.get(name)?.kind !== "record"));
}

function offlineAttribute(resource: string, devices: readonly Device[]): AdRecord {
  const ids = new Set(devices.filter(({ isOffline }) => isOffline).map(({ id }) => id));
  return ids.size > 0 ? { [`Offline${resource}`]: [...ids].join(",") } : {};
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

/** As in HTCondor, `MAX_NUM_CPUS` caps only what is detected. */
function coresOf(config: Config): number {
  const cores = config.integer("NUM_CPUS", 0) || config.integer("DETECTED_CPUS");
  const most = config.integer("MAX_NUM_CPUS", 0);
  return most > 0 && !config.isSet("NUM_CPUS") ? Math.min(most, cores) : cores;
}
