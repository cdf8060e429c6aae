import { Counter, Gauge, Registry } from "prom-client";
import type { Vitals } from "../../protocol/vitals.ts";

const MIB = 2 ** 20;

/** Each label has a fixed set of values: none names a job, a user or a machine. */
export function poolMetrics({ totals, events, holds, unmatchableJobs, orders, accessPoints }: Vitals): Registry {
  const registry = new Registry();
  const registers = [registry];
  const gauge = (name: string, help: string, value: number): void =>
    new Gauge({ name: `kuntur_${name}`, help, registers }).set(value);
  const gauges = (name: string, help: string, label: string, values: Readonly<Record<string, number>>): void => {
    const metric = new Gauge({ name: `kuntur_${name}`, help, labelNames: [label], registers });
    for (const [key, value] of Object.entries(values)) metric.set({ [label]: snakeCase(key) }, value);
  };
  const counter = (name: string, help: string, value = 0): void =>
    new Counter({ name: `kuntur_job_${name}_total`, help, registers }).inc(value);

  gauges("jobs", "Jobs in the queue.", "state", totals.jobs);
  gauges("held_jobs", "Held jobs, for each cause that has any.", "cause", holds);
  gauge("unmatchable_jobs", "Idle jobs that no machine would take even if it were empty.", unmatchableJobs);
  counter("starts", "Runs whose program has started.", events.execute);
  counter("completions", "Jobs that have completed, with any exit status.", events.terminated);
  counter("removals", "Jobs that were removed.", events.aborted);
  counter("evictions", "Runs that were cut short, or are to be repeated.", events.evicted);
  counter("holds", "Times that a job was put on hold.", events.held);
  gauges("machines", "Machines that the manager knows of.", "state", totals.machines);
  gauge("cores", "Cores of all listed machines.", totals.cpus.total);
  gauge("claimed_cores", "Cores that jobs hold.", totals.cpus.claimed);
  gauge("memory_bytes", "Memory of all listed machines.", MIB * totals.memoryMiB.total);
  gauge("claimed_memory_bytes", "Memory that jobs hold.", MIB * totals.memoryMiB.claimed);
  gauge("gpus", "GPUs of all listed machines.", totals.gpus.total);
  gauge("claimed_gpus", "GPUs that jobs hold.", totals.gpus.claimed);
  gauges("orders", "Orders in force.", "kind", orders);
  gauges("access_points", "Access points that the manager knows of.", "state", accessPoints);
  return registry;
}

function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
}
