import type { AdoptedRun, Runner, RunOrder, RunReport } from "../../agent/run/runner.ts";
import type { Cancel } from "../../base/clock.ts";
import { type Ending, HoldCode, NO_USAGE, type RunId, type StopOrder } from "../../core/queue/outcome.ts";
import type { Fate, Ledger, Stay } from "./ledger.ts";
import type { Tally } from "./tally.ts";
import type { Timeline } from "./timeline.ts";

interface Process {
  readonly run: RunId;
  readonly stay: Stay;
  readonly leaseSeconds: number;
  isSuspended: boolean;
  /** How it will end, after running for `leftMs` from `sinceMs` on. That is undefined while it stands still. */
  ending: Ending;
  leftMs: number;
  sinceMs: number | undefined;
  cancelEnd: Cancel;
}

const EXITED: Ending = { kind: "exited", exit: { kind: "code", code: 0 } };
const PREEMPTION = /^(preempted|PREEMPT is true)/;
const OVER_MEMORY: Ending = {
  kind: "failed",
  hold: { code: HoldCode.jobOutOfResources, subcode: 102, reason: "Job has gone over its memory limit" },
};
/** How long a job takes to reach the memory that it uses. */
const GROWTH_MS = 10_000;
const MIN_TICKS_TO_ROUND = 20;

/** Stands in for one machine's launcher: a job only lets time pass. */
export class Processes implements Runner {
  /** Called when a job starts, with its slot. */
  onStart: (order: RunOrder) => void = () => {};
  private readonly living = new Map<RunId, Process>();
  private report: (run: RunId, report: RunReport) => void = () => {};
  private frozenSinceMs: number | undefined;

  constructor(
    private readonly timeline: Timeline,
    private readonly ledger: Ledger,
    private readonly tally: Tally,
    private readonly settings: { readonly limitsMemory: boolean; readonly tickMs: number },
  ) {}

  has(run: RunId): boolean {
    return this.living.has(run);
  }

  adopt(report: (run: RunId, report: RunReport) => void): AdoptedRun[] {
    this.report = report;
    return [];
  }

  start(order: RunOrder): void {
    const { run, job, slot, leaseSeconds } = order;
    const stay = this.ledger.begin(job, slot.number("Cpus") ?? 1, this.tally);
    const { runSeconds, arrival } = stay.work;
    const isGreedy = this.settings.limitsMemory && arrival.usesMemoryMiB > (slot.number("Memory") ?? 0);
    const process: Process = {
      run,
      stay,
      leaseSeconds,
      isSuspended: false,
      ending: isGreedy ? OVER_MEMORY : EXITED,
      leftMs: isGreedy ? Math.min(GROWTH_MS, 1000 * runSeconds) : this.toTick(1000 * runSeconds),
      sinceMs: undefined,
      cancelEnd: ignore,
    };
    this.living.set(run, process);
    this.timeline.soon(() => this.report(run, { kind: "started", atMs: this.timeline.nowMs() }));
    if (arrival.usesMemoryMiB > 0) this.timeline.after(GROWTH_MS, () => this.reportMemory(process));
    this.change(process, ignore);
    this.onStart(order);
  }

  stop(run: RunId, { reason, graceSeconds }: StopOrder): void {
    this.change(this.living.get(run), (process) => {
      // Never at once, so that time passes even if a policy evicts every job as it starts.
      const leftMs = Math.max(1, 1000 * Math.min(graceSeconds, process.stay.work.arrival.stopsInSeconds));
      process.isSuspended = false;
      process.leftMs = Math.min(process.leftMs, leftMs);
      if (process.ending.kind !== "stopped") process.ending = { kind: "stopped", reason };
    });
  }

  suspend(run: RunId): void {
    this.change(this.living.get(run), (process) => {
      process.isSuspended = process.ending.kind !== "stopped";
    });
  }

  resume(run: RunId): void {
    this.change(this.living.get(run), (process) => {
      process.isSuspended = false;
    });
  }

  release(): void {}

  /** A lease can end only while the machine is frozen, and `thaw` sees to that. */
  renewLease(): void {}

  freeze(): void {
    this.frozenSinceMs = this.timeline.nowMs();
    for (const process of this.living.values()) this.change(process, ignore);
  }

  thaw(): void {
    const frozenSeconds = (this.timeline.nowMs() - (this.frozenSinceMs ?? this.timeline.nowMs())) / 1000;
    this.frozenSinceMs = undefined;
    for (const process of this.living.values()) {
      if (frozenSeconds > process.leaseSeconds) this.end(process, { kind: "lost", reason: "The job's lease ended" });
      else this.change(process, ignore);
    }
  }

  /** A long job ends on the nearest tick, since the pool handles many exits at once far faster than one by one. */
  private toTick(runMs: number): number {
    const { tickMs } = this.settings;
    if (runMs < MIN_TICKS_TO_ROUND * tickMs) return runMs;
    const nowMs = this.timeline.nowMs();
    return tickMs * Math.round((nowMs + runMs) / tickMs) - nowMs;
  }

  /** Halts the process, edits it, and lets it go on if it can. */
  private change(process: Process | undefined, edit: (process: Process) => void): void {
    if (!process) return;
    const nowMs = this.timeline.nowMs();
    process.cancelEnd();
    process.leftMs -= nowMs - (process.sinceMs ?? nowMs);
    edit(process);
    const isWorking = !process.isSuspended && this.frozenSinceMs === undefined;
    process.sinceMs = isWorking ? nowMs : undefined;
    process.stay.setWorking(isWorking);
    if (isWorking) process.cancelEnd = this.timeline.after(process.leftMs, () => this.end(process, process.ending));
  }

  private reportMemory({ run, stay, sinceMs }: Process): void {
    const usage = { ...NO_USAGE, peakResidentKiB: 1024 * stay.work.arrival.usesMemoryMiB };
    if (this.living.has(run) && sinceMs !== undefined) this.report(run, { kind: "usage", usage });
  }

  private end({ run, stay }: Process, ending: Ending): void {
    this.living.delete(run);
    stay.end(fateOf(ending));
    this.report(run, {
      kind: "ended",
      atMs: this.timeline.nowMs(),
      outcome: { ending, usage: NO_USAGE, staged: false },
    });
  }
}

function fateOf(ending: Ending): Fate {
  if (ending.kind === "exited") return "completed";
  return ending.kind === "stopped" && PREEMPTION.test(ending.reason) ? "preempted" : "evicted";
}

function ignore(): void {}
