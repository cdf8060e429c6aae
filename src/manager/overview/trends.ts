import { secondsOf } from "../../base/clock.ts";
import type { PoolTotals, Series, Span } from "../../protocol/http/views.ts";

type Point = Record<keyof Series, number>;

/** The samples of one stretch of time. */
interface Bucket {
  readonly index: number;
  readonly sums: Point;
  samples: number;
}

const SPAN_SECONDS: Readonly<Record<Span, number>> = { hour: 3600, day: 86_400, week: 604_800 };
const MOST_POINTS = 720;

function pointOf({ jobs, cpus, memoryMiB }: PoolTotals, nowMs: number): Point {
  return {
    unixSeconds: secondsOf(nowMs),
    cpusTotal: cpus.total,
    cpusClaimed: cpus.claimed,
    memoryTotalMiB: memoryMiB.total,
    memoryClaimedMiB: memoryMiB.claimed,
    idle: jobs.idle,
    running: jobs.running + jobs.suspended,
    held: jobs.held,
  };
}

/** The pool's totals over the last hour, day and week, in a fixed number of points each. They are kept only in memory. */
export class Trends {
  private readonly buckets: Record<Span, Bucket[]> = { hour: [], day: [], week: [] };
  private firstSeconds: number | undefined;

  add(totals: PoolTotals, nowMs: number): void {
    const point = pointOf(totals, nowMs);
    this.firstSeconds ??= point.unixSeconds;
    for (const span of keysOf(SPAN_SECONDS)) {
      const index = Math.floor((MOST_POINTS * point.unixSeconds) / SPAN_SECONDS[span]);
      const buckets = this.buckets[span];
      // What lies ahead after the clock has been set back would put the points out of order.
      while ((buckets.at(-1)?.index ?? index) > index) buckets.pop();
      while ((buckets[0]?.index ?? index) <= index - MOST_POINTS) buckets.shift();
      const last = buckets.at(-1);
      if (last?.index === index) {
        for (const name of keysOf(point)) last.sums[name] += point[name];
        last.samples++;
      } else {
        buckets.push({ index, sums: { ...point }, samples: 1 });
      }
    }
  }

  /** Ends with the present totals. A pool that is younger than the span gets the finest points that cover its life. */
  series(wanted: Span, totals: PoolTotals, nowMs: number): Series {
    const now = pointOf(totals, nowMs);
    const seconds = Math.min(SPAN_SECONDS[wanted], now.unixSeconds - (this.firstSeconds ?? now.unixSeconds));
    const span = keysOf(SPAN_SECONDS).find((candidate) => SPAN_SECONDS[candidate] >= seconds) ?? wanted;
    const mean = ({ sums, samples }: Bucket, name: keyof Point): number => Math.round((10 * sums[name]) / samples) / 10;
    const past = this.buckets[span].filter((bucket) => mean(bucket, "unixSeconds") < now.unixSeconds);
    const columns = keysOf(now).map((name) => [name, [...past.map((bucket) => mean(bucket, name)), now[name]]]);
    return Object.fromEntries(columns) as Series;
  }
}

function keysOf<Key extends string>(record: Readonly<Record<Key, unknown>>): Key[] {
  return Object.keys(record) as Key[];
}
