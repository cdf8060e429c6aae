import type { Bench } from "./bench.ts";

export interface StoreChoice {
  readonly name: "SQLite" | "PostgreSQL";
  /** Of the database, if it is PostgreSQL's. */
  readonly url?: string;
  /** What makes a manager use it. */
  readonly knobs: string;
}

/** Does the work on SQLite, and then on a PostgreSQL server of its own. */
export function onEachStore(bench: Bench, work: (store: StoreChoice) => Promise<void>): Promise<void>;

export function freePort(): Promise<number>;
