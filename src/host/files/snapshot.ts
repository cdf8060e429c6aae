import { readdirSync, type Stats, statSync, utimesSync } from "node:fs";
import { AD_FILES, STAGING_PREFIX, STDERR_NAME, STDOUT_NAME } from "./names.ts";
import type { Inputs, Snapshot } from "./sandbox-files.ts";

const NEVER_DETECTED = new Set([STDOUT_NAME, STDERR_NAME, ...AD_FILES]);

/**
 * Each file is first made a second older, or a write within one tick of the kernel's clock could go unseen.
 * What is `restored` from a checkpoint gets no stamp, since it is the job's own work.
 */
export function stampFiles(folder: string, restored: readonly string[] = []): Snapshot["stamps"] {
  const unstamped = new Set(restored);
  const earlierSeconds = Math.floor(Date.now() / 1000) - 1;
  return readdirSync(folder, { withFileTypes: true })
    .filter((entry) => entry.isFile() && !NEVER_DETECTED.has(entry.name) && !unstamped.has(entry.name))
    .map(({ name }) => {
      utimesSync(`${folder}/${name}`, earlierSeconds, earlierSeconds);
      return [name, stampOf(statSync(`${folder}/${name}`))];
    });
}

/** The files at the top of the sandbox that are new or changed. Folders return only when they are listed. */
export function detectOutputs(folder: string, { executable, snapshot }: Inputs): string[] {
  const stamps = new Map(snapshot.stamps);
  return readdirSync(folder).filter((name) => {
    if (NEVER_DETECTED.has(name) || name === executable || name.startsWith(STAGING_PREFIX)) return false;
    try {
      const stats = statSync(`${folder}/${name}`);
      return stats.isFile() && stamps.get(name) !== stampOf(stats);
    } catch {
      // A link that leads nowhere is left out. A name that is not UTF-8 is kept, so that its owner hears of it.
      return name.includes("\uFFFD");
    }
  });
}

function stampOf({ ino, size, mtimeMs }: Stats): string {
  return `${ino}:${size}:${mtimeMs}`;
}
