import { isatty } from "node:tty";
import { printError } from "../../client/command.ts";

export interface Counts {
  readonly total: number;
  readonly done: number;
  readonly running: number;
  readonly held: number;
}

const BAR_WIDTH = 30;
const PLAIN_LINE_GAP_MS = 2000;
const CLEAR_LINE = "\r\x1b[K";

export function describeCounts({ total, done, running, held }: Counts): string {
  const waiting = total - done - running - held;
  const others = Object.entries({ running, waiting, held }).filter(([, count]) => count > 0);
  return [`${done}/${total} done`, ...others.map(([state, count]) => `${count} ${state}`)].join(", ");
}

/** The pace is taken from this many of the latest rounds of jobs, so that it follows a pool that grows or fills up. */
const RECENT_ROUNDS = 10;

/** Estimates the time left from the pace at which jobs have ended. The wait for the first slot does not count. */
export class Estimate {
  /** The first start, and then each time that more were done. */
  private readonly marks: { readonly done: number; readonly atMs: number }[] = [];
  private width = 1;

  /** Undefined until about one round of jobs has ended, and while none runs. */
  secondsLeft({ total, done, running, held }: Counts, nowMs: number): number | undefined {
    const { marks } = this;
    this.width = Math.max(this.width, running);
    if (marks.length === 0 ? running + done > 0 : done > (marks.at(-1)?.done ?? 0)) marks.push({ done, atMs: nowMs });
    const isOld = (mark = { done, atMs: nowMs }): boolean =>
      done - mark.done >= RECENT_ROUNDS * this.width && nowMs - mark.atMs > 30_000;
    while (isOld(marks[1])) marks.shift();
    const [first, last] = [marks[0], marks.at(-1)];
    if (!first || !last || running === 0 || done - first.done < Math.min(this.width, total / 2)) return undefined;
    const msPerJob = (last.atMs - first.atMs) / (done - first.done);
    // The last jobs take a whole round, however few they are.
    const leftMs = msPerJob * Math.max(total - done - held, this.width) - (nowMs - last.atMs);
    return leftMs > 0 ? leftMs / 1000 : undefined;
  }
}

function roughly(seconds: number): string {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86_400)} days`;
}

/** Shows how far a run is on standard error: as a bar on a terminal, and otherwise as a plain line now and then. */
export class Progress {
  private readonly onTerminal = isatty(2) && process.env.TERM !== "dumb";
  private readonly estimate = new Estimate();
  private shown = "";
  private shownAtMs = Number.NEGATIVE_INFINITY;
  private hasBar = false;
  private isMidLine = false;

  show(counts: Counts, isLast = false): void {
    const seconds = this.estimate.secondsLeft(counts, performance.now());
    const state = describeCounts(counts);
    const text = seconds === undefined || isLast ? state : `${state}, about ${roughly(seconds)} left`;
    if (this.isMidLine && !isLast) return;
    if (this.isMidLine) printError("\n");
    if (this.onTerminal) {
      const filled = Math.floor((BAR_WIDTH * counts.done) / Math.max(1, counts.total));
      const line = `${"█".repeat(filled)}${"░".repeat(BAR_WIDTH - filled)} ${text}`;
      // In a narrow window the numbers matter more than the bar.
      printError(`${CLEAR_LINE}${line.slice(1 - (process.stderr.columns || 80))}${isLast ? "\n" : ""}`);
      this.hasBar = !isLast;
    } else if (state !== this.shown && (isLast || performance.now() - this.shownAtMs >= PLAIN_LINE_GAP_MS)) {
      printError(`${text}\n`);
      [this.shown, this.shownAtMs] = [state, performance.now()];
    }
  }

  /** Makes way for jobs' output. No progress is shown until its line is complete. */
  makeWayFor(bytes: Uint8Array, descriptor: 1 | 2): void {
    if (bytes.length === 0 || (descriptor === 1 && !(this.onTerminal && isatty(1)))) return;
    if (this.hasBar) printError(CLEAR_LINE);
    this.hasBar = false;
    this.isMidLine = bytes.at(-1) !== 0x0a;
  }
}
