import type { Clock } from "../base/clock.ts";

/** A job's end takes a few turns to be answered with the next start, and each may have to wait for a slice. */
const SLICE_MS = 10;

/** A share of the manager's one thread. Long work stops at its end, so that others get their answers. */
export class Slice {
  private endsAtMs: number;

  constructor(
    private readonly clock: Clock,
    private readonly lengthMs = SLICE_MS,
  ) {
    this.endsAtMs = clock.nowMs() + lengthMs;
  }

  get isOver(): boolean {
    const leftMs = this.endsAtMs - this.clock.nowMs();
    // More time left than there ever was means that the clock has been set back.
    return leftMs <= 0 || leftMs > this.lengthMs;
  }

  /** Lets waiting input through, then starts afresh. */
  async next(): Promise<void> {
    await new Promise<void>((resolve) => this.clock.soon(resolve));
    this.endsAtMs = this.clock.nowMs() + this.lengthMs;
  }
}
