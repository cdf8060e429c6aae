/**
 * Transfers make synchronous calls on bounded pieces, since a trip through Node's thread pool costs several times what
 * most calls do. Whatever can take long is asynchronous: syncs, full pipes, and the pauses between pieces.
 */

import { createHash, randomUUID } from "node:crypto";
import fs, {
  chmodSync,
  closeSync,
  type Dirent,
  fdatasync,
  fsync,
  lstatSync,
  readdirSync,
  readSync,
  renameSync,
  rmdirSync,
  type Stats,
  unlinkSync,
  writeSync,
} from "node:fs";
import { dirname } from "node:path";
import { setImmediate, setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { systemCodeOf } from "../base/errors.ts";
import { decodeBytes, encodeBytes, systemPath } from "../languages/classad/bytes.ts";

const PIECE_BYTES = 256 * 1024;
const TURN_MS = 5;
const FULL_PIPE_PAUSE_MS = 10;
const FULL_PIPE_TIMEOUT_MS = 30_000;

const folderSyncs = new Map<string, { readonly current: Promise<void>; next?: Promise<void> }>();

export const syncData: (descriptor: number) => Promise<void> = promisify(fdatasync);
export const syncFile: (descriptor: number) => Promise<void> = promisify(fsync);

/** Gives a long piece of work a function to await between its steps, so that the process keeps answering. */
export function pacer(): () => Promise<void> | undefined {
  let turnEndsMs = performance.now() + TURN_MS;
  return () => {
    if (performance.now() < turnEndsMs) return undefined;
    return setImmediate().then(() => {
      turnEndsMs = performance.now() + TURN_MS;
    });
  };
}

/** The bytes from `start` to `end`, or to the end of the file if that comes first. */
export function* piecesOf(descriptor: number, start: number, end: number): Generator<Buffer> {
  for (let position = start; position < end; ) {
    const piece = Buffer.allocUnsafe(Math.min(PIECE_BYTES, end - position));
    const length = readSync(descriptor, piece, 0, piece.length, position);
    if (length === 0) return;
    position += length;
    yield piece.subarray(0, length);
  }
}

/** Of a file's first `size` bytes, or of all if it has fewer. */
export async function digestOfStart(descriptor: number, size: number): Promise<string> {
  const digest = createHash("sha256");
  const pace = pacer();
  for (const piece of piecesOf(descriptor, 0, size)) {
    digest.update(piece);
    await pace();
  }
  return digest.digest("hex");
}

/** Writes all of `bytes`. A pipe or device must be open with O_NONBLOCK, and its reader is waited for. */
export async function writeAll(descriptor: number, bytes: Uint8Array, position?: number): Promise<void> {
  for (let written = 0, stalledMs = 0; written < bytes.length; ) {
    try {
      const at = position === undefined ? null : position + written;
      written += writeSync(descriptor, bytes, written, bytes.length - written, at);
      stalledMs = 0;
    } catch (error) {
      if (systemCodeOf(error) !== "EAGAIN" || stalledMs >= FULL_PIPE_TIMEOUT_MS) throw error;
      await setTimeout(FULL_PIPE_PAUSE_MS);
      stalledMs += FULL_PIPE_PAUSE_MS;
    }
  }
}

export async function withFile<Result>(
  descriptor: number,
  use: (descriptor: number) => Promise<Result>,
): Promise<Result> {
  try {
    return await use(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

/** Makes a folder's names durable. Folders that cannot be read, and some file systems, offer no way to. */
export function syncFolder(path: string): Promise<void> {
  const syncs = folderSyncs.get(path);
  if (syncs) {
    // The one under way may have missed the caller's change. All who come meanwhile share the next.
    const after = (): Promise<void> => syncFolder(path);
    return (syncs.next ??= syncs.current.then(after, after));
  }
  const current = syncNames(path).finally(() => folderSyncs.delete(path));
  folderSyncs.set(path, { current });
  return current;
}

async function syncNames(path: string): Promise<void> {
  try {
    await withFile(open(path, "r"), syncFile);
  } catch (error) {
    if (!["EACCES", "EINVAL", "ENOTSUP"].includes(systemCodeOf(error) ?? "")) throw error;
  }
}

/** The calls of `node:fs` that transfers make, for paths that need not be UTF-8. See `classad/bytes.ts`. */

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

/** Paths are bytes here, since a job may give its files names that are not UTF-8. */

/** Leaves room for one more name within the kernel's limit of 4096. */
const MAX_FOLDER_PATH = 3800;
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
  for (const name of unlocking(folder, () => rawNamesIn(folder))) {
    let path = Buffer.concat([folder, SLASH, name]);
    await pace();
    if (unlocking(folder, () => unlinkUnlessFolder(path))) continue;
    if (path.length > MAX_FOLDER_PATH) {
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
export async function diskUsage(folder: string): Promise<{ kiB: number; entries: number }> {
  const pace = pacer();
  const linked = new Set<number>();
  const waiting = [encodeBytes(folder)];
  let blocks = 0;
  let entries = -1;
  for (let path = waiting.pop(); path; path = waiting.pop()) {
    await pace();
    try {
      const stats = lstatSync(path);
      entries++;
      if (!linked.has(stats.ino)) blocks += stats.blocks;
      if (stats.isFile() && stats.nlink > 1) linked.add(stats.ino);
      if (stats.isDirectory()) for (const name of rawNamesIn(path)) waiting.push(Buffer.concat([path, SLASH, name]));
    } catch (error) {
      if (systemCodeOf(error) === undefined) throw error;
    }
  }
  return { kiB: Math.ceil(blocks / 2), entries: Math.max(0, entries) };
}

function rawNamesIn(folder: Buffer): Buffer[] {
  return readdirSync(folder, { encoding: "buffer" });
}
