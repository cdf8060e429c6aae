import { UserError } from "../base/errors.ts";
import { TABLES, type Table } from "./store.ts";

/**
 * SQLite's schema N is what the first N of these make. A released one never changes: append another, here and in
 * postgres/migrations.ts.
 */
export const MIGRATIONS: readonly string[] = [
  `
  CREATE TABLE counters (name TEXT PRIMARY KEY, body TEXT NOT NULL);
  CREATE TABLE reservations (cluster INTEGER PRIMARY KEY, body TEXT NOT NULL);
  CREATE TABLE clusters (cluster INTEGER PRIMARY KEY, body TEXT NOT NULL);
  CREATE TABLE jobs (cluster INTEGER, proc INTEGER, body TEXT NOT NULL, PRIMARY KEY (cluster, proc)) WITHOUT ROWID;
  CREATE TABLE runs (run TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID;
  CREATE TABLE machines (name TEXT PRIMARY KEY, body TEXT NOT NULL);
  CREATE TABLE orders (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
  CREATE TABLE accounts (negotiator TEXT, submitter TEXT, body TEXT NOT NULL, PRIMARY KEY (negotiator, submitter)) WITHOUT ROWID;
  CREATE TABLE events (serial INTEGER PRIMARY KEY, body TEXT NOT NULL);
  CREATE TABLE log_cursors (access_point TEXT, path TEXT, body TEXT NOT NULL, PRIMARY KEY (access_point, path)) WITHOUT ROWID;

  CREATE TABLE history (
    serial INTEGER PRIMARY KEY,
    cluster INTEGER NOT NULL,
    proc INTEGER NOT NULL,
    access_point TEXT NOT NULL,
    owner TEXT NOT NULL,
    left_at_ms INTEGER NOT NULL,
    attributes TEXT NOT NULL
  );
  CREATE INDEX history_by_job ON history (cluster, proc);
  CREATE INDEX history_by_owner ON history (owner);
  CREATE TABLE history_templates (cluster INTEGER PRIMARY KEY, template TEXT NOT NULL);
  `,
  `
  CREATE TABLE secrets (name TEXT PRIMARY KEY, body TEXT NOT NULL);
  CREATE TABLE tokens (id TEXT PRIMARY KEY, body TEXT NOT NULL);
  `,
  `
  CREATE TABLE sessions (id TEXT PRIMARY KEY, body TEXT NOT NULL);
  `,
  "CREATE INDEX history_by_cluster ON history (cluster)",
  `
  CREATE TABLE identity (name TEXT PRIMARY KEY, body TEXT NOT NULL);
  CREATE TABLE set_aside (name TEXT PRIMARY KEY, body TEXT NOT NULL);
  `,
];

export function requireKnownSchema(store: string, schema: number, migrations: readonly string[]): void {
  if (schema <= migrations.length) return;
  throw new UserError({
    code: "store-too-new",
    problem: `${store} has schema ${schema}, but this Kuntur reads only up to ${migrations.length}`,
    cure: "install the Kuntur that wrote it, or a later one",
  });
}

/** For a reader, which cannot migrate. Returns the tables of that schema. No release so far has changed a table's columns. */
export function tablesOf(store: string, schema: number, migrations: readonly string[]): Table[] {
  requireKnownSchema(store, schema, migrations);
  if (schema === 0) {
    const cure = "check SPOOL and KUNTUR_DATABASE_URL. If the store was lost, use `kuntur restore`";
    throw new UserError({ code: "store-empty", problem: `${store} holds no pool`, cure });
  }
  const applied = migrations.slice(0, schema).join();
  return TABLES.filter((table) => applied.includes(`CREATE TABLE ${table} (`));
}
