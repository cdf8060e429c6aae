import { messageOf } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { surveyProcesses, type TreeUsage } from "../shim/processes.ts";

const FIRST_SAMPLE_MS = 2000;
const LONGEST_INTERVAL_MS = 120_000;
const SHORTEST_TICK_MS = 1000;
/** A survey reads every process, so with more jobs there are fewer, and their share of the CPU stays the same. */
const TICK_MS_PER_RUN = 15;

export interface Sampled {
  shimPid(): number | undefined;
  sample(tree: TreeUsage): Promise<void>;
}

interface Schedule {
  intervalMs: number;
  dueMs: number;
}

/** Samples each running job soon after its start, and then half as often each time. Short jobs cost it nothing. */
export class UsageSampler {
  private readonly schedules = new Map<Sampled, Schedule>();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly log: Log) {}

  add(run: Sampled): void {
    this.schedules.set(run, { intervalMs: FIRST_SAMPLE_MS, dueMs: performance.now() + FIRST_SAMPLE_MS });
    this.timer ??= this.nextTick();
  }

  delete(run: Sampled): void {
    this.schedules.delete(run);
  }

  close(): void {
    this.schedules.clear();
    clearTimeout(this.timer);
  }

  private nextTick(): NodeJS.Timeout {
    const delayMs = Math.max(SHORTEST_TICK_MS, TICK_MS_PER_RUN * this.schedules.size);
    return setTimeout(() => void this.tick(), delayMs).unref();
  }

  private async tick(): Promise<void> {
    try {
      await this.sampleDue();
    } catch (error) {
      this.log.warn({ error: messageOf(error) }, "cannot sample the jobs' usage");
    }
    this.timer = this.schedules.size > 0 ? this.nextTick() : undefined;
  }

  private async sampleDue(): Promise<void> {
    const nowMs = performance.now();
    const due = [...this.schedules].filter(([, { dueMs }]) => dueMs <= nowMs);
    if (due.length === 0) return;
    const usageBelow = await surveyProcesses();
    for (const [run, schedule] of due) {
      schedule.intervalMs = Math.min(2 * schedule.intervalMs, LONGEST_INTERVAL_MS);
      schedule.dueMs = nowMs + schedule.intervalMs;
      const pid = run.shimPid();
      const tree = pid === undefined ? undefined : usageBelow(pid);
      if (tree) await run.sample(tree);
    }
  }
}
