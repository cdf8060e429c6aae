import type { Clock } from "../base/clock.ts";
import { VacateCode } from "../core/queue/outcome.ts";
import type { RunReport } from "./run/runner.ts";

/** A job that the signal ends seldom reports success, and waiting costs every short job, so that wait is brief. */
const WAIT_MS = { success: 100, failure: 1000 };
const TAKEN_BACK = "the batch system that lent the machine took it back";

/**
 * Slurm ends an allocation by sending SIGTERM to all its processes, in no promised order. A job may die of it, or tidy up
 * and exit, just before the agent gets its own. So exits wait a moment, and from the signal on they are evictions.
 */
export class ExitScreen {
  private signalledAtMs = Number.POSITIVE_INFINITY;

  constructor(private readonly clock: Clock) {}

  noteSignal(): void {
    this.signalledAtMs = Math.min(this.signalledAtMs, this.clock.nowMs());
  }

  pass(report: RunReport, deliver: (report: RunReport) => void): void {
    if (report.kind !== "ended") return deliver(report);
    const { ending, usage } = report.outcome;
    if (ending.kind === "refused" || ending.kind === "stopped") return deliver(report);
    const succeeded = ending.kind === "exited" && ending.exit.kind === "code" && ending.exit.code === 0;
    const waitMs = succeeded ? WAIT_MS.success : WAIT_MS.failure;
    this.clock.after(waitMs, () => {
      if (report.atMs + waitMs < this.signalledAtMs) return deliver(report);
      deliver({
        ...report,
        outcome: {
          ending: { kind: "stopped", reason: TAKEN_BACK, code: VacateCode.startdShutdown },
          usage,
          staged: false,
        },
      });
    });
  }
}
