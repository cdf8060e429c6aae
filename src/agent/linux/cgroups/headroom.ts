import { dirname } from "node:path";
import { figureIn, readKernelFile } from "../../../os/kernel-files.ts";
import { type Membership, ownCgroup } from "./membership.ts";

const V1 = { limit: "memory.limit_in_bytes", usage: "memory.usage_in_bytes", prefix: "total_" };
const V2 = { limit: "memory.max", usage: "memory.current", prefix: "" };

let gauges: (() => number)[] | undefined;

/** How much more this process's cgroup, and each one above it, can take before the kernel kills. Infinite if no limit. */
export function cgroupHeadroomBytes(): number {
  if (!gauges) {
    const v1 = ownCgroup("memory");
    gauges = v1 ? gaugesOf(v1, V1) : gaugesOf(ownCgroup("unified"), V2);
  }
  return Math.min(...gauges.map((gauge) => gauge()));
}

function gaugesOf(membership: Membership | undefined, files: typeof V1): (() => number)[] {
  if (!membership) return [];
  const folders = [membership.mountPoint];
  for (let folder = membership.folder; folder.length > membership.mountPoint.length; folder = dirname(folder)) {
    folders.push(folder);
  }
  return folders.map((folder) => () => headroomBytes(folder, files));
}

function headroomBytes(folder: string, { limit, usage, prefix }: typeof V1): number {
  // For "no limit", v2 has a word and v1 a number near 2^63.
  const limitBytes = Number.parseInt(readKernelFile(`${folder}/${limit}`), 10);
  if (!Number.isSafeInteger(limitBytes)) return Number.POSITIVE_INFINITY;
  const stat = readKernelFile(`${folder}/memory.stat`);
  const reclaimable = [`${prefix}active_file`, `${prefix}inactive_file`, "slab_reclaimable"];
  const reclaimableBytes = reclaimable.reduce((sum, name) => sum + (figureIn(stat, name) ?? 0), 0);
  return Math.max(0, limitBytes - Number(readKernelFile(`${folder}/${usage}`)) + reclaimableBytes);
}
