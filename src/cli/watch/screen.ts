import { getOrAdd } from "../../base/collections.ts";
import type { ReadEvent } from "../../languages/joblog/index.ts";
import { type Column, tableText } from "../listing/table.ts";

export interface Layout {
  readonly heading: string;
  readonly table: boolean;
  readonly rowProgress: boolean;
  readonly progress: boolean;
  readonly summary: "totals" | "percentages" | undefined;
  readonly color: boolean;
}

const LOOKS: Readonly<Record<State, { heading: string; word: string; mark: string; color: number }>> = {
  held: { heading: "HELD", word: "held", mark: "!", color: 31 },
  suspended: { heading: "SUSPENDED", word: "suspended", mark: "!", color: 35 },
  idle: { heading: "IDLE", word: "idle", mark: "-", color: 33 },
  running: { heading: "RUN", word: "running", mark: "=", color: 36 },
  done: { heading: "DONE", word: "completed", mark: "#", color: 32 },
  removed: { heading: "REMOVED", word: "removed", mark: "!", color: 31 },
};
const ALWAYS_SHOWN: readonly State[] = ["idle", "running", "done"];
const ALONG_THE_BAR: readonly State[] = ["done", "running", "idle", "held", "suspended", "removed"];
const BAR_WIDTH = { row: 24, all: 77 };

/** `shown` are the rows for the table. The bar and the summary count them all. */
export function screenText(rows: readonly Row[], shown: readonly Row[], layout: Layout): string {
  const all = sumOf(rows);
  const parts = [
    layout.table && tableText(columnsOf(all, layout), shown).trimEnd(),
    layout.progress && barOf(all, BAR_WIDTH.all, layout.color),
    layout.summary && summaryOf(all, layout.summary),
  ];
  return parts.filter(Boolean).join("\n\n");
}

function columnsOf(all: Counts, { heading, rowProgress }: Layout): Column<Row>[] {
  const figure = (title: string, of: (counts: Counts) => number): Column<Row> => ({
    heading: ` ${title}`,
    align: "right",
    cell: ({ counts }) => String(of(counts) || "-"),
  });
  const states = STATES.filter((state) => all[state] > 0 || ALWAYS_SHOWN.includes(state));
  return [
    { heading, cell: ({ name }) => name },
    ...states.map((state) => figure(LOOKS[state].heading, (counts) => counts[state])),
    figure("TOTAL", totalOf),
    { heading: "JOB_IDS", cell: ({ active }) => active.join(" ... ") },
    ...(rowProgress ? [{ heading: "", cell: ({ counts }: Row) => barOf(counts, BAR_WIDTH.row, false) }] : []),
  ];
}

function barOf(counts: Counts, width: number, color: boolean): string {
  const total = totalOf(counts) || 1;
  let [counted, drawn] = [0, 0];
  const stretches = ALONG_THE_BAR.map((state) => {
    counted += counts[state];
    const stretch = LOOKS[state].mark.repeat(Math.round((width * counted) / total) - drawn);
    drawn += stretch.length;
    return color && stretch ? `\x1b[${LOOKS[state].color}m${stretch}\x1b[0m` : stretch;
  });
  return `[${stretches.join("")}]`;
}

function summaryOf(counts: Counts, form: "totals" | "percentages"): string {
  const total = totalOf(counts);
  const amountOf = (state: State): string =>
    form === "totals" ? String(counts[state]) : `${((100 * counts[state]) / total).toFixed(2)}%`;
  const parts = ALONG_THE_BAR.filter((state) => counts[state] > 0).map(
    (state) => `${amountOf(state)} ${LOOKS[state].word}`,
  );
  return `Total: ${total} jobs; ${parts.join(", ")}`;
}

export const STATES = ["held", "suspended", "idle", "running", "done", "removed"] as const;
type State = (typeof STATES)[number];
export type Counts = Record<State, number>;

interface Row {
  readonly name: string;
  readonly counts: Counts;
  /** The first and the last of its jobs that are still in the queue. */
  readonly active: readonly string[];
}

const STATE_AFTER: Partial<Record<ReadEvent["kind"], State>> = {
  submit: "idle",
  execute: "running",
  evicted: "idle",
  exception: "idle",
  reconnectFailed: "idle",
  released: "idle",
  held: "held",
  suspended: "suspended",
  unsuspended: "running",
  terminated: "done",
  aborted: "removed",
};

export function isActive(state: State): boolean {
  return state !== "done" && state !== "removed";
}

export function totalOf(counts: Counts): number {
  return STATES.reduce((sum, state) => sum + counts[state], 0);
}

export function sumOf(rows: readonly Row[]): Counts {
  const counts = noCounts();
  for (const row of rows) for (const state of STATES) counts[state] += row.counts[state];
  return counts;
}

/** The states of jobs, as their logs tell them. */
export class Tracker {
  private readonly groups = new Map<string, Map<string, State>>();

  note(group: string, { kind, cluster, proc }: ReadEvent): void {
    const state = STATE_AFTER[kind];
    if (state && proc >= 0) getOrAdd(this.groups, group, () => new Map()).set(`${cluster}.${proc}`, state);
  }

  get rows(): Row[] {
    return Array.from(this.groups, ([name, jobs]) => {
      const counts = noCounts();
      const active: string[] = [];
      for (const [id, state] of jobs) {
        counts[state]++;
        if (isActive(state)) active[Math.min(1, active.length)] = id;
      }
      return { name, counts, active };
    });
  }
}

function noCounts(): Counts {
  return { held: 0, suspended: 0, idle: 0, running: 0, done: 0, removed: 0 };
}
