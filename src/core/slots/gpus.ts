// Turns what nvidia-smi prints into the ad that HTCondor's condor_gpu_discovery would.
import { type AdRecord, ClassAd, realField, toField } from "../../languages/classad/index.ts";
import { asAttributeName, nestedAd } from "./devices.ts";

export interface GpuOptions {
  readonly naming: "short-uuid" | "uuid" | "by-index";
  /** How many jobs may share each GPU. */
  readonly copies: number;
  readonly dividesMemory: boolean;
  /** The copies of one GPU follow each other, so that it fills up before the next is used. */
  readonly isPacked: boolean;
  /** By index. If empty, all. */
  readonly devices: readonly string[];
  readonly ignored: readonly string[];
}

export interface SmiOutput {
  /** One of `GPU_QUERIES`. */
  readonly fields: readonly string[];
  /** Its answer, as CSV without a heading or units. */
  readonly table: string;
  /** Of `nvidia-smi` alone, which is the only one to give the CUDA version. */
  readonly overview: string;
  /** Of `nvidia-smi -L`, which is the only one to give MIG instances. */
  readonly listing: string;
}

interface Gpu {
  readonly id: string;
  readonly memoryMiB: number;
  readonly properties: AdRecord;
}

/** Old drivers refuse the first. The name comes last because it may hold a comma. */
export const GPU_QUERIES: readonly (readonly string[])[] = [
  ["index", "uuid", "memory.total", "pci.bus_id", "driver_version", "ecc.mode.current", "compute_cap", "name"],
  ["index", "uuid", "memory.total", "name"],
];

const MAX_COPIES = 1000;
/** A MIG profile's name rounds its memory up: a `5gb` instance has 4864 MiB. */
const USABLE_MIB_PER_MIG_GB = 950;

export function gpuOptionsOf(words: readonly string[]): GpuOptions {
  let options: GpuOptions = {
    naming: "short-uuid",
    copies: 1,
    dividesMemory: false,
    isPacked: false,
    devices: [],
    ignored: [],
  };
  for (const [, name = "", number] of words.join(" ").matchAll(/-*(\S+)(?: (\d+)\b)?/g)) {
    options = { ...options, ...effectOf(name, number, options) };
  }
  return options;
}

function effectOf(name: string, number: string | undefined, { devices, ignored }: GpuOptions): Partial<GpuOptions> {
  if (name === "short-uuid" || name === "uuid" || name === "by-index") return { naming: name };
  if (name === "repeat" || name === "divide") {
    return { copies: Math.min(MAX_COPIES, Number(number ?? 2) || 1), dividesMemory: name === "divide" };
  }
  if (name === "packed") return { isPacked: true };
  if (name === "device" && number !== undefined) return { devices: [...devices, number] };
  return ["properties", "extra", "nested", "cuda"].includes(name) ? {} : { ignored: [...ignored, `-${name}`] };
}

/** Nothing if the table names no GPU. */
export function gpuReportOf(output: SmiOutput, options: GpuOptions): AdRecord | undefined {
  const gpus = rowsOf(output)
    .filter((row) => options.devices.length === 0 || options.devices.includes(row.get("index") ?? ""))
    .flatMap((row) => gpusOf(row, output, options));
  if (gpus.length === 0) return undefined;
  const ids = gpus.map(({ id }) => id);
  const repeated = <Item>(item: Item): Item[] => Array.from({ length: options.copies }, () => item);
  const report: AdRecord = {
    DetectedGPUs: (options.isPacked ? ids.flatMap(repeated) : repeated(ids).flat()).join(", "),
  };
  for (const { id, memoryMiB, properties } of gpus) {
    const all = { ...properties, ...memoryProperties(memoryMiB, options), ...cudaProperties(output.overview) };
    report[asAttributeName(id)] = toField(nestedAd(ClassAd.fromRecord(all)));
  }
  return report;
}

/** Warnings come on the same stream as the table, and `[N/A]` stands for what a card cannot tell. */
function rowsOf({ fields, table }: SmiOutput): Map<string, string>[] {
  const rowOf = (line: string): Map<string, string> => {
    const cells = line.split(",");
    const values = [...cells.slice(0, fields.length - 1), cells.slice(fields.length - 1).join(",")];
    const entries = fields.map((field, column) => [field, values[column]?.trim() ?? ""] as const);
    return new Map(entries.filter(([, value]) => !/^(\[.*\]|N\/A|)$/.test(value)));
  };
  return table
    .split("\n")
    .map(rowOf)
    .filter((row) => /^\d+$/.test(row.get("index") ?? "") && /^GPU-[\w-]+$/.test(row.get("uuid") ?? ""));
}

/** A card that is split into MIG instances can be used only through them. */
function gpusOf(row: ReadonlyMap<string, string>, { listing }: SmiOutput, { naming }: GpuOptions): Gpu[] {
  const uuid = row.get("uuid") ?? "";
  const properties = cardProperties(row);
  const section = listing.split(/^(?=GPU )/m).find((text) => text.includes(uuid)) ?? "";
  const instances = [...section.matchAll(/^\s+MIG (\S*?(\d+)gb\S*) .*\(UUID: (MIG-[\w/-]+)\)/gm)];
  if (instances.length === 0) {
    const ids = { "short-uuid": uuid.slice(0, "GPU-12345678".length), uuid, "by-index": `CUDA${row.get("index")}` };
    return [{ id: ids[naming], memoryMiB: Number(row.get("memory.total")), properties }];
  }
  return instances.map(([, profile, gigabytes, id = ""]) => ({
    id,
    memoryMiB: Number(gigabytes) * USABLE_MIB_PER_MIG_GB,
    properties: { ...properties, DeviceName: `${row.get("name") ?? ""} MIG ${profile}`, DeviceUuid: id },
  }));
}

function cardProperties(row: ReadonlyMap<string, string>): AdRecord {
  const capability = Number(row.get("compute_cap"));
  const texts = Object.entries({
    DeviceName: row.get("name"),
    DeviceUuid: row.get("uuid")?.slice("GPU-".length),
    DevicePciBusId: row.get("pci.bus_id")?.replace(/^0000(?=\w{4}:)/, ""),
    NvidiaDriver: row.get("driver_version"),
  });
  return {
    ...Object.fromEntries(texts.flatMap(([name, text]) => (text === undefined ? [] : [[name, text]]))),
    ...(capability > 0 && { Capability: realField(capability) }),
    ECCEnabled: row.get("ecc.mode.current") === "Enabled",
  };
}

function memoryProperties(memoryMiB: number, { copies, dividesMemory }: GpuOptions): AdRecord {
  if (!Number.isSafeInteger(memoryMiB)) return {};
  if (!dividesMemory) return { GlobalMemoryMb: memoryMiB };
  return { DeviceMemoryMb: memoryMiB, GlobalMemoryMb: Math.floor(memoryMiB / copies) };
}

/** HTCondor's `DriverVersion` is the newest CUDA that the driver can run. */
function cudaProperties(overview: string): AdRecord {
  const [, major, minor] = /CUDA Version\s*:\s*(\d{1,3})\.(\d{1,2})/.exec(overview) ?? [];
  if (major === undefined) return {};
  return {
    DriverVersion: realField(Number(`${major}.${minor}`)),
    MaxSupportedVersion: 1000 * Number(major) + 10 * Number(minor),
  };
}
