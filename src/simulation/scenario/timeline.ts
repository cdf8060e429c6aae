import type { Cancel, Clock } from "../../base/clock.ts";
import { getOrAdd, Heap, type HeapItem } from "../../base/collections.ts";

/** All that is due at one time, in the order in which it was asked for. What was cancelled leaves a gap. */
interface Moment extends HeapItem {
  readonly atMs: number;
  readonly actions: ((() => void) | undefined)[];
}

/** Midnight at the start of a Monday, UTC. */
const START_MS = Date.UTC(2030, 0, 7);

/** A virtual clock made for speed: all that is due at one moment runs as a batch, and `soon` needs no timer. */
export class Timeline implements Clock {
  private readonly moments = new Heap<Moment>((a, b) => a.atMs < b.atMs);
  /** By the time since the start, which is a small integer and so quick to hash. */
  private readonly momentsByTime = new Map<number, Moment>();
  private due: (() => void)[] = [];
  private currentMs = START_MS;
  private failure: { error: unknown } | undefined;

  get elapsedSeconds(): number {
    return (this.currentMs - START_MS) / 1000;
  }

  nowMs(): number {
    return this.currentMs;
  }

  monotonicMs(): number {
    return this.nowMs();
  }

  after(delayMs: number, action: () => void): Cancel {
    const atMs = this.currentMs + Math.max(0, delayMs);
    const { actions } = getOrAdd(this.momentsByTime, atMs - START_MS, () => {
      const moment = { atMs, actions: [], heapIndex: -1 };
      this.moments.place(moment);
      return moment;
    });
    const index = actions.push(action) - 1;
    return () => {
      actions[index] = undefined;
    };
  }

  at(seconds: number, action: () => void): void {
    this.after(START_MS + Math.round(1000 * seconds) - this.currentMs, action);
  }

  soon(action: () => void): void {
    this.due.push(action);
  }

  /** Ends the run under way with this error. */
  fail(error: unknown): void {
    this.failure ??= { error };
  }

  /** Lets work go on beside the clock. If it fails, so does the run. */
  track(work: Promise<unknown>): void {
    work.catch((error: unknown) => this.fail(error));
  }

  /** Runs what is due at this moment, which must be all that the work waits for, and returns its result. */
  async outcomeOf<Result>(work: Promise<Result>): Promise<Result> {
    this.track(work);
    await this.runUntil(this.elapsedSeconds);
    return work;
  }

  async runUntil(seconds: number): Promise<void> {
    const limitMs = START_MS + Math.round(1000 * seconds);
    for (;;) {
      // The next tick comes once every promise that can settle has done so, and costs no turn of the event loop.
      await new Promise((resolve) => process.nextTick(resolve));
      if (this.failure) throw this.failure.error;
      if (this.due.length > 0) this.runDue();
      else if (!this.runTimers(limitMs)) break;
    }
    this.currentMs = limitMs;
  }

  private runDue(): void {
    while (this.due.length > 0) {
      const batch = this.due;
      this.due = [];
      for (const action of batch) action();
    }
  }

  private runTimers(limitMs: number): boolean {
    const moment = this.moments.first;
    if (!moment || moment.atMs > limitMs) return false;
    this.currentMs = moment.atMs;
    this.moments.remove(moment);
    this.momentsByTime.delete(moment.atMs - START_MS);
    for (const action of moment.actions) action?.();
    // Whoever keeps the means to cancel one action would otherwise keep them all.
    moment.actions.fill(undefined);
    this.runDue();
    return true;
  }
}
