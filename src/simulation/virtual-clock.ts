import type { Cancel, Clock } from "../base/clock.ts";
import { Heap, type HeapItem } from "../base/collections.ts";

interface Timer extends HeapItem {
  readonly atMs: number;
  readonly serial: number;
  readonly action: () => void;
}

export class VirtualClock implements Clock {
  private readonly timers = new Heap<Timer>((a, b) => (a.atMs - b.atMs || a.serial - b.serial) < 0);
  private lastSerial = 0;
  /** How far the time of day has been set forward or back. */
  steppedMs = 0;

  constructor(private currentMs: number) {}

  nowMs(): number {
    return this.currentMs + this.steppedMs;
  }

  monotonicMs(): number {
    return this.currentMs;
  }

  after(delayMs: number, action: () => void): Cancel {
    const timer = { atMs: this.currentMs + Math.max(0, delayMs), serial: ++this.lastSerial, action, heapIndex: -1 };
    this.timers.place(timer);
    return () => this.timers.remove(timer);
  }

  soon(action: () => void): void {
    this.after(0, action);
  }

  /** Runs the next event and all the promises that it settles. False, with the time at the limit, if none is due. */
  async step(limitMs: number): Promise<boolean> {
    const timer = this.timers.first;
    if (!timer || timer.atMs > limitMs) {
      this.currentMs = limitMs;
      return false;
    }
    this.timers.remove(timer);
    this.currentMs = timer.atMs;
    timer.action();
    await new Promise(setImmediate);
    return true;
  }
}

export function delay(clock: Clock, ms: number): Promise<void> {
  return new Promise((resolve) => clock.after(ms, resolve));
}
