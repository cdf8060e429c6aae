import { existsSync, readdirSync } from "node:fs";
import type { ClassAd } from "../../languages/classad/index.ts";
import { figureIn, readKernelFile } from "../../os/kernel-files.ts";

const DRIVER_FOLDER = "/proc/driver/nvidia/gpus";

export interface Gpu {
  readonly uuid: string;
  /** The N of `/dev/nvidiaN`. */
  readonly minor: number;
}

/** Undefined if the pool does not hand out this machine's GPUs. */
export function assignedGpusOf(slot: ClassAd): string[] | undefined {
  // A dynamic slot without GPUs can inherit the list of the slot that it was carved from.
  const assigned = slot.number("GPUs") === 0 ? [] : (slot.string("AssignedGPUs")?.match(/[^\s,]+/g) ?? []);
  return assigned.length > 0 || slot.number("TotalGPUs") ? assigned : undefined;
}

export function hasNvidiaDriver(): boolean {
  return existsSync(DRIVER_FOLDER);
}

export function installedGpus(): Gpu[] {
  return (hasNvidiaDriver() ? readdirSync(DRIVER_FOLDER) : []).flatMap((address) => {
    const text = readKernelFile(`${DRIVER_FOLDER}/${address}/information`);
    const [uuid, minor] = [/^GPU UUID:\s*(\S+)/m.exec(text)?.[1], figureIn(text, "Device Minor")];
    return uuid === undefined || minor === undefined ? [] : { uuid, minor };
  });
}

/** None, if an assigned id is not the beginning of a GPU's UUID: `CUDA0` or a MIG instance could be any of them. */
export function minorsToHide(assigned: readonly string[], installed: readonly Gpu[]): number[] {
  const isNamed = (id: string, { uuid }: Gpu): boolean => uuid.toLowerCase().startsWith(id.toLowerCase());
  if (!assigned.every((id) => installed.some((gpu) => isNamed(id, gpu)))) return [];
  return installed.filter((gpu) => !assigned.some((id) => isNamed(id, gpu))).map(({ minor }) => minor);
}
