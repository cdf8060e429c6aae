import { createHash } from "node:crypto";
import { fstatSync, statfsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { digestOfStart, syncData } from "./disk.ts";

/** How coarse a file system's times can be, if they have a fraction of a second and if they have none. */
const TICK_MS = { fine: 25, coarse: 2000 };

/** tmpfs and ramfs, where a write through a memory mapping need never move a file's times. */
const IN_MEMORY = [0x01021994, 0x858458f6];

/** Names the present contents of an open file. A write moves the change time, and no user can set that back. */
export async function versionOf(file: number): Promise<string> {
  if (IN_MEMORY.includes(statfsSync(`/proc/self/fd/${file}`).type)) return digestOfStart(file, fstatSync(file).size);
  const { dev, ino, size, mtimeNs, ctimeNs } = fstatSync(file, { bigint: true });
  return createHash("sha256").update([dev, ino, size, mtimeNs, ctimeNs].join()).digest("hex");
}

/**
 * Two writes within one tick of the file system's clock leave the same times. So what is read counts as a version only
 * if that tick had passed before, and the times were the same after.
 */
export async function versionRead(file: number, read: () => Promise<void>): Promise<string | undefined> {
  const version = await versionOf(file);
  const { ctimeMs } = fstatSync(file);
  const tickMs = ctimeMs % 1000 === 0 ? TICK_MS.coarse : TICK_MS.fine;
  // A file server's clock may differ from this one by some seconds.
  if (Date.now() - ctimeMs < 10_000) await sleep(tickMs);
  // Of the writes through a memory mapping, only the first to a clean page moves the times. This cleans them all.
  await syncData(file).catch(() => {});
  await read();
  return (await versionOf(file)) === version ? version : undefined;
}
