import { messageOf, UserError } from "../base/errors.ts";
import { getOrAdd } from "../base/maps.ts";
import { MIGRATIONS, requireKnownSchema } from "./migrations.ts";
import {
  type HistoryRow,
  historySql,
  historyValuesOf,
  keyNamesOf,
  keyOf,
  pastJobsOf,
  type Row,
  scanSql,
  toColumn,
} from "./rows.ts";
import { type Database, openDatabase, type Statement } from "./sqlite-driver.ts";
import type { Batch, BodyOf, Change, HistoryQuery, KeyOf, PastJob, Retention, Store, Table } from "./store.ts";

/** Opens the store for this process alone, creating it or bringing its schema up to date. */
export function openSqliteStore(path: string, migrations: readonly string[] = MIGRATIONS): Store {
  let database: Database | undefined;
  try {
    database = openDatabase(path);
    database.exec("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
    migrate(database, path, migrations);
    return new SqliteStore(database);
  } catch (error) {
    database?.close();
    if (error instanceof UserError) throw error;
    const inUse = messageOf(error).includes("locked");
    throw new UserError({
      code: "store-unusable",
      problem: `cannot open the store ${path}: ${inUse ? "another manager has it open" : messageOf(error)}`,
      cure: inUse ? "stop that manager, or give this one another SPOOL" : "check SPOOL, its permissions and its disk",
    });
  }
}

function migrate(database: Database, path: string, migrations: readonly string[]): void {
  transact(database, () => {
    const [{ user_version: schema }] = database.prepare("PRAGMA user_version").all() as [{ user_version: number }];
    requireKnownSchema(path, schema, migrations);
    for (const migration of migrations.slice(schema)) database.exec(migration);
    database.exec(`PRAGMA user_version = ${migrations.length}`);
  });
}

function transact<Result>(database: Database, work: () => Result): Result {
  database.exec("BEGIN IMMEDIATE");
  try {
    const result = work();
    database.exec("COMMIT");
    return result;
  } catch (error) {
    try {
      database.exec("ROLLBACK");
    } catch {
      // After some errors, such as a full disk, SQLite has rolled back already.
    }
    throw error;
  }
}

class SqliteStore implements Store {
  private readonly statements = new Map<string, Statement>();
  private readonly writers = new Map<Table, { put: Statement; remove: Statement }>();

  constructor(private readonly database: Database) {}

  async scan<T extends Table>(table: T, visit: (key: KeyOf<T>, body: BodyOf<T>) => void): Promise<void> {
    for (const row of this.prepared(scanSql(table)).iterate() as Iterable<Row>)
      visit(keyOf(table, row), JSON.parse(row.body));
  }

  async commit({ changes, history }: Batch): Promise<void> {
    transact(this.database, () => {
      for (const change of changes) this.write(change);
      this.appendHistory(history);
    });
  }

  async history(query: HistoryQuery): Promise<(PastJob & { serial: number })[]> {
    const { text, values } = historySql(query, () => "?");
    return pastJobsOf(this.prepared(text).all(...values) as HistoryRow[], ({ cluster }) => this.templateOf(cluster));
  }

  async pruneHistory({ mostJobs, leftSinceMs }: Retention, limit: number): Promise<number> {
    return transact(this.database, () => {
      const pruned = this.prepared(
        `DELETE FROM history WHERE serial IN (SELECT serial FROM history ORDER BY serial LIMIT ?)
           AND (serial <= (SELECT max(serial) FROM history) - ? OR left_at_ms < ?) RETURNING cluster`,
      ).all(limit, mostJobs, leftSinceMs) as { cluster: number }[];
      const dropTemplate = this.prepared(
        "DELETE FROM history_templates WHERE cluster = ? AND NOT EXISTS (SELECT 1 FROM history WHERE cluster = ?)",
      );
      for (const cluster of new Set(pruned.map((row) => row.cluster))) dropTemplate.run(cluster, cluster);
      return pruned.length;
    });
  }

  async close(): Promise<void> {
    this.database.close();
  }

  private write({ table, key, body }: Change): void {
    const { put, remove } = getOrAdd(this.writers, table, () => {
      const columns = keyNamesOf(table);
      return {
        put: this.prepared(
          `INSERT OR REPLACE INTO ${table} (${columns.join(", ")}, body) VALUES (${"?, ".repeat(columns.length)}?)`,
        ),
        remove: this.prepared(`DELETE FROM ${table} WHERE ${columns.map((column) => `${column} = ?`).join(" AND ")}`),
      };
    });
    if (body === undefined) remove.run(...key.map(toColumn));
    else put.run(...key.map(toColumn), JSON.stringify(body));
  }

  private appendHistory(jobs: readonly PastJob[]): void {
    const hasTemplate = this.prepared("SELECT 1 FROM history_templates WHERE cluster = ?");
    const addTemplate = this.prepared("INSERT INTO history_templates (cluster, template) VALUES (?, ?)");
    const addJob = this.prepared(
      "INSERT INTO history (cluster, proc, access_point, owner, left_at_ms, attributes) VALUES (?, ?, ?, ?, ?, ?)",
    );
    let lastCluster: number | undefined;
    for (const job of jobs) {
      const { cluster, template } = job;
      if (cluster !== lastCluster && hasTemplate.all(cluster).length === 0)
        addTemplate.run(cluster, JSON.stringify(template));
      lastCluster = cluster;
      addJob.run(...historyValuesOf(job));
    }
  }

  private templateOf(cluster: number): string {
    const [row] = this.prepared("SELECT template FROM history_templates WHERE cluster = ?").all(cluster);
    return (row as { template: string }).template;
  }

  private prepared(sql: string): Statement {
    return getOrAdd(this.statements, sql, () => this.database.prepare(sql));
  }
}
