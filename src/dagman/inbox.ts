import { setImmediate as nextTurn } from "node:timers/promises";

/** Work that events leave for a loop, which would otherwise be interrupted wherever it waits for an answer. */
export class Inbox {
  readonly #waiting: (() => void)[] = [];
  #wake: (() => void) | undefined;

  post(work: () => void): void {
    this.#waiting.push(work);
    this.#wake?.();
  }

  /** Has the loop throw this. */
  fail(error: unknown): void {
    this.post(() => {
      throw error;
    });
  }

  work(): void {
    for (const work of this.#waiting.splice(0)) work();
  }

  /** A loop that has more to do waits only for what has happened already to be posted. */
  async wait(hasMoreToDo: boolean): Promise<void> {
    if (hasMoreToDo || this.#waiting.length > 0) await nextTurn();
    else await new Promise<void>((resolve) => (this.#wake = resolve));
  }
}
