/** Tells what a job has made or changed in its sandbox from what arrived there. */
import type { Stats } from "node:fs";
import { systemCodeOf } from "../base/errors.ts";
import { entriesOf, lstat, setTimes, stat } from "./byte-paths.ts";
import { AD_FILES, OWN_PREFIX, STDERR_NAME, STDOUT_NAME } from "./names.ts";
import type { Inputs, Snapshot } from "./sandbox-files.ts";
import { targetOf } from "./send-tree.ts";

const NEVER_DETECTED = new Set([STDOUT_NAME, STDERR_NAME, ...AD_FILES]);

export interface Detected {
  /** The files at the top of the sandbox that are new or changed. */
  readonly files: string[];
  /** All the folders there. They return only when they are listed. */
  readonly folders: string[];
  /** What else is there: pipes, sockets, and links that lead to no file. */
  readonly strays: string[];
}

/**
 * Each file is first made a second older, or a write within one tick of the kernel's clock could go unseen. The files
 * of a folder all get the same time, which is the folder's stamp. What is `restored` from a checkpoint gets no stamp,
 * since it is the job's own work.
 */
export function stampFiles(folder: string, restored: readonly string[] = []): Snapshot["stamps"] {
  const unstamped = new Set(restored);
  const earlierSeconds = Math.floor(Date.now() / 1000) - 1;
  const stamps: [string, string][] = [];
  for (const entry of entriesOf(folder)) {
    const { name } = entry;
    const path = `${folder}/${name}`;
    if (isOwn(name) || unstamped.has(name)) continue;
    if (entry.isFile()) {
      setTimes(path, earlierSeconds);
      stamps.push([name, stampOf(stat(path))]);
    } else if (entry.isDirectory()) {
      for (const file of filesBelow(path)) setTimes(file, earlierSeconds);
      stamps.push([name, String(1000 * earlierSeconds)]);
    }
  }
  return stamps;
}

export function detectOutputs(folder: string, { executable, snapshot }: Inputs): Detected {
  const stamps = new Map(snapshot.stamps);
  const detected: Detected = { files: [], folders: [], strays: [] };
  for (const entry of entriesOf(folder)) {
    const { name } = entry;
    if (isOwn(name) || name === executable) continue;
    const stats = entry.isDirectory() ? undefined : targetOf(`${folder}/${name}`);
    if (!stats?.isFile()) (entry.isDirectory() ? detected.folders : detected.strays).push(name);
    else if (stamps.get(name) !== stampOf(stats)) detected.files.push(name);
  }
  return detected;
}

/** Those of the folders at the top of a sandbox that have a new or changed file, or cannot be searched for one. */
export function changedFolders(folder: string, { snapshot }: Inputs, names: readonly string[]): string[] {
  const stamps = new Map(snapshot.stamps);
  return names.filter((name) => {
    try {
      for (const file of filesBelow(`${folder}/${name}`)) {
        if (String(lstat(file).mtimeMs) !== stamps.get(name)) return true;
      }
      return false;
    } catch (error) {
      if (systemCodeOf(error) === undefined) throw error;
      return true;
    }
  });
}

function* filesBelow(top: string): Generator<string> {
  const waiting = [top];
  for (let folder = waiting.pop(); folder; folder = waiting.pop()) {
    for (const entry of entriesOf(folder)) {
      if (entry.isFile()) yield `${folder}/${entry.name}`;
      else if (entry.isDirectory()) waiting.push(`${folder}/${entry.name}`);
    }
  }
}

function isOwn(name: string): boolean {
  return NEVER_DETECTED.has(name) || name.startsWith(OWN_PREFIX);
}

/** The time of the last change of status is part of it, since a copy can keep its original's other times. */
export function stampAt(path: string): string | false {
  try {
    const stats = stat(path);
    return stats.isFile() ? `${stampOf(stats)}:${stats.ctimeMs}` : "";
  } catch (error) {
    return systemCodeOf(error) === "ENOENT" ? false : "";
  }
}

function stampOf({ ino, size, mtimeMs }: Stats): string {
  return `${ino}:${size}:${mtimeMs}`;
}
