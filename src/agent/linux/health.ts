import { statfsSync } from "node:fs";
import { freemem } from "node:os";
import type { Config } from "../../languages/config/index.ts";
import { figureIn, readKernelFile } from "../../os/kernel-files.ts";
import { cgroupHeadroomBytes } from "./cgroups/headroom.ts";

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
  try {
    const { bavail, bsize, files, ffree } = statfsSync(folder);
    return files > 0 && ffree === 0 ? 0 : Math.floor((bavail * bsize) / 1024);
  } catch {
    return 0;
  }
}
