import { setImmediate as yieldTurn } from "node:timers/promises";
import { messageOf } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { type ProcessTree, surveyProcesses } from "../linux/shim/processes.ts";

const FIRST_SAMPLE_MS = 300;
/** A survey reads every process, so on a crowded machine there are fewer, but never too few to catch a greedy job. */
const REST = { shortestMs: 1000, longestMs: 4000, perSurvey: 50 };
const STOCKTAKING = { firstMs: 2000, longestIntervalMs: 120_000 };
const RUNS_PER_TURN = 50;

export interface Sampled {
  shimPid(): number | undefined;
  /** Measures CPU time and memory. */
  sample(tree: ProcessTree): Promise<void>;
  /** Measures the disk, which can take long, and reports everything. */
  takeStock(isRoutine: boolean): Promise<void>;
}

interface Schedule {
  /** Both are infinite while that work is under way, so that a slow job delays neither itself nor others. */
  sampleMs: number;
  stockMs: number;
  stockIntervalMs: number;
}

/** Samples each running job every second or so, and takes stock half as often each time. Short jobs cost it nothing. */
export class UsageSampler {
  private readonly schedules = new Map<Sampled, Schedule>();
  private stocktaking = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly log: Log) {}

  add(run: Sampled): void {
    const nowMs = performance.now();
    const { firstMs } = STOCKTAKING;
    this.schedules.set(run, { sampleMs: nowMs + FIRST_SAMPLE_MS, stockMs: nowMs + firstMs, stockIntervalMs: firstMs });
    this.timer ??= this.tickAfter(2 * FIRST_SAMPLE_MS);
  }

  delete(run: Sampled): void {
    this.schedules.delete(run);
  }

  close(): void {
    this.schedules.clear();
    clearTimeout(this.timer);
  }

  private tickAfter(delayMs: number): NodeJS.Timeout {
    return setTimeout(() => void this.tick(), delayMs).unref();
  }

  private async tick(): Promise<void> {
    const startedMs = performance.now();
    await this.tolerate(this.sampleDue(startedMs));
    const restMs = Math.min(
      REST.longestMs,
      Math.max(REST.shortestMs, REST.perSurvey * (performance.now() - startedMs)),
    );
    this.timer = this.schedules.size > 0 ? this.tickAfter(restMs) : undefined;
  }

  private async sampleDue(nowMs: number): Promise<void> {
    const due = [...this.schedules].filter(([, { sampleMs }]) => sampleMs <= nowMs);
    if (due.length === 0) return;
    const treeBelow = await surveyProcesses();
    for (const [index, [run, schedule]] of due.entries()) {
      const pid = run.shimPid();
      const tree = pid === undefined ? undefined : treeBelow(pid);
      if (tree) void this.sample(run, schedule, tree);
      if ((index + 1) % RUNS_PER_TURN === 0) await yieldTurn();
    }
  }

  private async sample(run: Sampled, schedule: Schedule, tree: ProcessTree): Promise<void> {
    schedule.sampleMs = Number.POSITIVE_INFINITY;
    await this.tolerate(run.sample(tree));
    schedule.sampleMs = 0;
    if (schedule.stockMs > performance.now()) return;
    schedule.stockMs = Number.POSITIVE_INFINITY;
    this.stocktaking = this.stocktaking.then(() => this.takeStock(run, schedule));
  }

  private async takeStock(run: Sampled, schedule: Schedule): Promise<void> {
    const isRoutine = schedule.stockIntervalMs === STOCKTAKING.longestIntervalMs;
    if (this.schedules.has(run)) await this.tolerate(run.takeStock(isRoutine));
    schedule.stockIntervalMs = Math.min(2 * schedule.stockIntervalMs, STOCKTAKING.longestIntervalMs);
    schedule.stockMs = performance.now() + schedule.stockIntervalMs;
  }

  private tolerate(work: Promise<void>): Promise<void> {
    return work.catch((error) => this.log.warn({ error: messageOf(error) }, "cannot sample the jobs' usage"));
  }
}
