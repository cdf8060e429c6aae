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
