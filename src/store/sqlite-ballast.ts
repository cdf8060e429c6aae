import { randomBytes } from "node:crypto";
import { existsSync, rmSync, statfsSync, statSync, writeFileSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { messageOf } from "../base/errors.ts";
import type { Ballast } from "./reserve.ts";

const MIB = 2 ** 20;
const NO_ROOM = /ENOSPC|EDQUOT|disk is full/;

/** A file beside the store. */
export function sqliteBallast(storePath: string, mebibytes: number): Ballast {
  const folder = dirname(storePath);
  const path = `${storePath}.reserve`;
  const bytes = mebibytes * MIB;
  const freeBytes = (): number => {
    const { bavail, bsize, blocks } = statfsSync(folder);
    // A file system without a limit may report no size at all.
    return blocks === 0 ? Number.POSITIVE_INFINITY : bavail * bsize;
  };
  // SQLite calls a spent quota, or a full disk under its shared memory, an error of I/O, as it does a broken disk.
  const meansFull = (error: unknown): boolean =>
    NO_ROOM.test(messageOf(error)) || (/I\/O error|unable to open/.test(messageOf(error)) && lacksRoom(`${path}~`));
  const release = (): Promise<void> => rm(path, { force: true });
  return {
    disk: `the disk of the manager's SPOOL (${folder})`,
    restMs: 1000,
    meansFull,
    release,
    // A folder that has gone is for the next commit to find.
    isRoomShort: () => existsSync(folder) && freeBytes() < bytes,
    async lay() {
      if (statSync(path, { throwIfNoEntry: false })?.size === bytes) return true;
      await release();
      if (freeBytes() < 2 * bytes) return false;
      try {
        // Zeros would take no room on a file system that compresses.
        await writeFile(path, Array(mebibytes).fill(randomBytes(MIB)), { flag: "wx", mode: 0o600 });
        return true;
      } catch (error) {
        await release();
        if (meansFull(error)) return false;
        throw error;
      }
    },
  };
}

function lacksRoom(probePath: string): boolean {
  try {
    writeFileSync(probePath, randomBytes(MIB), { flag: "wx", mode: 0o600 });
    return false;
  } catch (error) {
    return NO_ROOM.test(messageOf(error));
  } finally {
    rmSync(probePath, { force: true });
  }
}
