import { accessSync, closeSync, constants, openSync, readdirSync, readSync, type Stats, statSync } from "node:fs";
import { systemCodeOf } from "../base/errors.ts";
import { decodeBytes, fromBytes, systemPath } from "../languages/classad/bytes.ts";
import type { SubmitFiles } from "../languages/submit/index.ts";

const HEAD_BYTES = 512;
const ACCESS_MODES = { read: constants.R_OK, write: constants.W_OK, run: constants.X_OK };

/** After this many names were missing from one folder, as new output files are, one listing answers for the rest. */
const MISSES_BEFORE_LISTING = 16;

export interface DiskFiles extends SubmitFiles {
  /** The same for all names of one file, whether or not it exists yet. Undefined for a folder, a device or a pipe. */
  readonly identityOf: (path: string) => string | undefined;
}

/** The real files, each asked about only once, since a question to a network file system is slow. */
export function diskFiles(): DiskFiles {
  const stat = statFinder();
  const list = cached((folder) => namesIn(folder) ?? []);
  const allows = cached((question) => {
    const mode = Number(question[0]);
    return attempt(() => accessSync(systemPath(question.slice(1)), mode) ?? true) ?? false;
  });
  const sizeKiB = cached((path): number => {
    const stats = stat(path);
    return stats?.isDirectory() ? folderKiB(path) : Math.ceil((stats?.size ?? 0) / 1024);
  });
  const folderIdentity = cached((folder) => {
    const stats = stat(folder);
    return stats ? `${stats.dev}:${stats.ino}` : folder;
  });
  return {
    kindOf(path) {
      const stats = stat(path);
      return stats && (stats.isDirectory() ? "folder" : "file");
    },
    allows: (path, use) => allows(`${ACCESS_MODES[use]}${path}`),
    sizeKiB,
    head: cached((path) => (stat(path)?.isFile() && attempt(() => readHead(path))) || ""),
    list,
    identityOf(path) {
      const stats = stat(path);
      if (stats) return stats.isFile() ? `${stats.dev}:${stats.ino}` : undefined;
      const nameStart = path.lastIndexOf("/");
      return folderIdentity(path.slice(0, nameStart)) + path.slice(nameStart);
    },
  };
}

function statFinder(): (path: string) => Stats | undefined {
  const folders = cached((): { misses: number; names?: Set<string> } => ({ misses: 0 }));
  const known = new Map<string, Stats | undefined>();
  return (path) => {
    const nameStart = path.lastIndexOf("/") + 1;
    const folder = folders(path.slice(0, nameStart));
    if (folder.names && !folder.names.has(path.slice(nameStart))) return undefined;
    if (known.has(path)) return known.get(path);
    const stats = statOf(path);
    known.set(path, stats);
    if (!stats && ++folder.misses === MISSES_BEFORE_LISTING) {
      const names = namesIn(path.slice(0, nameStart));
      folder.names = names && new Set(["", ".", "..", ...names]);
    }
    return stats;
  };
}

function namesIn(folder: string): string[] | undefined {
  return attempt(() => readdirSync(systemPath(folder), "latin1").map(fromBytes));
}

function statOf(path: string): Stats | undefined {
  return attempt(() => statSync(systemPath(path), { throwIfNoEntry: false }));
}

/** Links to folders are not followed, so a circle of them cannot keep the walk going. */
function folderKiB(folder: string): number {
  let totalKiB = 0;
  const entries = attempt(() => readdirSync(systemPath(folder), { withFileTypes: true, encoding: "buffer" }));
  for (const entry of entries ?? []) {
    const path = `${folder}/${decodeBytes(entry.name)}`;
    totalKiB += entry.isDirectory() ? folderKiB(path) : Math.ceil((statOf(path)?.size ?? 0) / 1024);
  }
  return totalKiB;
}

function readHead(path: string): string {
  const descriptor = openSync(systemPath(path), "r");
  try {
    const buffer = Buffer.alloc(HEAD_BYTES);
    return buffer.toString("latin1", 0, readSync(descriptor, buffer));
  } finally {
    closeSync(descriptor);
  }
}

/** Undefined if the system refuses. */
function attempt<Result>(call: () => Result): Result | undefined {
  try {
    return call();
  } catch (error) {
    if (systemCodeOf(error) === undefined) throw error;
    return undefined;
  }
}

function cached<Answer>(find: (key: string) => Answer): (key: string) => Answer {
  const answers = new Map<string, Answer>();
  return (key) => {
    if (!answers.has(key)) answers.set(key, find(key));
    return answers.get(key) as Answer;
  };
}
