import { getOrAdd } from "../base/maps.ts";
import { MIGRATIONS } from "./migrations.ts";
import {
  type HistoryRow,
  historyCountsOf,
  historySql,
  historyValuesOf,
  keyFrom,
  keyNamesOf,
  parseBody,
  pastJobsOf,
  scanSql,
  TABLES_WITH_HISTORY,
  toColumn,
} from "./rows.ts";
import { type Database, type Statement, valuesFrom } from "./sqlite-driver.ts";
import { lossIn, type MovedAside, rollBack, SqliteFile, transact } from "./sqlite-file.ts";
import type {
  Batch,
  BodyOf,
  Change,
  HistoryCount,
  HistoryQuery,
  KeyOf,
  PastJob,
  ReplaceableStore,
  StoredPastJob,
  Table,
} from "./store.ts";

export function openSqliteStore(
  path: string,
  migrations: readonly string[] = MIGRATIONS,
  movedAside?: MovedAside,
): ReplaceableStore {
  return new SqliteStore(new SqliteFile(path, migrations, movedAside));
}

class SqliteStore implements ReplaceableStore {
  private readonly database: Database;
  private readonly statements = new Map<string, Statement>();
  private readonly writers = new Map<Table, { put: Statement; remove: Statement }>();
  private loss: Error | undefined;

  constructor(private readonly file: SqliteFile) {
    this.database = file.database;
  }

  async scan<T extends Table>(table: T, visit: (key: KeyOf<T>, body: BodyOf<T>) => void): Promise<void> {
    this.watched(() => {
      for (const columns of valuesFrom(this.prepared(scanSql(table)))) {
        const body = parseBody(String(columns.pop()));
        visit(keyFrom<T>(columns), body as BodyOf<T>);
      }
    });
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

  async history(query: HistoryQuery): Promise<StoredPastJob[]> {
    const { text, values } = historySql(query, () => "?");
    return this.watched(() =>
      pastJobsOf(this.prepared(text).all(...values) as HistoryRow[], ({ cluster }) => this.templateOf(cluster)),
    );
  }

  async countHistory(afterSerial: number): Promise<HistoryCount[]> {
    // The whole history is counted in the small index of owners, and its newest part in the table.
    const source = afterSerial === 0 ? "INDEXED BY history_by_owner" : "NOT INDEXED";
    const sql = `SELECT owner, count(*) AS jobs, max(serial) AS last FROM history ${source} WHERE serial > ? GROUP BY owner`;
    return historyCountsOf(
      this.watched(() => this.prepared(sql).all(afterSerial) as Parameters<typeof historyCountsOf>[0]),
    );
  }

  async dropHistory(serials: readonly number[]): Promise<boolean> {
    this.transact(() => {
      const pruned = this.prepared(
        "DELETE FROM history WHERE serial IN (SELECT value FROM json_each(?)) RETURNING cluster",
      ).all(JSON.stringify(serials)) as { cluster: number }[];
      const dropTemplate = this.prepared(
        "DELETE FROM history_templates WHERE cluster = ? AND NOT EXISTS (SELECT 1 FROM history WHERE cluster = ?)",
      );
      for (const cluster of new Set(pruned.map((row) => row.cluster))) dropTemplate.run(cluster, cluster);
    });
    return true;
  }

  async verify(): Promise<void> {
    if (this.loss) throw this.loss;
    this.watched(() => this.file.verify());
    this.file.keepLock();
  }

  async close(): Promise<void> {
    this.file.close();
  }

  private transact<Result>(work: () => Result): Result {
    if (this.loss) throw this.loss;
    return this.watched(() => this.file.write(() => transact({ exec: (sql) => this.prepared(sql).run() }, work)));
  }

  /** Whichever call finds the store lost, there are no more writes. */
  private watched<Result>(work: () => Result): Result {
    try {
      return work();
    } catch (error) {
      const loss = lossIn(this.file.path, error);
      this.loss ??= loss;
      throw loss ?? error;
    }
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

  private templateOf(cluster: number): string | undefined {
    const [row] = this.prepared("SELECT template FROM history_templates WHERE cluster = ?").all(cluster);
    return (row as { template: string } | undefined)?.template;
  }

  private prepared(sql: string): Statement {
    return getOrAdd(this.statements, sql, () => this.database.prepare(sql));
  }
}
