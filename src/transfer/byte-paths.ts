/** The calls of `node:fs` that transfers make, for paths that need not be UTF-8. See `classad/bytes.ts`. */
import fs, { type Dirent, type Stats } from "node:fs";
import { dirname } from "node:path";
import { systemCodeOf } from "../base/errors.ts";
import { decodeBytes, systemPath } from "../languages/classad/bytes.ts";

/** What Node.js makes of a stray byte. */
const REPLACEMENT = "\uFFFD";
const IF_THERE = { throwIfNoEntry: false } as const;

export type FolderEntry = Pick<Dirent, "name" | "isFile" | "isDirectory" | "isSymbolicLink">;

export const stat = (path: string): Stats => fs.statSync(systemPath(path));
export const lstat = (path: string): Stats => fs.lstatSync(systemPath(path));
export const statIfThere = (path: string): Stats | undefined => fs.statSync(systemPath(path), IF_THERE);
export const lstatIfThere = (path: string): Stats | undefined => fs.lstatSync(systemPath(path), IF_THERE);
export const open = (path: string, flags: number | string, mode?: number): number =>
  fs.openSync(systemPath(path), flags, mode);
export const access = (path: string, mode: number): void => fs.accessSync(systemPath(path), mode);
export const chmod = (path: string, mode: number): void => fs.chmodSync(systemPath(path), mode);
export const chgrp = (path: string, gid: number): void => fs.chownSync(systemPath(path), -1, gid);
export const setTimes = (path: string, seconds: number): void => fs.utimesSync(systemPath(path), seconds, seconds);
export const mkdir = (path: string, mode?: number): void => fs.mkdirSync(systemPath(path), mode);
export const rmdir = (path: string): void => fs.rmdirSync(systemPath(path));
export const unlink = (path: string): void => fs.unlinkSync(systemPath(path));
export const rename = (from: string, to: string): void => fs.renameSync(systemPath(from), systemPath(to));
export const symlink = (target: string, path: string): void => fs.symlinkSync(systemPath(target), systemPath(path));
export const readlink = (path: string): string => decodeBytes(fs.readlinkSync(systemPath(path), "buffer"));
export const realpath = (path: string): string => decodeBytes(fs.realpathSync.native(systemPath(path), "buffer"));

/** Makes a folder and those that lead to it. Gives the folders that have a new entry. */
export function makeFolders(path: string, mode?: number): string[] {
  const first = fs.mkdirSync(systemPath(path), { recursive: true, mode });
  if (first === undefined) return [];
  // Only its depth is of use, since Node.js gives it as UTF-8.
  const parts = path.split("/");
  const depth = first.split("/").length;
  return parts.slice(depth - 1).map((_, extra) => parts.slice(0, depth - 1 + extra).join("/") || "/");
}

/** For flags with `O_CREAT`. */
export function openMakingFolders(path: string, flags: number, mode: number): number {
  try {
    return open(path, flags, mode);
  } catch (error) {
    if (systemCodeOf(error) !== "ENOENT") throw error;
    makeFolders(dirname(path));
    return open(path, flags, mode);
  }
}

/** False also if there is no telling. */
export function isMissing(path: string): boolean {
  try {
    return !lstatIfThere(path);
  } catch {
    return false;
  }
}

export function entriesOf(folder: string): FolderEntry[] {
  const path = systemPath(folder);
  const entries = typeof path === "string" && fs.readdirSync(path, { withFileTypes: true });
  if (entries && !entries.some(({ name }) => name.includes(REPLACEMENT))) return entries;
  return fs.readdirSync(path, { withFileTypes: true, encoding: "buffer" }).map((entry) => ({
    name: decodeBytes(entry.name),
    isFile: () => entry.isFile(),
    isDirectory: () => entry.isDirectory(),
    isSymbolicLink: () => entry.isSymbolicLink(),
  }));
}

export function namesIn(folder: string): string[] {
  return entriesOf(folder).map(({ name }) => name);
}

/** The same for all the names of one file. */
export function identityOf({ dev, ino }: Stats): string {
  return `${dev}:${ino}`;
}

/** Undefined for a path that cannot be followed, whatever the cause. */
export function identityAt(path: string): string | undefined {
  try {
    const stats = statIfThere(path);
    return stats && identityOf(stats);
  } catch {
    return undefined;
  }
}
