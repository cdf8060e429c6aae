import { randomBytes } from "node:crypto";
import {
  closeSync,
  existsSync,
  fchownSync,
  openSync,
  renameSync,
  rmSync,
  type Stats,
  statfsSync,
  statSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { getOrAdd } from "../../base/collections.ts";
import { messageOf, systemCodeOf, UserError } from "../../base/errors.ts";
import { isStoreLoss, storeLost } from "../identity.ts";
import { type Conversion, convertedText, MIGRATIONS, type Migration, requireKnownSchema } from "../migrations.ts";
import type { Ballast } from "../reserve.ts";
import {
  type Batch,
  type BodyOf,
  type Change,
  type HistoryCount,
  type HistoryQuery,
  type HistoryRow,
  historyCountsOf,
  historySql,
  historyValuesOf,
  type KeyOf,
  keyFrom,
  keyNamesOf,
  type OutcomeQuery,
  outcomesOf,
  outcomesSql,
  type PagedRow,
  type PagedTable,
  type PageQuery,
  type PastJob,
  type PastOutcome,
  pagedRowsOf,
  pageSql,
  parseBody,
  pastJobsOf,
  type ReplaceableStore,
  type Row,
  type StoredPastJob,
  scanSql,
  TABLES_WITH_HISTORY,
  type Table,
  templateTextOf,
  toColumn,
} from "../store.ts";
import { allValuesFrom, type Database, openDatabase, type Statement, valuesFrom } from "./driver.ts";

export function openSqliteStore(
  path: string,
  migrations: readonly Migration[] = MIGRATIONS,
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
        const body = parseBody(String(columns.pop())) as BodyOf<T>;
        visit(keyFrom<T>(columns), body);
      }
    });
  }

  async page<T extends PagedTable>(table: T, query: PageQuery): Promise<PagedRow<T>[]> {
    const sql = pageSql(table, query, ["?", "?"]);
    return pagedRowsOf(this.watched(() => this.prepared(sql).all(query.from ?? 0, query.limit) as Row[]));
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
    return this.watched(() => {
      const rows = allValuesFrom(this.prepared(text), values).map(
        ([serial, cluster, proc, access_point, owner, left_at_ms, attributes]) =>
          ({ serial, cluster, proc, access_point, owner, left_at_ms, attributes }) as HistoryRow,
      );
      return pastJobsOf(rows, ({ cluster }) => this.templateOf(cluster));
    });
  }

  async outcomes(query: OutcomeQuery): Promise<PastOutcome[]> {
    const { text, values } = outcomesSql(query, () => "?");
    const [row] = this.watched(() => this.prepared(text).all(...values) as { lines: string | null }[]);
    return outcomesOf(row?.lines);
  }

  async countHistory(afterSerial: number): Promise<HistoryCount[]> {
    // The whole history is counted in the small index of owners, and its newest part in the table.
    const source = afterSerial === 0 ? "INDEXED BY history_by_owner" : "NOT INDEXED";
    const sql = `SELECT owner, count(*) AS jobs, max(serial) AS last FROM history ${source} WHERE serial > ? GROUP BY owner`;
    return historyCountsOf(
      this.watched(() => this.prepared(sql).all(afterSerial) as Parameters<typeof historyCountsOf>[0]),
    );
  }

  async pastClusters(): Promise<number[]> {
    const statement = this.prepared("SELECT DISTINCT cluster FROM history");
    return this.watched(() => Array.from(valuesFrom(statement), ([cluster]) => Number(cluster)));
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

  async markAsRuns(serials: readonly number[]): Promise<void> {
    const sql = "UPDATE history SET proc = -1 - proc WHERE serial IN (SELECT value FROM json_each(?)) AND proc >= 0";
    this.transact(() => this.prepared(sql).run(JSON.stringify(serials)));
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
      "INSERT INTO history (cluster, proc, access_point, owner, left_at_ms, attributes, outcome) VALUES (?, ?, ?, ?, ?, ?, ?)",
    );
    const outdate = this.prepared("UPDATE history SET proc = -1 - proc WHERE cluster = ? AND proc = ?");
    const seen = new Set<number>();
    for (const job of jobs) {
      const { cluster } = job;
      if (!seen.has(cluster) && hasTemplate.all(cluster).length === 0) addTemplate.run(cluster, templateTextOf(job));
      seen.add(cluster);
      if (job.isRetried) outdate.run(cluster, job.proc);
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

const MIB = 2 ** 20;
const NO_ROOM = /ENOSPC|EDQUOT|disk is full/;

/** A file beside the store. */
export function sqliteBallast(storePath: string, mebibytes: number): Ballast {
  const folder = dirname(storePath);
  const path = `${storePath}.reserve`;
  const bytes = mebibytes * MIB;
  const freeBytes = (): number => {
    const { bavail, bsize, blocks } = statfsSync(folder);
    // A file system without a limit may report no size at all.
    return blocks === 0 ? Number.POSITIVE_INFINITY : bavail * bsize;
  };
  // SQLite calls a spent quota, or a full disk under its shared memory, an error of I/O, as it does a broken disk.
  const meansFull = (error: unknown): boolean =>
    NO_ROOM.test(messageOf(error)) || (/I\/O error|unable to open/.test(messageOf(error)) && lacksRoom(`${path}~`));
  const release = (): Promise<void> => rm(path, { force: true });
  return {
    disk: `the disk of the manager's SPOOL (${folder})`,
    restMs: 1000,
    meansFull,
    release,
    // A folder that has gone is for the next commit to find.
    isRoomShort: () => existsSync(folder) && freeBytes() < bytes,
    async lay() {
      if (statSync(path, { throwIfNoEntry: false })?.size === bytes) return true;
      await release();
      if (freeBytes() < 2 * bytes) return false;
      try {
        // Zeros would take no room on a file system that compresses.
        await writeFile(path, Array(mebibytes).fill(randomBytes(MIB)), { flag: "wx", mode: 0o600 });
        return true;
      } catch (error) {
        await release();
        if (meansFull(error)) return false;
        throw error;
      }
    },
  };
}

function lacksRoom(probePath: string): boolean {
  try {
    writeFileSync(probePath, randomBytes(MIB), { flag: "wx", mode: 0o600 });
    return false;
  } catch (error) {
    return NO_ROOM.test(messageOf(error));
  } finally {
    rmSync(probePath, { force: true });
  }
}

const DAMAGE = /malformed|not a database|no such (table|column)|table \w+ already exists|unsupported file format/;
/** A larger store would delay the start. Its queue is read whole in any case, and its history when it is asked for. */
const MAX_BYTES_CHECKED_AT_START = 64 * 2 ** 20;

/** Is told the new name of a store that was too damaged to open. Without it, such a store is refused. */
type MovedAside = (path: string) => void;

/**
 * The store's files, with this process as their only writer. SQLite goes on writing to a file that has been deleted,
 * so `verify` looks whether their names still lead to them.
 */
class SqliteFile {
  readonly database: Database;
  private lock: Database;
  private lockInode: number | undefined;
  private main: Stats | undefined;
  private log: Stats | undefined;

  /** Creates the store, or brings its schema up to date. */
  constructor(
    readonly path: string,
    migrations: readonly Migration[],
    movedAside?: MovedAside,
  ) {
    this.lock = this.takeLock();
    try {
      this.database = movedAside ? openAfresh(path, migrations, movedAside) : open(path, migrations);
    } catch (error) {
      this.lock.close();
      throw unusable(path, error);
    }
    [this.main, this.log] = this.look();
  }

  /** Runs a transaction, and throws unless it went into the store that the next manager will find. */
  write<Result>(work: () => Result): Result {
    this.verify();
    try {
      return work();
    } finally {
      [this.main, this.log] = this.look();
    }
  }

  verify(): void {
    const [main, log] = this.look();
    // Something else has written to it, which may be as harmless as `touch`.
    if (main?.mtimeMs !== this.main?.mtimeMs || (log?.size ?? 0) < (this.log?.size ?? 0)) checkAfresh(this.path);
    [this.main, this.log] = [main, log];
  }

  /** The lock's file never changes, so it is the first that a cleaner of old files takes. */
  keepLock(): void {
    if (statOf(`${this.path}.lock`)?.ino === this.lockInode) return;
    const old = this.lock;
    this.lock = this.takeLock();
    old.close();
  }

  close(): void {
    this.database.close();
    this.lock.close();
  }

  private look(): [main: Stats | undefined, log: Stats | undefined] {
    return [sameFile(this.path, this.main), sameFile(`${this.path}-wal`, this.log)];
  }

  /** The lock is on a file of its own, so that a backup can read the store meanwhile. */
  private takeLock(): Database {
    const path = `${this.path}.lock`;
    try {
      if (statOf(path)?.size) truncateSync(path);
      const lock = connect(path, "PRAGMA busy_timeout = 500; PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
      this.lockInode = statOf(path)?.ino;
      return lock;
    } catch (error) {
      throw unusable(this.path, error);
    }
  }
}

export function statOf(path: string): Stats | undefined {
  return statSync(path, { throwIfNoEntry: false });
}

function sameFile(path: string, before: Stats | undefined): Stats | undefined {
  const now = statOf(path);
  if (!before || (now?.ino === before.ino && (now.size > 0 || before.size === 0 || path.endsWith("-wal")))) return now;
  const fate = now ? (now.ino === before.ino ? "emptied" : "replaced") : "deleted";
  throw storeLost(`the store's file ${path} was ${fate} while the manager used it`);
}

function connect(path: string, settings: string): Database {
  createPrivately(path);
  const database = openDatabase(path);
  try {
    database.exec(settings);
    return database;
  } catch (error) {
    database.close();
    throw error;
  }
}

function open(path: string, migrations: readonly Migration[], maxBytesChecked = MAX_BYTES_CHECKED_AT_START): Database {
  const database = connect(path, "PRAGMA busy_timeout = 5000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  try {
    if (statSync(path).size <= maxBytesChecked) checkPages(database, path);
    migrate(database, path, migrations);
    for (const table of TABLES_WITH_HISTORY) database.exec(`SELECT 1 FROM ${table} LIMIT 0`);
    return database;
  } catch (error) {
    database.close();
    throw error;
  }
}

function openAfresh(path: string, migrations: readonly Migration[], movedAside: MovedAside): Database {
  try {
    // SQLite would delete a log that has lost its database.
    if (statOf(path)?.size || !statOf(`${path}-wal`)?.size) return open(path, migrations, Number.POSITIVE_INFINITY);
  } catch (error) {
    if (!lossIn(path, error)) throw error;
  }
  const aside = `${dirname(path)}/kuntur-damaged-${Date.now()}.sqlite`;
  for (const ending of ["-shm", "-wal", ""]) if (existsSync(path + ending)) renameSync(path + ending, aside + ending);
  movedAside(aside);
  return open(path, migrations);
}

/** By a connection of its own, which has no pages in its cache. */
function checkAfresh(path: string): void {
  const database = openDatabase(path);
  try {
    checkPages(database, path);
  } catch (error) {
    throw isStoreLoss(error) ? error : damaged(path, messageOf(error));
  } finally {
    database.close();
  }
}

function checkPages(database: Database, path: string): void {
  const [{ quick_check: verdict }] = database.prepare("PRAGMA quick_check(1)").all() as [{ quick_check: string }];
  if (verdict !== "ok") throw damaged(path, verdict.replace(/^\*.*\n/, "").replaceAll("\n", "; "));
}

function damaged(path: string, how: string): UserError {
  return storeLost(`the store ${path} is damaged: ${how}`);
}

function lossIn(path: string, error: unknown): UserError | undefined {
  if (error instanceof UserError) return isStoreLoss(error) ? error : undefined;
  return DAMAGE.test(messageOf(error)) ? damaged(path, messageOf(error)) : undefined;
}

export function unusable(path: string, error: unknown): UserError {
  if (error instanceof UserError) return error;
  const loss = lossIn(path, error);
  if (loss) return loss;
  const inUse = messageOf(error).includes("locked");
  return new UserError({
    code: inUse ? "store-in-use" : "store-unusable",
    problem: `cannot open the store ${path}: ${inUse ? "another manager has it open" : messageOf(error)}`,
    cure: inUse ? "stop that manager, or use another SPOOL" : "check SPOOL, its permissions and its disk",
  });
}

/** The store holds the pool's key and users' environments. What root makes goes to the owner of the folder. */
function createPrivately(path: string): void {
  try {
    const descriptor = openSync(path, "wx", 0o600);
    const { uid, gid } = statSync(dirname(path));
    if (process.getuid?.() === 0 && uid !== 0) fchownSync(descriptor, uid, gid);
    closeSync(descriptor);
  } catch (error) {
    if (systemCodeOf(error) !== "EEXIST") throw error;
  }
}

export function schemaOf(database: Database): number {
  const [row] = database.prepare("PRAGMA user_version").all() as [{ user_version: number }];
  return row.user_version;
}

function migrate(database: Database, path: string, migrations: readonly Migration[]): void {
  const schema = schemaOf(database);
  requireKnownSchema(path, schema, migrations);
  if (schema === migrations.length) return;
  transact(database, () => {
    for (const migration of migrations.slice(schema)) {
      if (typeof migration === "string") database.exec(migration);
      else convertTable(database, migration);
    }
    database.exec(`PRAGMA user_version = ${migrations.length}`);
  });
}

function convertTable(database: Database, conversion: Conversion): void {
  const { table } = conversion;
  const key = keyNamesOf(table);
  const update = database.prepare(
    `UPDATE ${table} SET body = ? WHERE (${key.join()}) = (${key.map(() => "?").join()})`,
  );
  for (const row of database.prepare(scanSql(table)).all() as Row[])
    update.run(convertedText(row.body, conversion), ...key.map((name) => row[name] ?? ""));
}

function transact<Result>(database: Pick<Database, "exec">, work: () => Result): Result {
  database.exec("BEGIN IMMEDIATE");
  try {
    const result = work();
    database.exec("COMMIT");
    return result;
  } catch (error) {
    rollBack(database);
    throw error;
  }
}

function rollBack(database: Pick<Database, "exec">): void {
  try {
    database.exec("ROLLBACK");
  } catch {
    // After some errors, such as a full disk, SQLite has rolled back already.
  }
}
