import { getOrAdd } from "../../base/collections.ts";
import type { ReadEvent } from "../../languages/joblog/index.ts";

export const STATES = ["held", "suspended", "idle", "running", "done", "removed"] as const;
export type State = (typeof STATES)[number];
export type Counts = Record<State, number>;

export interface Row {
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
