/** Paths are bytes here, since a job may give its files names that are not UTF-8. */

import { randomUUID } from "node:crypto";
import { chmodSync, lstatSync, readdirSync, renameSync, rmdirSync, unlinkSync } from "node:fs";
import { systemCodeOf } from "../base/errors.ts";
import { encodeBytes } from "../languages/classad/bytes.ts";
import { pacer } from "./disk.ts";

/** Leaves room for one more name within the kernel's limit of 4096. */
const LONGEST_FOLDER_PATH = 3800;
const SLASH = Buffer.from("/");

/** Follows no link. A missing tree is no error. */
export async function removeTree(path: string): Promise<void> {
  const top = encodeBytes(path);
  const stats = lstatSync(top, { throwIfNoEntry: false });
  if (!stats) return;
  if (!stats.isDirectory()) return unlinkSync(top);
  await clear(top, top, pacer());
  rmdirSync(top);
}

/** For a folder that its owner may not remove, because the parent is another's. */
export async function emptyFolder(path: string): Promise<void> {
  const top = encodeBytes(path);
  if (lstatSync(top, { throwIfNoEntry: false })?.isDirectory()) await clear(top, top, pacer());
}

async function clear(folder: Buffer, top: Buffer, pace: () => Promise<void> | undefined): Promise<void> {
  for (const name of unlocking(folder, () => namesIn(folder))) {
    let path = Buffer.concat([folder, SLASH, name]);
    await pace();
    if (unlocking(folder, () => unlinkUnlessFolder(path))) continue;
    if (path.length > LONGEST_FOLDER_PATH) {
      const shorter = Buffer.concat([top, SLASH, Buffer.from(randomUUID())]);
      for (const locked of [top, folder, path]) chmodSync(locked, 0o700);
      renameSync(path, shorter);
      path = shorter;
    }
    await clear(path, top, pace);
    unlocking(folder, () => rmdirSync(path));
  }
}

/** Most entries are files, so trying costs fewer calls than asking first. */
function unlinkUnlessFolder(path: Buffer): boolean {
  try {
    unlinkSync(path);
    return true;
  } catch (error) {
    if (systemCodeOf(error) !== "EISDIR") throw error;
    return false;
  }
}

function unlocking<Result>(folder: Buffer, action: () => Result): Result {
  try {
    return action();
  } catch (error) {
    if (systemCodeOf(error) !== "EACCES") throw error;
    chmodSync(folder, 0o700);
    return action();
  }
}

/** Counts the blocks in use, and a file with several names once. What cannot be read counts as nothing. */
export async function diskUsageKiB(folder: string): Promise<number> {
  const pace = pacer();
  const linked = new Set<number>();
  const waiting = [encodeBytes(folder)];
  let blocks = 0;
  for (let path = waiting.pop(); path; path = waiting.pop()) {
    await pace();
    try {
      const stats = lstatSync(path);
      if (!linked.has(stats.ino)) blocks += stats.blocks;
      if (stats.isFile() && stats.nlink > 1) linked.add(stats.ino);
      if (stats.isDirectory()) for (const name of namesIn(path)) waiting.push(Buffer.concat([path, SLASH, name]));
    } catch (error) {
      if (systemCodeOf(error) === undefined) throw error;
    }
  }
  return Math.ceil(blocks / 2);
}

function namesIn(folder: Buffer): Buffer[] {
  return readdirSync(folder, { encoding: "buffer" });
}
