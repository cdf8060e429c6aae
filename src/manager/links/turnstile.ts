import type { Clock } from "../../base/clock.ts";
import { Slice } from "../slice.ts";

/** Lets work through in the order it came: at once while there is little, and otherwise for a slice of each turn. */
export class Turnstile {
  private readonly waiting: (() => void)[] = [];
  private slice: Slice | undefined;

  constructor(private readonly clock: Clock) {}

  pass(work: () => void): void {
    this.waiting.push(work);
    this.turn();
  }

  private turn(): void {
    if (!this.slice) {
      this.slice = new Slice(this.clock);
      this.clock.soon(() => {
        this.slice = undefined;
        if (this.waiting.length > 0) this.turn();
      });
    }
    while (this.waiting.length > 0 && !this.slice.isOver) this.waiting.shift()?.();
  }
}
