import { accessSync } from "node:fs";
import { MIGRATIONS, requireCurrentSchema } from "./migrations.ts";
import { changeOf, type HistoryRow, pastJobsOf, type Row, TABLES } from "./rows.ts";
import { type Database, openDatabase } from "./sqlite-driver.ts";
import { schemaOf, unusable } from "./sqlite-file.ts";
import type { Batch } from "./store.ts";

const HISTORY = "SELECT * FROM history CROSS JOIN history_templates USING (cluster) ORDER BY serial";

/** All that the store holds at one moment. The manager may go on committing. */
export function* sqliteSnapshot(path: string): Generator<Batch> {
  let database: Database | undefined;
  try {
    accessSync(path);
    database = openDatabase(path);
    database.exec("PRAGMA busy_timeout = 5000; BEGIN");
    requireCurrentSchema(path, schemaOf(database), MIGRATIONS);
    for (const table of TABLES) {
      for (const row of rowsOf<Row>(database, `SELECT * FROM ${table}`))
        yield { changes: [changeOf(table, row)], history: [] };
    }
    for (const row of rowsOf<HistoryRow & { template: string }>(database, HISTORY))
      yield { changes: [], history: pastJobsOf([row], ({ template }) => template) };
  } catch (error) {
    throw unusable(path, error);
  } finally {
    database?.close();
  }
}

function* rowsOf<R>(database: Database, sql: string): Generator<R> {
  const statement = database.prepare(sql);
  yield* statement.iterate() as Iterable<R>;
}
