import type { Figures } from "./report.ts";

/** How many values a series has. */
export const STEPS = 120;

/** Adds up what one user, group or kind of machine has done, or the whole pool. */
export class Tally {
  submitted = 0;
  completed = 0;
  preemptions = 0;
  evictions = 0;
  lostCoreSeconds = 0;
  readonly waitSeconds: number[] = [];
  private readonly coreSecondsByStep: number[] = Array.from({ length: STEPS }, () => 0);
  private busyCores = 0;
  private sinceSeconds = 0;
  private step = 0;

  constructor(
    readonly name: string,
    private readonly totalSeconds: number,
  ) {}

  /** A negative number gives cores back. */
  occupy(cores: number, nowSeconds: number): void {
    for (; this.step < STEPS; this.step++) {
      const untilSeconds = Math.min(nowSeconds, ((this.step + 1) * this.totalSeconds) / STEPS);
      const added = this.busyCores * (untilSeconds - this.sinceSeconds);
      this.coreSecondsByStep[this.step] = (this.coreSecondsByStep[this.step] ?? 0) + added;
      this.sinceSeconds = untilSeconds;
      if (untilSeconds === nowSeconds) break;
    }
    this.busyCores += cores;
  }

  /** Ask only at the end. */
  get coreSeconds(): number {
    this.occupy(0, this.totalSeconds);
    return this.coreSecondsByStep.reduce((sum, seconds) => sum + seconds, 0);
  }

  figures(poolCoreSeconds: number): Figures {
    const { name, completed, coreSeconds, preemptions, evictions } = this;
    return {
      name,
      completed,
      coreSeconds: rounded(coreSeconds),
      share: poolCoreSeconds > 0 ? rounded(coreSeconds / poolCoreSeconds) : 0,
      waitSeconds: spreadOf(this.waitSeconds),
      preemptions,
      evictions,
      lostCoreSeconds: rounded(this.lostCoreSeconds),
      busyCores: this.coreSecondsByStep.map((seconds) => rounded((seconds * STEPS) / this.totalSeconds)),
    };
  }
}

export function rounded(number: number): number {
  return Math.round(number * 10_000) / 10_000;
}

function spreadOf(values: readonly number[]): Figures["waitSeconds"] {
  if (values.length === 0) return undefined;
  const sorted = Float64Array.from(values).sort();
  const quantile = (fraction: number): number => rounded(sorted[Math.ceil(fraction * sorted.length) - 1] ?? 0);
  const mean = rounded(sorted.reduce((sum, value) => sum + value, 0) / sorted.length);
  return { mean, median: quantile(0.5), p95: quantile(0.95), longest: quantile(1) };
}
