/** The calls of `node:fs` that transfers make, for paths that need not be UTF-8. See `classad/bytes.ts`. */
import fs, { type Dirent, type Stats } from "node:fs";
import { decodeBytes, systemPath } from "../../languages/classad/bytes.ts";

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

/** Makes a folder and those that lead to it. False if it was there. */
export function makeFolders(path: string, mode?: number): boolean {
  return fs.mkdirSync(systemPath(path), { recursive: true, mode }) !== undefined;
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
