import type { Clock } from "../base/clock.ts";

const SLICE_MS = 20;

/** A share of the manager's one thread. Long work stops at its end, so that others get their answers. */
export class Slice {
  private endsAtMs: number;

  constructor(private readonly clock: Clock) {
    this.endsAtMs = clock.nowMs() + SLICE_MS;
  }

  get isOver(): boolean {
    const leftMs = this.endsAtMs - this.clock.nowMs();
    // More time left than there ever was means that the clock has been set back.
    return leftMs <= 0 || leftMs > SLICE_MS;
  }

  /** Lets waiting input through, then starts afresh. */
  async next(): Promise<void> {
    await new Promise<void>((resolve) => this.clock.soon(resolve));
    this.endsAtMs = this.clock.nowMs() + SLICE_MS;
  }
}
