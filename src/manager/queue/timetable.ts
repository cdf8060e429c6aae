import type { Cancel, Clock } from "../../base/clock.ts";
import { Heap } from "../../base/heap.ts";
import { deferralOf, hasSchedule } from "../../core/queue/deferral.ts";
import type { Job } from "../../core/queue/job.ts";
import { pauseOf } from "../../core/queue/retries.ts";
import type { Environment } from "../../languages/classad/index.ts";
import { Slice } from "../slice.ts";

interface Alarm {
  readonly job: Job;
  atMs: number;
  heapIndex: number;
}

/** The clock may be set, and a timer cannot last a month. */
const LONGEST_SLEEP_MS = 60_000;

/** Has each deferred or pausing job looked at again when its time comes, or is past. Until then it costs nothing. */
export class Timetable {
  private readonly byJob = new Map<Job, Alarm>();
  private readonly heap = new Heap<Alarm>((a, b) => (a.atMs - b.atMs || a.job.proc - b.job.proc) < 0);
  /** These have plain timers, which a change to the time of day does not move. */
  private readonly pausing = new Map<Job, Cancel>();
  private timer: { readonly atMs: number; readonly cancel: Cancel } | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly env: Environment,
    private readonly ring: (job: Job) => void,
  ) {}

  /** Says whether a waiting job may start now. */
  enter(job: Job): boolean {
    const pause = pauseOf(job.ad, this.clock.nowMs());
    if (pause) {
      this.pausing.set(
        job,
        this.clock.after(pause.leftMs, () => this.ring(job)),
      );
      return false;
    }
    const deferral = deferralOf(job.ad, this.env);
    if (!deferral) return true;
    this.set(job, deferral.kind === "missed" ? 0 : deferral.changesAt);
    if (deferral.kind !== "missed" && hasSchedule(job.ad)) job.ad.setValue("DeferralTime", deferral.time);
    return deferral.kind === "due";
  }

  clear(job: Job): void {
    this.pausing.get(job)?.();
    this.pausing.delete(job);
    const alarm = this.byJob.get(job);
    if (alarm && this.byJob.delete(job)) this.heap.remove(alarm);
  }

  private set(job: Job, atSeconds: number): void {
    const alarm = this.byJob.get(job) ?? { job, atMs: 0, heapIndex: -1 };
    alarm.atMs = 1000 * atSeconds;
    this.byJob.set(job, alarm);
    this.heap.place(alarm);
    this.wind();
  }

  private wind(): void {
    const { first } = this.heap;
    if (!first || (this.timer && this.timer.atMs <= first.atMs)) return;
    this.timer?.cancel();
    const delayMs = Math.min(Math.max(0, first.atMs - this.clock.nowMs()), LONGEST_SLEEP_MS);
    this.timer = { atMs: this.clock.nowMs() + delayMs, cancel: this.clock.after(delayMs, () => this.ringDue()) };
  }

  private ringDue(): void {
    const slice = new Slice(this.clock);
    this.timer = undefined;
    for (let due = this.heap.first; due && due.atMs <= this.clock.nowMs() && !slice.isOver; due = this.heap.first) {
      this.clear(due.job);
      this.ring(due.job);
    }
    this.wind();
  }
}
