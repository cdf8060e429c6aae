import { messageOf, UserError } from "../base/errors.ts";
import { getOrAdd } from "../base/maps.ts";
import type { AdRecord } from "../languages/classad/index.ts";
import { MIGRATIONS } from "./migrations.ts";
import { type Database, openDatabase, type SqlValue, type Statement } from "./sqlite-driver.ts";
import type { Batch, BodyOf, Change, HistoryQuery, KeyOf, PastJob, Retention, Store, Table } from "./store.ts";

const KEY_COLUMNS: Readonly<Record<Table, readonly string[]>> = {
  counters: ["name"],
  reservations: ["cluster"],
  clusters: ["cluster"],
  jobs: ["cluster", "proc"],
  runs: ["run"],
  machines: ["name"],
  orders: ["id"],
  accounts: ["negotiator", "submitter"],
  secrets: ["name"],
  tokens: ["id"],
  events: ["serial"],
  log_cursors: ["access_point", "path"],
};

interface HistoryRow {
  serial: number;
  cluster: number;
  proc: number;
  owner: string;
  left_at_ms: number;
  attributes: string;
}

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
    if (schema > migrations.length) {
      throw new UserError({
        code: "store-too-new",
        problem: `${path} has schema ${schema}, but this Kuntur reads only up to ${migrations.length}`,
        cure: "install the Kuntur that wrote it, or a later one",
      });
    }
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
    const columns = KEY_COLUMNS[table];
    const rows = this.prepared(`SELECT * FROM ${table} ORDER BY ${columns.join(", ")}`).iterate();
    for (const row of rows as Iterable<Record<string, SqlValue> & { body: string }>) {
      visit(columns.map((column) => row[column]) as KeyOf<T>, JSON.parse(row.body));
    }
  }

  async commit({ changes, history }: Batch): Promise<void> {
    transact(this.database, () => {
      for (const change of changes) this.write(change);
      this.appendHistory(history);
    });
  }

  async history(query: HistoryQuery): Promise<(PastJob & { serial: number })[]> {
    const { accessPoint, only, oldestFirst, afterSerial, limit } = query;
    const tests = Object.entries<SqlValue | undefined>({
      "access_point =": accessPoint,
      "cluster =": only?.cluster,
      "proc =": only?.proc,
      "owner =": only?.owner,
      [oldestFirst ? "serial >" : "serial <"]: afterSerial,
    }).filter((test): test is [string, SqlValue] => test[1] !== undefined);
    const where = tests.map(([test]) => `${test} ?`).join(" AND ");
    const rows = this.prepared(
      `SELECT * FROM history WHERE ${where} ORDER BY serial ${oldestFirst ? "ASC" : "DESC"} LIMIT ?`,
    ).all(...tests.map(([, value]) => value), limit) as HistoryRow[];
    const templates = new Map<number, AdRecord>();
    return rows.map(({ serial, cluster, proc, owner, left_at_ms, attributes }) => ({
      serial,
      cluster,
      proc,
      accessPoint,
      owner,
      leftAtMs: left_at_ms,
      template: getOrAdd(templates, cluster, () => this.templateOf(cluster)),
      attributes: JSON.parse(attributes),
    }));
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
      const columns = KEY_COLUMNS[table];
      return {
        put: this.prepared(
          `INSERT OR REPLACE INTO ${table} (${columns.join(", ")}, body) VALUES (${"?, ".repeat(columns.length)}?)`,
        ),
        remove: this.prepared(`DELETE FROM ${table} WHERE ${columns.map((column) => `${column} = ?`).join(" AND ")}`),
      };
    });
    if (body === undefined) remove.run(...key);
    else put.run(...key, JSON.stringify(body));
  }

  private appendHistory(jobs: readonly PastJob[]): void {
    const hasTemplate = this.prepared("SELECT 1 FROM history_templates WHERE cluster = ?");
    const addTemplate = this.prepared("INSERT INTO history_templates (cluster, template) VALUES (?, ?)");
    const addJob = this.prepared(
      "INSERT INTO history (cluster, proc, access_point, owner, left_at_ms, attributes) VALUES (?, ?, ?, ?, ?, ?)",
    );
    let lastCluster: number | undefined;
    for (const { cluster, proc, accessPoint, owner, leftAtMs, template, attributes } of jobs) {
      if (cluster !== lastCluster && hasTemplate.all(cluster).length === 0)
        addTemplate.run(cluster, JSON.stringify(template));
      lastCluster = cluster;
      addJob.run(cluster, proc, accessPoint, owner, leftAtMs, JSON.stringify(attributes));
    }
  }

  private templateOf(cluster: number): AdRecord {
    const [row] = this.prepared("SELECT template FROM history_templates WHERE cluster = ?").all(cluster);
    return JSON.parse((row as { template: string }).template);
  }

  private prepared(sql: string): Statement {
    return getOrAdd(this.statements, sql, () => this.database.prepare(sql));
  }
}
