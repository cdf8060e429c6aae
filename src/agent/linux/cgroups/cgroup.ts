import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, rmdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { attempt, systemCodeOf } from "../../../base/errors.ts";
import { distFile, figureIn, readKernelFile, wordsIn, writeKernelFile } from "../../../os/system.ts";
import { signalProcess } from "../shim/processes.ts";
import type { CgroupAccess } from "../shim/shims.ts";

const NVIDIA_MAJOR = 195;
const MAX_PAUSE_MS = 2000;
/** v1 notes the highest usage only roughly, and a huge page that is refused leaves it well short of the limit. */
const NEAR_THE_LIMIT = 0.9;

export const CONTROLLERS = ["memory", "cpu", "pids"] as const;
export type Controller = (typeof CONTROLLERS)[number] | "devices";

/** The folder of each controller that can be used. In v2 they are all the same. Plain data, for a run's record. */
export interface Cgroup {
  readonly version: 1 | 2;
  readonly folders: { readonly memory: string } & { readonly [Name in Controller]?: string };
}

export interface Limits {
  /** Absent for no limit, as is `processes`. */
  readonly memoryKiB?: number;
  readonly deniesSwap: boolean;
  readonly cpus: number;
  readonly processes?: number;
  /** The minor numbers of their device files. */
  readonly hiddenGpus: readonly number[];
}

export function childOf({ version, folders }: Cgroup, name: string): Cgroup {
  const below = Object.entries(folders).map(([controller, folder]) => [controller, join(folder, name)]);
  return { version, folders: { ...Object.fromEntries(below), memory: join(folders.memory, name) } };
}

export function parentOf(cgroup: Cgroup): Cgroup {
  return childOf(cgroup, "..");
}

export function childNamesOf(cgroup: Cgroup): string[] {
  return [...new Set(foldersOf(cgroup).flatMap(subfoldersOf))];
}

export function create(cgroup: Cgroup): void {
  for (const folder of foldersOf(cgroup)) mkdirSync(folder, { recursive: true });
}

/** Lets the children of a v2 cgroup have limits of their own. In v1 they always can. */
export function openToChildren({ version, folders }: Cgroup): void {
  const changes = Object.keys(folders).map((controller) => `+${controller}`);
  if (version === 2) writeKernelFile(`${folders.memory}/cgroup.subtree_control`, changes.join(" "));
}

/** For a new cgroup, which has no limits yet. */
export function setLimits({ version, folders }: Cgroup, { memoryKiB, deniesSwap, cpus, processes }: Limits): void {
  const set = (controller: Controller, name: string, value: number): void => {
    if (folders[controller]) writeKernelFile(`${folders[controller]}/${controller}.${name}`, value);
  };
  const setIfPresent: typeof set = (controller, name, value) => {
    if (existsSync(`${folders[controller]}/${controller}.${name}`)) set(controller, name, value);
  };
  if (memoryKiB !== undefined) {
    set("memory", version === 1 ? "limit_in_bytes" : "max", 1024 * memoryKiB);
    if (deniesSwap && version === 1) setIfPresent("memory", "memsw.limit_in_bytes", 1024 * memoryKiB);
    if (deniesSwap) setIfPresent("memory", version === 1 ? "swappiness" : "swap.max", 0);
  }
  if (version === 2) setIfPresent("memory", "oom.group", 1);
  // A v1 cgroup inherits this switch, and with it a job would hang at its limit.
  else if (figureIn(readKernelFile(`${folders.memory}/memory.oom_control`), "oom_kill_disable"))
    set("memory", "oom_control", 0);
  // Only the ratio between jobs counts, and both versions accept this range.
  setIfPresent("cpu", version === 1 ? "shares" : "weight", Math.min(10_000, Math.max(2, Math.round(10 * cpus))));
  if (processes !== undefined) set("pids", "max", processes);
}

/** Takes root. The device files stay, but cannot be opened. */
export function hideGpus({ version, folders }: Cgroup, minors: readonly number[]): void {
  if (version === 2) {
    const words = ["deny-devices", folders.memory, NVIDIA_MAJOR, ...minors].map(String);
    execFileSync(distFile("kuntur-shim"), words, { stdio: "pipe" });
    return;
  }
  if (!folders.devices) throw new Error("the devices controller cannot be used");
  for (const minor of minors) writeKernelFile(`${folders.devices}/devices.deny`, `c ${NVIDIA_MAJOR}:${minor} rwm`);
}

export function accessTo(cgroup: Cgroup): CgroupAccess {
  const { memory } = cgroup.folders;
  if (cgroup.version === 2) {
    return { birthplace: memory, memberFiles: [`${memory}/cgroup.procs`], killCountFile: `${memory}/memory.events` };
  }
  // Moving one thread, which is all that a new process has, takes no machine-wide lock in recent kernels.
  const memberFiles = foldersOf(cgroup).map((folder) => `${folder}/tasks`);
  return { birthplace: "", memberFiles, killCountFile: `${memory}/memory.oom_control` };
}

/** Resident memory that no file on a disk backs. Undefined if the cgroup has gone. */
export function residentKiBOf({ version, folders }: Cgroup): number | undefined {
  const stat = readKernelFile(`${folders.memory}/memory.stat`);
  const [anonymous, shared] = version === 1 ? ["total_rss", "total_shmem"] : ["anon", "shmem"];
  const anonymousBytes = figureIn(stat, anonymous);
  return anonymousBytes === undefined ? undefined : (anonymousBytes + (figureIn(stat, shared) ?? 0)) / 1024;
}

/** All that counts against the limit: page cache and the kernel's own memory too. */
export function chargedKiBOf({ version, folders }: Cgroup): number {
  const name = version === 1 ? "usage_in_bytes" : "current";
  return Number.parseInt(readKernelFile(`${folders.memory}/memory.${name}`), 10) / 1024;
}

/** False if the kernel can only have killed there because the machine, or a cgroup above, was out of memory. */
export function hasReachedLimit({ version, folders }: Cgroup): boolean {
  const read = (name: string): string => readKernelFile(`${folders.memory}/memory.${name}`);
  if (version === 2) return figureIn(read("events"), "oom") !== 0;
  return Number(read("max_usage_in_bytes")) >= NEAR_THE_LIMIT * Number(read("limit_in_bytes"));
}

/** Resolves when no process is left in the cgroup or below it. */
export async function killMembers({ folders }: Cgroup): Promise<void> {
  for (let pauseMs = 1; ; pauseMs = Math.min(pauseMs + 1, MAX_PAUSE_MS)) {
    const members = treeOf(folders.memory).flatMap((folder) => wordsIn(`${folder}/cgroup.procs`).map(Number));
    // A process of another pid namespace is listed as 0.
    const reachable = members.filter((pid) => pid > 0);
    if (reachable.length === 0) return;
    for (const pid of reachable) signalProcess(pid, "SIGKILL");
    await sleep(pauseMs);
  }
}

/** Also removes the cgroups that a job has made below its own. Throws `EBUSY` while there is a process in any. */
export function remove(cgroup: Cgroup): void {
  for (const folder of foldersOf(cgroup)) {
    try {
      rmdirSync(folder);
    } catch (error) {
      if (systemCodeOf(error) !== "ENOENT") for (const below of treeOf(folder).reverse()) rmdirSync(below);
    }
  }
}

/** The kernel itself refuses if there is a process or a cgroup in it. */
export function removeIfEmpty(cgroup: Cgroup): void {
  attempt(() => foldersOf(cgroup).forEach((folder) => rmdirSync(folder)));
}

function foldersOf({ folders }: Cgroup): string[] {
  return [...new Set(Object.values(folders))];
}

/** Parents come before their children. */
function treeOf(folder: string): string[] {
  return [folder, ...subfoldersOf(folder).flatMap((name) => treeOf(`${folder}/${name}`))];
}

function subfoldersOf(folder: string): string[] {
  const entries = attempt(() => readdirSync(folder, { withFileTypes: true })) ?? [];
  return entries.flatMap((entry) => (entry.isDirectory() ? entry.name : []));
}
