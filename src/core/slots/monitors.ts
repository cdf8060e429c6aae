// A monitor measures a machine's devices. This file adds its measurements up for each device and for each run.
//
// For a metric X, a run gets `XAverageUsage` if X is a sum, and `XUsage` if it is a peak. A slot gets `DeviceXAverageUsage`
// or `DeviceXPeakUsage`, which count from the agent's start. Sums add up over devices, and of peaks the highest counts.
import { getOrAdd } from "../../base/collections.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Figures, RunId } from "../queue/outcome.ts";

export interface Metric {
  readonly kind: "SUM" | "PEAK";
  readonly name: string;
}

/** One metric of one device. */
export interface Measurement extends Metric {
  readonly source: string;
  readonly device: string;
  readonly value: number;
  /** The time that it stands for. */
  readonly seconds: number;
  /** It says nothing of a run that began after this, on the monotonic clock. */
  readonly sinceMs: number;
  isFor(slot: ClassAd): boolean;
}

interface Tally {
  readonly latest: Measurement;
  readonly value: number;
  readonly seconds: number;
}

interface RunTallies {
  readonly sinceMs: number;
  readonly tallies: Map<string, Tally>;
  /** What an earlier agent had measured, and for how long. */
  earlier?: { readonly figures: ClassAd; readonly seconds: number };
}

export class Monitors {
  /** `ADVERTISE_CMR_UPTIME_SECONDS`. */
  showsTotals = false;
  private readonly devices = new Map<string, Tally>();
  private readonly runs = new Map<RunId, RunTallies>();
  private lastMs: number;

  constructor(private readonly startMs: number) {
    this.lastMs = startMs;
  }

  begin(run: RunId, sinceMs: number): void {
    this.runs.set(run, { sinceMs, tallies: new Map() });
  }

  /** For an adopted run, whose job has the figures of its first `seconds`. */
  resume(run: RunId, job: ClassAd, seconds: number): void {
    const own = this.runs.get(run);
    if (own) own.earlier = { figures: job.copy(), seconds };
  }

  end(run: RunId): void {
    this.runs.delete(run);
  }

  forget(source: string): void {
    for (const [key, { latest }] of this.devices) if (latest.source === source) this.devices.delete(key);
  }

  take(measurement: Measurement, slots: ReadonlyMap<RunId, ClassAd>, nowMs: number): void {
    this.lastMs = nowMs;
    addTo(this.devices, measurement);
    for (const [run, slot] of slots) {
      const own = this.runs.get(run);
      if (own && own.sinceMs <= measurement.sinceMs && measurement.isFor(slot)) addTo(own.tallies, measurement);
    }
  }

  /** Nothing before the first measurement that lies wholly within the run. */
  ofRun(run: RunId): Figures | undefined {
    const { tallies, earlier } = this.runs.get(run) ?? {};
    if (!tallies || tallies.size === 0) return undefined;
    const figures: Record<string, number> = {};
    for (const [{ kind, name }, all] of byMetric(tallies.values())) {
      const attribute = kind === "SUM" ? `${name}AverageUsage` : `${name}Usage`;
      const before = earlier?.figures.number(attribute);
      if (kind === "PEAK") figures[attribute] = Math.max(highest(all), before ?? 0);
      else {
        const [rate, seconds] = [sum(all.map((tally) => tally.value / tally.seconds)), all[0]?.seconds ?? 1];
        const earlierSeconds = before === undefined ? 0 : (earlier?.seconds ?? 0);
        figures[attribute] = rounded((rate * seconds + (before ?? 0) * earlierSeconds) / (seconds + earlierSeconds));
      }
    }
    return figures;
  }

  ofSlot(slot: ClassAd): Figures {
    const uptimeSeconds = Math.max(1, (this.lastMs - this.startMs) / 1000);
    const figures: Record<string, number> = {};
    for (const [{ kind, name }, all] of byMetric(
      [...this.devices.values()].filter(({ latest }) => latest.isFor(slot)),
    )) {
      const total = sum(all.map(({ value }) => value));
      if (kind === "PEAK") figures[`Device${name}PeakUsage`] = highest(all);
      else figures[`Device${name}AverageUsage`] = rounded(total / uptimeSeconds);
      if (kind === "SUM" && this.showsTotals) figures[`Uptime${name}Seconds`] = total;
    }
    return figures;
  }
}

function addTo(tallies: Map<string, Tally>, latest: Measurement): void {
  const key = [latest.source, latest.device, latest.kind, latest.name].join("\n");
  const { value = 0, seconds = 0 } = tallies.get(key) ?? {};
  const next = latest.kind === "SUM" ? value + latest.value : Math.max(value, latest.value);
  tallies.set(key, { latest, value: next, seconds: seconds + latest.seconds });
}

function byMetric(tallies: Iterable<Tally>): Iterable<[Metric, Tally[]]> {
  const groups = new Map<string, [Metric, Tally[]]>();
  for (const tally of tallies) {
    const { latest } = tally;
    getOrAdd(groups, `${latest.kind}:${latest.name}`, (): [Metric, Tally[]] => [latest, []])[1].push(tally);
  }
  return groups.values();
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}

function highest(tallies: readonly Tally[]): number {
  return Math.max(...tallies.map(({ value }) => value));
}

function rounded(number: number): number {
  return Math.round(1000 * number) / 1000;
}
