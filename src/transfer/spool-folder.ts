// A spooled job's folder at its access point, used with its owner's rights. It has a list of the inputs as they arrived,
// and whatever is not on that list, or has changed since, is the job's output. The list also identifies the folder, since
// in a copy of it, such as one from a backup, only sizes and times can tell what has changed.
import { closeSync, constants, fchmodSync, fstatSync, linkSync, readFileSync, type Stats } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { getOrAdd } from "../base/collections.ts";
import { attempt, type ErrorInfo, systemCodeOf } from "../base/errors.ts";
import { encodeBytes, systemPath } from "../languages/classad/bytes.ts";
import type { SpoolEntry, SpooledFile } from "../protocol/requests.ts";
import {
  lstat,
  lstatIfThere,
  makeFolders,
  namesIn,
  open,
  pacer,
  piecesOf,
  readlink,
  stat,
  syncFile,
  syncFolder,
  withFile,
  writeAll,
} from "./disk.ts";
import { below, checkName, FileProblem, STAGING_PREFIX, staysInside } from "./problems.ts";
import { receiveFolder, receiveLink, recreateFile, targetOf } from "./trees.ts";

/** No name from a caller can begin so. */
export const INPUT_LIST = `${STAGING_PREFIX}inputs`;
const SYNCED_TOGETHER = 32;
const LOG_TIMEOUT_MS = 15_000;
const LOG_POLL_MS = 20;
const CURES: Readonly<Record<string, string>> = {
  "write EEXIST": "give each input a name of its own",
  "write ENOENT": "send a file's pieces in order, from offset 0",
  "read ENOENT": "name a file from the job's list",
};

/** `top` is the owner's folder, and `job` the name of a job's folder in it. */
export type SpoolWork = { readonly top: string } & (
  | { readonly kind: "write"; readonly entries: readonly SpoolEntry[] }
  | { readonly kind: "list"; readonly job: string; readonly withInputs?: boolean; readonly endedLog?: string }
  | { readonly kind: "read"; readonly job: string; readonly name: string; readonly from: number; readonly size: number }
);

export interface SpoolResult {
  readonly files?: SpooledFile[];
  readonly piece?: { readonly base64: string; readonly version: string };
  readonly complaint?: ErrorInfo;
}

/** A failure comes back as a complaint, which can cross from a helper. */
export async function workOnSpool(work: SpoolWork): Promise<SpoolResult> {
  const latest = { name: "job" in work ? work.job : "" };
  try {
    if (work.kind === "write") return await write(work.top, work.entries, latest);
    const folder = `${work.top}/${work.job}`;
    if (work.kind === "read") return { piece: await read(folder, (latest.name = work.name), work.from, work.size) };
    if (work.endedLog !== undefined) await awaitLastEvent(folder, work.endedLog);
    return { files: await list(folder, work.withInputs === true) };
  } catch (error) {
    const code = systemCodeOf(error);
    if (code === undefined) throw error;
    if (work.kind === "list" && code === "ENOENT" && !lstatIfThere(`${work.top}/${work.job}`)) {
      const problem = "its spooled files are no longer at the access point, as after a restore from a backup";
      const cure = "ask the administrator for them, or remove the job and submit it again";
      return { complaint: { code: "bad-spool-file", problem, cure } };
    }
    const cause = error instanceof FileProblem ? "that name is not allowed" : code;
    const problem = `the access point cannot ${work.kind} ${JSON.stringify(latest.name)} in its spool: ${cause}`;
    const isFull = code === "ENOSPC" || code === "EDQUOT";
    const cure =
      error instanceof FileProblem ? "give a relative path without . or .. in it" : CURES[`${work.kind} ${code}`];
    return { complaint: { code: isFull ? "spool-full" : "bad-spool-file", problem, cure } };
  }
}

/** All that it has written is on the disk when it returns, but for a file that is not whole yet. */
async function write(top: string, entries: readonly SpoolEntry[], latest: { name: string }): Promise<SpoolResult> {
  const [files, folders] = [new Set<string>(), new Set<string>()];
  const arrivals = new Map<string, string[]>();
  const pace = pacer();
  for (const entry of entries) {
    const folder = `${top}/${entry.job}`;
    const path = below(folder, (latest.name = entry.name));
    if (entry.kind !== "folder" || entry.name !== "") checkName(entry.name);
    if (!arrivals.has(folder)) for (const changed of makeFolders(folder, 0o700)) folders.add(changed);
    const arrived = getOrAdd(arrivals, folder, () => [`\0${identityOf(folder)}\0`]);
    await pace();
    if (path === folder) continue;
    for (const changed of [...makeFolders(dirname(path)), dirname(path)]) folders.add(changed);
    if (entry.kind === "folder") receiveFolder(path, entry.mode);
    else if (entry.kind === "link") receiveLink(folder, entry);
    else if (entry.kind === "same") {
      checkName(entry.as.name);
      linkSync(systemPath(`${top}/${entry.as.job}/${entry.as.name}`), systemPath(path));
    } else if (await writePiece(path, entry)) files.add(path);
    else continue;
    arrived.push(`${entry.name}\0${versionOf(lstat(path))}\0`);
  }
  for (const [folder, arrived] of arrivals) {
    const path = `${folder}/${INPUT_LIST}`;
    await withFile(open(path, "a", 0o600), (file) => writeAll(file, encodeBytes(arrived.join(""))));
    files.add(path);
    folders.add(folder);
  }
  await inBatches([...files], (path) => withFile(open(path, "r"), syncFile));
  await inBatches([...folders], syncFolder);
  return {};
}

async function inBatches(paths: readonly string[], act: (path: string) => Promise<void>): Promise<void> {
  for (let first = 0; first < paths.length; first += SYNCED_TOGETHER)
    await Promise.all(paths.slice(first, first + SYNCED_TOGETHER).map(act));
}

/** True once the file is whole. A piece may come again, but may leave no gap. */
async function writePiece(path: string, entry: Extract<SpoolEntry, { kind: "file" }>): Promise<boolean> {
  const { from, size, mode } = entry;
  const bytes = Buffer.from(entry.base64, "base64");
  const isNew = from === 0;
  const file = isNew
    ? recreateFile(path)
    : open(path, constants.O_WRONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  try {
    if (from > fstatSync(file).size || from + bytes.length > size)
      throw Object.assign(new Error(), { code: "its pieces do not fit together" });
    await writeAll(file, bytes, from);
    if (from + bytes.length === size) fchmodSync(file, mode | 0o400);
    return from + bytes.length === size;
  } finally {
    closeSync(file);
  }
}

function versionOf(stats: Stats): string {
  return stats.isDirectory() ? "folder" : `${stats.ino} ${stats.size} ${stats.mtimeMs}`;
}

function identityOf(folder: string): string {
  const { ino, birthtimeMs } = stat(folder);
  return `${ino} ${birthtimeMs}`;
}

/** A job is completed a moment before its log says so, and its folder goes once it has been fetched. */
async function awaitLastEvent(folder: string, log: string): Promise<void> {
  checkName(log);
  const hasEnded = (): boolean =>
    /^005 \(|"?JobTerminatedEvent/m.test(attempt(() => readFileSync(systemPath(`${folder}/${log}`), "latin1")) ?? "");
  for (const endMs = performance.now() + LOG_TIMEOUT_MS; !hasEnded() && performance.now() < endMs; )
    await sleep(LOG_POLL_MS);
}

/** As in any transfer, a link to a file stands for that file. A folder comes before what it holds. */
async function list(folder: string, withInputs: boolean): Promise<SpooledFile[]> {
  const isInput = withInputs ? () => false : inputsIn(folder);
  const found: SpooledFile[] = [];
  const pace = pacer();
  const visit = async (parent: string, depth: number): Promise<void> => {
    for (const child of namesIn(below(folder, parent)).sort()) {
      const name = below(parent, child);
      const path = `${folder}/${name}`;
      const own = child.startsWith(STAGING_PREFIX) ? undefined : lstatIfThere(path);
      if (!own) continue;
      await pace();
      const stats = own.isSymbolicLink() ? targetOf(path) : own;
      const mode = (stats?.mode ?? 0) & 0o777;
      if (isInput(name, own)) {
        // An input that is as it came.
      } else if (own.isDirectory()) found.push({ kind: "folder", name, mode });
      else if (stats?.isFile()) found.push({ kind: "file", name, mode, size: stats.size, version: `${stats.ino}` });
      else if (own.isSymbolicLink() && staysInside(readlink(path), depth))
        found.push({ kind: "link", name, target: readlink(path) });
      if (own.isDirectory()) await visit(name, depth + 1);
    }
  };
  await visit("", 0);
  return found;
}

export async function outputBytesIn(folder: string): Promise<number> {
  return (await list(folder, false)).reduce((sum, file) => sum + (file.kind === "file" ? file.size : 0), 0);
}

function inputsIn(folder: string): (name: string, stats: Stats) => boolean {
  const identity = identityOf(folder);
  const path = `${folder}/${INPUT_LIST}`;
  const text = lstatIfThere(path) ? readFileSync(systemPath(path), "latin1") : "";
  const versions = new Map(Array.from(text.matchAll(/([^\0]*)\0([^\0]*)\0/g), ([, name, version]) => [name, version]));
  const isCopy = (versions.get("") ?? identity) !== identity;
  return (name, stats) => {
    const version = versions.get(encodeBytes(name).toString("latin1"));
    if (!isCopy || version === undefined || stats.isDirectory()) return version === versionOf(stats);
    const [, size, mtimeMs = Number.NaN] = version.split(" ").map(Number);
    // tar keeps only whole seconds.
    return stats.size === size && [mtimeMs, mtimeMs - (mtimeMs % 1000)].includes(stats.mtimeMs);
  };
}

/** For inputs that have come another way: the text of the list of those in `folder` that `isInput` picks. */
export function inputListOf(folder: string, isInput: (stats: Stats) => boolean, parent = ""): string {
  return namesIn(below(folder, parent))
    .map((child) => {
      const name = below(parent, child);
      const stats = lstat(`${folder}/${name}`);
      const line = isInput(stats) ? `${name}\0${versionOf(stats)}\0` : "";
      return stats.isDirectory() ? line + inputListOf(folder, isInput, name) : line;
    })
    .concat(parent === "" ? `\0${identityOf(folder)}\0` : [])
    .join("");
}

function read(folder: string, name: string, from: number, size: number): Promise<SpoolResult["piece"]> {
  checkName(name);
  return withFile(open(`${folder}/${name}`, constants.O_RDONLY | constants.O_NONBLOCK), async (file) => ({
    base64: Buffer.concat([...piecesOf(file, from, from + size)]).toString("base64"),
    version: `${fstatSync(file).ino}`,
  }));
}
