import { readdirSync, statfsSync, statSync } from "node:fs";
import { loadavg, uptime } from "node:os";
import { type AdRecord, realField } from "../../languages/classad/index.ts";

/** The slot attributes that follow the machine's state. */
export function takeReadings(): AdRecord {
  const now = new Date();
  const load = realField(loadavg()[0] ?? 0);
  return {
    LoadAvg: load,
    TotalLoadAvg: load,
    KeyboardIdle: secondsSinceTyping("/dev/pts", /^\d+$/),
    ConsoleIdle: secondsSinceTyping("/dev", /^(console|tty\d)$/),
    ClockDay: now.getDay(),
    ClockMin: 60 * now.getHours() + now.getMinutes(),
  };
}

export function freeDiskKiB(folder: string): number {
  const { bavail, bsize } = statfsSync(folder);
  return Math.floor((bavail * bsize) / 1024);
}

/** A terminal's access time is when it last had input. */
function secondsSinceTyping(folder: string, terminal: RegExp): number {
  let idleSeconds = uptime();
  try {
    for (const name of readdirSync(folder).filter((name) => terminal.test(name))) {
      idleSeconds = Math.min(idleSeconds, (Date.now() - statSync(`${folder}/${name}`).atimeMs) / 1000);
    }
  } catch {
    // Containers often have no terminals, and one may close while it is looked at.
  }
  return Math.max(0, Math.floor(idleSeconds));
}
