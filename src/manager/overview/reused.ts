import type { Clock } from "../../base/clock.ts";

const REST_RATIO = 10;
const MAX_REST_MS = 60_000;

/**
 * Shares one run of `work` among all who ask, and reuses its result for ten times as long as it took. So a small pool's
 * answers are always fresh, and a large pool's cost a bounded share of the time, however many people are looking.
 */
export function reused<Result>(clock: Clock, work: () => Promise<Result>): () => Promise<Result> {
  let latest: Promise<Result> | undefined;
  let staleAtMs = Number.POSITIVE_INFINITY;
  return () => {
    const startMs = clock.monotonicMs();
    if (latest && startMs < staleAtMs) return latest;
    staleAtMs = Number.POSITIVE_INFINITY;
    latest = work().finally(() => {
      const fromMs = clock.monotonicMs();
      staleAtMs = fromMs + Math.min(MAX_REST_MS, REST_RATIO * (fromMs - startMs));
    });
    return latest;
  };
}
