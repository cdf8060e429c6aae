import { getHeapStatistics } from "node:v8";
import { collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import { KUNTUR_VERSION } from "../../base/version.ts";
import type { UnitOfWork } from "../../manager/unit-of-work.ts";

const BUCKET_SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10];

/** Begins to measure the manager itself. */
export function measureManager(unitOfWork: UnitOfWork): Registry {
  const registry = new Registry();
  const registers = [registry];
  collectDefaultMetrics({ register: registry });
  // These gauges are named as if they were counters, which Prometheus's linter refuses.
  for (const what of ["handles", "requests", "resources"]) registry.removeSingleMetric(`nodejs_active_${what}_total`);

  const gauge = (name: string, help: string, read: () => number): Gauge =>
    new Gauge({
      name: `kuntur_${name}`,
      help,
      registers,
      collect(): void {
        this.set(read());
      },
    });
  gauge("heap_limit_bytes", "The most that the manager's heap may grow to.", () => getHeapStatistics().heap_size_limit);
  gauge("store_full", "1 while commits wait for room on the store's disk.", () => Number(unitOfWork.isStalled));
  gauge("commit_wait_seconds", "How long the commit under way has taken so far.", () => unitOfWork.waitedMs / 1000);
  new Gauge({ name: "kuntur_build_info", help: "The manager's version.", labelNames: ["version"], registers }).set(
    { version: KUNTUR_VERSION },
    1,
  );

  const histogram = (name: string, help: string): Histogram =>
    new Histogram({ name: `kuntur_${name}_duration_seconds`, help, buckets: BUCKET_SECONDS, registers });
  const durations = {
    commit: histogram("commit", "The time that the store takes to make a commit durable."),
    pass: histogram("scheduling_pass", "The time that the scheduler takes ahead of a commit."),
  };
  unitOfWork.stopwatch = (what) => durations[what].startTimer();
  return registry;
}
