import { TimeBudget } from "../base/clock.ts";
import { isCount } from "../store/identity.ts";
import type { StoredPastJob } from "../store/store.ts";
import type { Context } from "./context.ts";

const DAY_MS = 86_400_000;
/** So few that a query which arrives meanwhile waits only a few milliseconds. */
const ROWS_PER_PRUNE = 250;
const LOG_INTERVAL_MS = 3_600_000;
const MAX_OWNERS_LOGGED = 10;
/** A clock that gains more than this between two looks has been stepped. */
const MAX_DRIFT_MS = 60_000;

/** Keeps the history within its limits. Room is made at the cost of whoever has the most jobs in it. */
export class HistoryPruner {
  private readonly sizes = new Map<string, number>();
  private countedUpTo = 0;
  /** What has not been logged yet, by owner. */
  private readonly pruned = new Map<string, number>();
  private loggedMs = Number.NEGATIVE_INFINITY;
  /** The time of day that was last believed, and the monotonic time then. */
  private believed: { readonly timeMs: number; readonly atMs: number } | undefined;
  private savedTimeMs = 0;

  constructor(private readonly context: Context) {}

  /** Takes the time of day that the last manager believed. */
  load(timeMs: number | undefined): void {
    if (isCount(timeMs)) this.believed = { timeMs, atMs: this.context.clock.monotonicMs() };
  }

  async prune(): Promise<void> {
    const { store, settings } = this.context;
    for (const { owner, jobs, lastSerial } of await store.countHistory(this.countedUpTo)) {
      add(this.sizes, owner, jobs);
      this.countedUpTo = Math.max(this.countedUpTo, lastSerial);
    }
    if (settings.historyMaxDays > 0) await this.pruneByAge(settings.historyMaxDays * DAY_MS);
    for (const [owner, surplus] of surplusOf(this.sizes, settings.historyMaxJobs)) await this.drop(owner, surplus);
    this.report();
  }

  /** It stops at the first job that is young, so jobs that were dated by a clock that was behind do not go early. */
  private async pruneByAge(maxAgeMs: number): Promise<void> {
    const nowMs = this.believedTimeMs();
    const latestMs = Math.max(nowMs, this.context.clock.nowMs()) + MAX_DRIFT_MS;
    await this.drop(undefined, Number.POSITIVE_INFINITY, (jobs) => {
      const young = jobs.findIndex(({ leftAtMs }) => leftAtMs >= nowMs - maxAgeMs && leftAtMs <= latestMs);
      const older = young < 0 ? jobs : jobs.slice(0, young);
      // A job that is dated in the future goes with the first old one after it.
      return older.slice(0, older.findLastIndex(({ leftAtMs }) => leftAtMs <= latestMs) + 1);
    });
  }

  /** The time of day, but a leap forward counts only once it has stood for a day of running. */
  private believedTimeMs(): number {
    const { clock, unitOfWork } = this.context;
    const now = { timeMs: Math.floor(clock.nowMs()), atMs: clock.monotonicMs() };
    const last = this.believed ?? now;
    const elapsedMs = now.atMs - last.atMs;
    const isBelieved = now.timeMs <= last.timeMs + elapsedMs + MAX_DRIFT_MS || elapsedMs > DAY_MS;
    if (isBelieved) this.believed = now;
    const timeMs = isBelieved ? now.timeMs : Math.floor(last.timeMs + elapsedMs);
    if (Math.abs(timeMs - this.savedTimeMs) > MAX_DRIFT_MS / 2) {
      this.savedTimeMs = timeMs;
      unitOfWork.save(this, () => ({ table: "counters", key: ["time"], body: timeMs }));
    }
    return timeMs;
  }

  /** Drops up to `count` of the oldest jobs, as long as `choose` takes all that it is shown. */
  private async drop(
    owner: string | undefined,
    count: number,
    choose = (jobs: StoredPastJob[]): StoredPastJob[] => jobs,
  ): Promise<void> {
    const { store, clock } = this.context;
    const budget = new TimeBudget(clock);
    for (let left = count; left > 0 && this.countedUpTo > 0; left -= ROWS_PER_PRUNE) {
      const limit = Math.min(left, ROWS_PER_PRUNE);
      const oldest = await store.history({ only: { owner }, withRuns: true, oldestFirst: true, limit });
      const jobs = choose(oldest.filter(({ serial }) => serial <= this.countedUpTo));
      if (jobs.length === 0 || !(await store.dropHistory(jobs.map(({ serial }) => serial)))) return;
      for (const job of jobs) {
        add(this.sizes, job.owner, -1);
        add(this.pruned, job.owner, 1);
      }
      // The newest serial is used again once its row is gone, so counting starts over.
      if (jobs.at(-1)?.serial === this.countedUpTo) {
        this.countedUpTo = 0;
        this.sizes.clear();
      }
      await budget.next();
      if (jobs.length < ROWS_PER_PRUNE) return;
    }
  }

  private report(): void {
    const { clock, log, settings } = this.context;
    if (this.pruned.size === 0 || clock.monotonicMs() - this.loggedMs < LOG_INTERVAL_MS) return;
    const owners = [...this.pruned].sort(([, a], [, b]) => b - a);
    log.info(
      {
        jobs: owners.reduce((sum, [, jobs]) => sum + jobs, 0),
        byOwner: Object.fromEntries(owners.slice(0, MAX_OWNERS_LOGGED)),
        KUNTUR_HISTORY_MAX_JOBS: settings.historyMaxJobs,
        KUNTUR_HISTORY_MAX_DAYS: settings.historyMaxDays,
      },
      "pruned the history",
    );
    this.pruned.clear();
    this.loggedMs = clock.monotonicMs();
  }
}

function add(counts: Map<string, number>, owner: string, amount: number): void {
  const count = (counts.get(owner) ?? 0) + amount;
  if (count > 0) counts.set(owner, count);
  else counts.delete(owner);
}

/** How many jobs each owner must lose. From the smallest up, each keeps at most an equal share of the room that is left. */
export function surplusOf(sizes: ReadonlyMap<string, number>, maxJobs: number): Map<string, number> {
  const surplus = new Map<string, number>();
  let [room, owners] = [Math.max(0, maxJobs), sizes.size];
  for (const [owner, size] of [...sizes].sort(([, a], [, b]) => a - b)) {
    const kept = Math.min(size, Math.floor(room / owners--));
    room -= kept;
    if (kept < size) surplus.set(owner, size - kept);
  }
  return surplus;
}
