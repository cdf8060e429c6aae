import { readdirSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { systemCodeOf } from "../../../base/errors.ts";
import { figureIn } from "../../../os/kernel-files.ts";
import { readProcessFile } from "./processes.ts";

/** The process has gone or hides its mappings, or the kernel is too old to sum them. */
const NO_ROLLUP = ["ENOENT", "ESRCH", "EACCES", "EPERM"];

export interface ProcessMemory {
  /** Without the pages of files on disk, which the kernel can drop at will. */
  readonly residentKiB: number;
  readonly swappedKiB: number;
  readonly mappedFileKiB: number;
}

/** Cheap, but a page that several processes share counts in full for each. */
export function plainMemoryOf(pid: number): ProcessMemory {
  const status = statusWithMemory(pid);
  const mappedFileKiB = figureIn(status, "RssFile") ?? 0;
  const residentKiB = Math.max(0, (figureIn(status, "VmRSS") ?? 0) - mappedFileKiB);
  return { residentKiB, swappedKiB: figureIn(status, "VmSwap") ?? 0, mappedFileKiB };
}

/** Divides each page among those that share it. The kernel walks every page for this, so it is left to a thread. */
export async function proportionalMemoryOf(pid: number): Promise<ProcessMemory> {
  const rollup = await readFile(`/proc/${pid}/smaps_rollup`, "latin1").catch((error) => {
    if (!NO_ROLLUP.includes(systemCodeOf(error) ?? "")) throw error;
    return "";
  });
  const totalKiB = figureIn(rollup, "Pss");
  if (totalKiB === undefined) return plainMemoryOf(pid);
  // Before Linux 5.3 the share of files is not given, and taking all of them off errs in the job's favour.
  const mappedFileKiB = figureIn(rollup, "Pss_File") ?? plainMemoryOf(pid).mappedFileKiB;
  const residentKiB = Math.max(0, totalKiB - mappedFileKiB);
  return { residentKiB, swappedKiB: figureIn(rollup, "SwapPss") ?? 0, mappedFileKiB };
}

/** When a process's first thread has ended, only the others show its memory. */
function statusWithMemory(pid: number): string {
  const status = readProcessFile(pid, "status");
  if (status.includes("\nVmRSS:") || (figureIn(status, "Threads") ?? 0) < 2) return status;
  try {
    return readProcessFile(pid, `task/${readdirSync(`/proc/${pid}/task`).find((id) => Number(id) !== pid)}/status`);
  } catch {
    return "";
  }
}
