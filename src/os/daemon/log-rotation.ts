import { closeSync, constants, lstatSync, openSync, readdirSync, renameSync, type Stats } from "node:fs";
import { basename, dirname, join } from "node:path";
import type { LogLimit, LogRules } from "../../languages/config/log-rules.ts";
import { tryLock } from "../system.ts";

const STAMP = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)$/;

/** Periods are counted from 1970, so the file's own time tells every writer the same, also after a restart. */
export function isDue(file: Stats, { unit, amount }: LogLimit, nowMs: number): boolean {
  if (amount === 0 || file.size === 0) return false;
  if (unit === "bytes") return file.size >= amount;
  return Math.floor(nowMs / 1000 / amount) > Math.floor(file.mtimeMs / 1000 / amount);
}

/**
 * Moves a log that is due aside, unless another writer is doing so or has just done so. A link or a device stays.
 * The lock is a file of its own, since whoever can read the log could lock that.
 */
export function rotate(path: string, { limit, kept }: LogRules, nowMs: number): void {
  const lockFile = join(dirname(path), `.${basename(path)}.lock`);
  const lock = openSync(lockFile, constants.O_RDWR | constants.O_CREAT | constants.O_NOFOLLOW, 0o600);
  try {
    const file = tryLock(lock) ? lstatSync(path, { throwIfNoEntry: false }) : undefined;
    if (!file?.isFile() || !isDue(file, limit, nowMs)) return;
    const earlier = stampsOf(path);
    const stamp = stampAfter(earlier.at(-1), file.mtimeMs);
    renameSync(path, `${path}.${stamp}`);
    const stamps = [...earlier, stamp];
    for (const oldest of stamps.slice(0, Math.max(0, stamps.length - kept + 1)))
      renameSync(`${path}.${oldest}`, `${path}.old`);
  } finally {
    closeSync(lock);
  }
}

function stampsOf(path: string): string[] {
  const prefix = `${basename(path)}.`;
  return readdirSync(dirname(path))
    .flatMap((name) => (name.startsWith(prefix) ? name.slice(prefix.length) : []))
    .filter((suffix) => STAMP.test(suffix))
    .sort();
}

/** Later than the last, even within one second or after the clock was set back. */
function stampAfter(last: string | undefined, atMs: number): string {
  const lastMs = Date.parse(last?.replace(STAMP, "$1-$2-$3T$4:$5:$6Z") ?? "") || 0;
  return new Date(Math.max(atMs, lastMs + 1000)).toISOString().slice(0, 19).replace(/[-:]/g, "");
}
