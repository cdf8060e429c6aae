import { statSync } from "node:fs";
import { converted, MIGRATIONS, tablesOf } from "../migrations.ts";
import { type Batch, changeOf, type HistoryRow, pastJobsOf, type Row } from "../store.ts";
import { type Database, openDatabase } from "./driver.ts";
import { schemaOf, unusable } from "./store.ts";

const HISTORY = "SELECT * FROM history LEFT JOIN history_templates USING (cluster) ORDER BY serial";

/** All that the store holds at one moment. The manager may go on committing. */
export function* sqliteSnapshot(path: string, { toleratesHistoryDamage = false } = {}): Generator<Batch> {
  let database: Database | undefined;
  let isInHistory = false;
  try {
    // Opening an empty file would delete its log.
    if (statSync(path).size === 0) tablesOf(path, 0, MIGRATIONS);
    database = openDatabase(path);
    database.exec("PRAGMA busy_timeout = 5000; BEGIN");
    const schema = schemaOf(database);
    for (const table of tablesOf(path, schema, MIGRATIONS)) {
      for (const row of rowsOf<Row>(database, `SELECT * FROM ${table}`))
        yield { changes: [converted(changeOf(table, row), MIGRATIONS.slice(schema))], history: [] };
    }
    isInHistory = true;
    for (const row of rowsOf<HistoryRow & { template: string }>(database, HISTORY))
      yield { changes: [], history: pastJobsOf([row], ({ template }) => template) };
  } catch (error) {
    if (!(isInHistory && toleratesHistoryDamage)) throw unusable(path, error);
  } finally {
    database?.close();
  }
}

function* rowsOf<R>(database: Database, sql: string): Generator<R> {
  const statement = database.prepare(sql);
  yield* statement.iterate() as Iterable<R>;
}
