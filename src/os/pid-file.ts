import {
  closeSync,
  constants,
  existsSync,
  ftruncateSync,
  mkdirSync,
  openSync,
  readFileSync,
  statSync,
  writeSync,
} from "node:fs";
import { dirname } from "node:path";
import { attempt } from "../base/errors.ts";
import { tryLock } from "./system.ts";

const KEEP_INTERVAL_MS = 1000;

/** Locks the file for as long as this process lives, and writes its id there. False if another process has it. */
export function claimPidFile(path: string): boolean {
  const descriptor = openSync(path, constants.O_RDWR | constants.O_CREAT | constants.O_NOFOLLOW, 0o644);
  if (!tryLock(descriptor)) {
    closeSync(descriptor);
    return false;
  }
  // Written over the old id rather than after emptying the file, so that a restart needs no room on a full disk.
  ftruncateSync(descriptor, writeSync(descriptor, `${process.pid}\n`));
  return true;
}

/**
 * Calls `make` whenever the file has been deleted, as with a folder of logs or a whole pool's. Without it nobody could
 * find this process to stop or replace it. Returns what ends the watch.
 */
export function keepFile(path: string, make: (path: string) => unknown): () => void {
  const timer = setInterval(() => {
    try {
      if (existsSync(path)) return;
      mkdirSync(dirname(path), { recursive: true, mode: 0o755 });
      make(path);
    } catch {
      // The next look tries again.
    }
  }, KEEP_INTERVAL_MS).unref();
  return () => clearInterval(timer);
}

/** The process that has claimed the file. An id that a crash left behind is never returned, since it may be reused. */
export function holderOf(path: string): number | undefined {
  return attempt(() => {
    const pid = Number.parseInt(readFileSync(path, "utf8"), 10);
    const { ino } = statSync(path, { bigint: true });
    // Trying the lock would answer too, but could make a starting daemon take this process for a rival.
    const lock = new RegExp(`FLOCK +ADVISORY +WRITE +${pid} +\\w+:\\w+:${ino} `);
    return lock.test(readFileSync("/proc/locks", "utf8")) ? pid : undefined;
  }, "ENOENT");
}

export function signalIfAlive(pid: number, signal: NodeJS.Signals): void {
  attempt(() => process.kill(pid, signal), "ESRCH");
}
