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

/** Shows how far a run is on standard error: as a bar on a terminal, and otherwise as a plain line now and then. */
export class Progress {
  private readonly onTerminal = isatty(2) && process.env.TERM !== "dumb";
  private shown = "";
  private shownAtMs = Number.NEGATIVE_INFINITY;

  show(counts: Counts, isLast = false): void {
    const text = describeCounts(counts);
    if (this.onTerminal) {
      const filled = Math.floor((BAR_WIDTH * counts.done) / Math.max(1, counts.total));
      const line = `${"█".repeat(filled)}${"░".repeat(BAR_WIDTH - filled)} ${text}`;
      printError(`${CLEAR_LINE}${line.slice(0, (process.stderr.columns || 80) - 1)}${isLast ? "\n" : ""}`);
    } else if (text !== this.shown && (isLast || performance.now() - this.shownAtMs >= PLAIN_LINE_GAP_MS)) {
      printError(`${text}\n`);
      [this.shown, this.shownAtMs] = [text, performance.now()];
    }
  }
}
