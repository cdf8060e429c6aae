import { readdirSync, statfsSync, statSync } from "node:fs";
import { freemem, loadavg, uptime } from "node:os";
import { dirname } from "node:path";
import { attempt } from "../../base/errors.ts";
import { type AdRecord, realField } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { figureIn, readKernelFile } from "../../os/system.ts";
import { type Membership, ownCgroup } from "./cgroups/membership.ts";

export interface Health {
  /** Of `EXECUTE`. 0 if that cannot be reached. */
  readonly freeDiskKiB: number;
  /** Of `SPOOL`, where runs are recorded. */
  readonly freeSpoolKiB: number;
  /** What can be had without swapping: on the machine, or under the agent's own cgroup limit if that is nearer. */
  readonly availableMemoryMiB: number;
  /** The share of the last 10 seconds in which all work waited for memory. 0 if the kernel does not tell. */
  readonly memoryStallPercent: number;
}

/** Reads a few of the kernel's files, and never throws. */
export function healthOf(config: Config): Health {
  const availableKiB = figureIn(readKernelFile("/proc/meminfo"), "MemAvailable") ?? freemem() / 1024;
  return {
    freeDiskKiB: roomKiB(config.string("EXECUTE")),
    freeSpoolKiB: roomKiB(config.string("SPOOL")),
    availableMemoryMiB: Math.floor(Math.min(availableKiB, cgroupHeadroomBytes() / 1024) / 1024),
    memoryStallPercent: Number(/^full avg10=([\d.]+)/m.exec(readKernelFile("/proc/pressure/memory"))?.[1] ?? 0),
  };
}

/** A disk that cannot be reached has no room, nor has one that is out of inodes. Some file systems count none. */
export function roomKiB(folder: string): number {
  const disk = attempt(() => statfsSync(folder));
  return !disk || (disk.files > 0 && disk.ffree === 0) ? 0 : Math.floor((disk.bavail * disk.bsize) / 1024);
}

/** The slot attributes that follow the machine's state. */
export function takeReadings(): AdRecord {
  const now = new Date();
  const load = realField(loadavg()[0] ?? 0);
  return {
    LoadAvg: load,
    TotalLoadAvg: load,
    KeyboardIdle: secondsSinceTyping("/dev/pts", /^\d+$/),
    ConsoleIdle: secondsSinceTyping("/dev", /^(console|tty\d)$/),
    ClockDay: now.getDay(),
    ClockMin: 60 * now.getHours() + now.getMinutes(),
  };
}

export function freeDiskKiB(folder: string): number {
  const { bavail, bsize } = statfsSync(folder);
  return Math.floor((bavail * bsize) / 1024);
}

/** A terminal's access time is when it last had input. */
function secondsSinceTyping(folder: string, terminal: RegExp): number {
  let idleSeconds = uptime();
  try {
    for (const name of readdirSync(folder).filter((name) => terminal.test(name))) {
      idleSeconds = Math.min(idleSeconds, (Date.now() - statSync(`${folder}/${name}`).atimeMs) / 1000);
    }
  } catch {
    // Containers often have no terminals, and one may close while it is looked at.
  }
  return Math.max(0, Math.floor(idleSeconds));
}

const V1 = { limit: "memory.limit_in_bytes", usage: "memory.usage_in_bytes", prefix: "total_" };
const V2 = { limit: "memory.max", usage: "memory.current", prefix: "" };

let gauges: (() => number)[] | undefined;

/** How much more this process's cgroup, and each one above it, can take before the kernel kills. Infinite if no limit. */
function cgroupHeadroomBytes(): number {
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
