export type Cancel = () => void;

const SMALLEST_STEP_MS = 2000;

/** Time as the roles see it: the machine's in production, a virtual one in the simulation. */
export interface Clock {
  /** The time of day, which can be stepped. It is for dates that are stored or shown. */
  nowMs(): number;
  /** For leases, timeouts and pauses. It never steps, stands still while the machine sleeps, and has no fixed origin. */
  monotonicMs(): number;
  after(delayMs: number, action: () => void): Cancel;
  /** Runs `action` once the input that has already arrived is handled. */
  soon(action: () => void): void;
}

export function secondsOf(ms: number): number {
  return Math.floor(ms / 1000);
}

export function every(clock: Clock, intervalMs: number, action: () => void): Cancel {
  const tick = (): void => {
    cancel = clock.after(intervalMs, tick);
    action();
  };
  let cancel = clock.after(intervalMs, tick);
  return () => cancel();
}

/** Returns what tells how far the time of day has jumped since it was last asked: it was set, or the machine slept. */
export function stepDetector(clock: Clock): () => number {
  let offsetMs = clock.nowMs() - clock.monotonicMs();
  return () => {
    const stepMs = clock.nowMs() - clock.monotonicMs() - offsetMs;
    if (Math.abs(stepMs) < SMALLEST_STEP_MS) return 0;
    offsetMs += stepMs;
    return Math.round(stepMs);
  };
}

/** A view of a clock whose timers can all be cancelled at once, when the role that set them ends. */
export function stoppable(clock: Clock): Clock & { stop(): void } {
  const timers = new Set<Cancel>();
  let stopped = false;
  return {
    nowMs: () => clock.nowMs(),
    monotonicMs: () => clock.monotonicMs(),
    soon: (action) => clock.soon(() => stopped || action()),
    after(delayMs, action) {
      if (stopped) return () => {};
      const cancelTimer = clock.after(delayMs, () => {
        timers.delete(cancel);
        action();
      });
      const cancel = (): void => {
        timers.delete(cancel);
        cancelTimer();
      };
      timers.add(cancel);
      return cancel;
    },
    stop() {
      stopped = true;
      for (const cancel of timers) cancel();
    },
  };
}

/** In UTC, to the second. */
export function isoTime(ms: number): string {
  return new Date(ms).toISOString().replace(/\.\d+Z$/, "Z");
}

/** A job's end takes a few turns to be answered with the next start, and each may have to wait for a slice. */
const SLICE_MS = 10;

/** A share of the manager's one thread. Long work stops at its end, so that others get their answers. */
export class TimeBudget {
  private endsAtMs: number;

  constructor(
    private readonly clock: Clock,
    private readonly lengthMs = SLICE_MS,
  ) {
    this.endsAtMs = clock.monotonicMs() + lengthMs;
  }

  get isOver(): boolean {
    return this.clock.monotonicMs() >= this.endsAtMs;
  }

  /** Lets waiting input through, then starts afresh. */
  async next(): Promise<void> {
    await new Promise<void>((resolve) => this.clock.soon(resolve));
    this.endsAtMs = this.clock.monotonicMs() + this.lengthMs;
  }
}
