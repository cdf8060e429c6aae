import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { forEachProcess, readProcessFile, signalProcess, statusOf } from "./processes.ts";

const MARKS = { lowest: 2 ** 48, count: 2 ** 48 - 1 };
const LONGEST_PAUSE_MS = 2000;
/** A process that forks and exits during one search can slip through it. */
const EMPTY_SEARCHES_NEEDED = 2;

interface Hunt {
  emptySearches: number;
  readonly done: () => void;
}

/** A number that only one run's processes will have, as their limit on file locks: see native/shim/job.c. */
export function newMark(): number {
  return MARKS.lowest + randomInt(MARKS.count);
}

/**
 * Kills the processes of jobs whose shims have died. It goes by mark and never by a stored pid, so it is safe however
 * long ago that was. One search of /proc serves all the hunts under way.
 */
export class OrphanHunter {
  private readonly hunts = new Map<number, Hunt>();

  /** Resolves when no process with the mark is left. */
  kill(mark: number): Promise<void> {
    return new Promise((done) => {
      const isIdle = this.hunts.size === 0;
      this.hunts.set(mark, { emptySearches: 0, done });
      if (isIdle) void this.hunt();
    });
  }

  private async hunt(): Promise<void> {
    for (let pauseMs = 1; this.hunts.size > 0; pauseMs = Math.min(pauseMs + 1, LONGEST_PAUSE_MS)) {
      await sleep(pauseMs);
      const hunts = new Map(this.hunts);
      const found = await killMarked(hunts).catch(() => new Set(hunts.keys()));
      for (const [mark, hunt] of hunts) {
        hunt.emptySearches = found.has(mark) ? 0 : hunt.emptySearches + 1;
        if (hunt.emptySearches < EMPTY_SEARCHES_NEEDED) continue;
        this.hunts.delete(mark);
        hunt.done();
      }
    }
  }
}

/** Returns the marks that a live process had. */
async function killMarked(marks: ReadonlyMap<number, unknown>): Promise<Set<number>> {
  const found = new Set<number>();
  await forEachProcess((pid) => {
    const mark = Number(/^Max file locks +(\d+)/m.exec(readProcessFile(pid, "limits"))?.[1]);
    const status = marks.has(mark) ? statusOf(pid) : undefined;
    if (!status) return;
    // A job has sessions of its own, so the whole group is the job's. That also catches what is forking right now.
    if (status.group > 1) signalProcess(-status.group, "SIGKILL");
    signalProcess(pid, "SIGKILL");
    if (!status.isZombie) found.add(mark);
  });
  return found;
}
