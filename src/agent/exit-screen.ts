import type { Clock } from "../base/clock.ts";
import { VacateCode } from "../core/queue/outcome.ts";
import type { RunReport } from "./run/runner.ts";

const WAIT_MS = 1000;
/** A job that the signal ends seldom reports success, so a short job that succeeds waits for only a share of its time. */
const AFTER_SUCCESS = { share: 0.1, leastMs: 100 };
/** The wait is in steps, since after a stall Node.js runs a timer that is due before it looks for signals. */
const STEPS = 5;
/** A busy agent hears of the signal late, so an exit that is this recent is in doubt. */
const DOUBT_MS = 5000;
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

  pass(report: RunReport, startedMs: number, deliver: (report: RunReport) => void): void {
    if (report.kind !== "ended") return deliver(report);
    const { ending, usage } = report.outcome;
    if (ending.kind === "refused" || ending.kind === "stopped") return deliver(report);
    const succeeded = ending.kind === "exited" && ending.exit.kind === "code" && ending.exit.code === 0;
    const briefMs = Math.max(AFTER_SUCCESS.leastMs, AFTER_SUCCESS.share * (report.atMs - startedMs));
    this.wait(STEPS, (succeeded ? Math.min(WAIT_MS, briefMs) : WAIT_MS) / STEPS, () => {
      if (report.atMs + DOUBT_MS < this.signalledAtMs) return deliver(report);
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

  private wait(steps: number, stepMs: number, then: () => void): void {
    this.clock.after(stepMs, steps > 1 ? () => this.wait(steps - 1, stepMs, then) : then);
  }
}
