import { UserError } from "../base/errors.ts";
import { type Change, isRecord, parseBody, TABLES, type Table } from "./store.ts";

/** Rewrites a table's bodies. It is no SQL, because backups need it too, and PostgreSQL's JSON types cannot hold every body. */
export interface Conversion {
  readonly table: Table;
  readonly convert: (body: Record<string, unknown>) => object;
}

export type Migration = string | Conversion;

/** Release 0.1.0 stored one claim, and optional fields in place of a state. */
export const RUNS_WITH_STATES: Conversion = {
  table: "runs",
  convert(body) {
    const { machine, slotName, claim, stopping: stop, publishing, ...rest } = body;
    if (claim === undefined) return body;
    const run = { ...rest, claims: [{ machine, slotName, claim }], ...(stop !== undefined && { stop }) };
    if (publishing !== undefined) return { ...run, ...(isRecord(publishing) && publishing), state: "publishing" };
    if (stop !== undefined) return { ...run, state: "stopping" };
    return { ...run, state: rest.executingSinceMs === undefined ? "starting" : "executing" };
  },
};

/**
 * SQLite's schema N is what the first N of these make. A released one never changes: append another, here and in
 * postgres/migrations.ts.
 */
export const MIGRATIONS: readonly Migration[] = [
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
  RUNS_WITH_STATES,
  "CREATE TABLE discards (run TEXT PRIMARY KEY, body TEXT NOT NULL)",
  "CREATE TABLE imports (name TEXT PRIMARY KEY, body TEXT NOT NULL)",
  `
  CREATE TABLE usage_runs (serial INTEGER PRIMARY KEY, body TEXT NOT NULL);
  CREATE TABLE usage_sums (start_ms INTEGER PRIMARY KEY, body TEXT NOT NULL);
  CREATE TABLE access_points (name TEXT PRIMARY KEY, body TEXT NOT NULL);
  CREATE TABLE site_records (serial INTEGER PRIMARY KEY, body TEXT NOT NULL);
  `,
  "CREATE TABLE notifications (name TEXT PRIMARY KEY, body TEXT NOT NULL)",
  "ALTER TABLE history ADD COLUMN outcome TEXT NOT NULL DEFAULT ''",
];

/** A row as these migrations would leave it. One that is damaged stays so, for the manager to set aside. */
export function converted(change: Change, migrations: readonly Migration[]): Change {
  let body: unknown = change.body;
  for (const step of migrations) {
    if (typeof step !== "string" && step.table === change.table && isRecord(body)) body = step.convert({ ...body });
  }
  return { ...change, body } as Change;
}

/** The same for a body as it is stored. */
export function convertedText(text: string, { convert }: Conversion): string {
  const body = parseBody(text);
  return isRecord(body) ? JSON.stringify(convert({ ...body })) : text;
}

export function requireKnownSchema(store: string, schema: number, migrations: readonly Migration[]): void {
  if (schema <= migrations.length) return;
  throw new UserError({
    code: "store-too-new",
    problem: `${store} has schema ${schema}, but this Kuntur reads only up to ${migrations.length}`,
    cure: "install the Kuntur that wrote it, or a later one",
  });
}

/** For a reader, which cannot migrate. Returns the tables of that schema. A reader needs no column that came later than its table. */
export function tablesOf(store: string, schema: number, migrations: readonly Migration[]): Table[] {
  requireKnownSchema(store, schema, migrations);
  if (schema === 0) {
    const cure = "check SPOOL and KUNTUR_DATABASE_URL. If the store was lost, use `kuntur restore`";
    throw new UserError({ code: "store-empty", problem: `${store} holds no pool`, cure });
  }
  const applied = migrations
    .slice(0, schema)
    .filter((step) => typeof step === "string")
    .join();
  return TABLES.filter((table) => applied.includes(`CREATE TABLE ${table} (`));
}
