import type { Duplex } from "node:stream";

/** Joins two streams, each at the other's pace. When one closes, the other still delivers what it has got. */
export function splice(one: Duplex, other: Duplex): void {
  for (const [from, to] of [
    [one, other],
    [other, one],
  ] as const) {
    const finish = (): void => void to.unpipe(from).resume().end();
    from.on("error", () => {}).pipe(to);
    if (from.destroyed) queueMicrotask(finish);
    else from.once("close", finish);
  }
}
