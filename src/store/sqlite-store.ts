import { getOrAdd } from "../base/maps.ts";
import { MIGRATIONS } from "./migrations.ts";
import {
  type HistoryRow,
  historySql,
  historyValuesOf,
  keyFrom,
  keyNamesOf,
  pastJobsOf,
  scanSql,
  TABLES_WITH_HISTORY,
  toColumn,
} from "./rows.ts";
import { type Database, type Statement, valuesFrom } from "./sqlite-driver.ts";
import { openSqliteFile, rollBack, type SqliteFile, transact } from "./sqlite-file.ts";
import type {
  Batch,
  BodyOf,
  Change,
  HistoryQuery,
  KeyOf,
  PastJob,
  ReplaceableStore,
  Retention,
  Table,
} from "./store.ts";

export function openSqliteStore(path: string, migrations: readonly string[] = MIGRATIONS): ReplaceableStore {
  return new SqliteStore(openSqliteFile(path, migrations));
}

class SqliteStore implements ReplaceableStore {
  private readonly database: Database;
  private readonly statements = new Map<string, Statement>();
  private readonly writers = new Map<Table, { put: Statement; remove: Statement }>();

  constructor(private readonly file: SqliteFile) {
    this.database = file.database;
  }

  async scan<T extends Table>(table: T, visit: (key: KeyOf<T>, body: BodyOf<T>) => void): Promise<void> {
    for (const columns of valuesFrom(this.prepared(scanSql(table)))) {
      const body = JSON.parse(String(columns.pop()));
      visit(keyFrom<T>(columns), body);
    }
  }

  async commit(batch: Batch): Promise<void> {
    this.transact(() => this.apply(batch));
  }

  async replaceWith(batches: AsyncIterable<Batch>): Promise<void> {
    this.database.exec("BEGIN IMMEDIATE");
    try {
      for (const table of TABLES_WITH_HISTORY) this.database.exec(`DELETE FROM ${table}`);
      for await (const batch of batches) this.apply(batch);
      this.database.exec("COMMIT");
    } catch (error) {
      rollBack(this.database);
      throw error;
    }
  }

  async history(query: HistoryQuery): Promise<(PastJob & { serial: number })[]> {
    const { text, values } = historySql(query, () => "?");
    return pastJobsOf(this.prepared(text).all(...values) as HistoryRow[], ({ cluster }) => this.templateOf(cluster));
  }

  async pruneHistory({ mostJobs, leftSinceMs }: Retention, limit: number): Promise<number> {
    return this.transact(() => {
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
    this.file.close();
  }

  private transact<Result>(work: () => Result): Result {
    return transact({ exec: (sql) => this.prepared(sql).run() }, work);
  }

  private apply({ changes, history }: Batch): void {
    for (const change of changes) this.write(change);
    if (history.length > 0) this.appendHistory(history);
  }

  private write({ table, key, body }: Change): void {
    const { put, remove } = getOrAdd(this.writers, table, () => {
      const columns = keyNamesOf(table);
      return {
        put: this.prepared(
          `INSERT INTO ${table} (body, ${columns.join(", ")}) VALUES (?${", ?".repeat(columns.length)})
           ON CONFLICT DO UPDATE SET body = excluded.body`,
        ),
        remove: this.prepared(`DELETE FROM ${table} WHERE ${columns.map((column) => `${column} = ?`).join(" AND ")}`),
      };
    });
    const values = key.map(toColumn);
    if (body === undefined) remove.run(...values);
    else put.run(JSON.stringify(body), ...values);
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
