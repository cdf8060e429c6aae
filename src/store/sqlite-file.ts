import { closeSync, existsSync, fchownSync, openSync, renameSync, type Stats, statSync, truncateSync } from "node:fs";
import { dirname } from "node:path";
import { messageOf, systemCodeOf, UserError } from "../base/errors.ts";
import { isStoreLoss, storeLost } from "./loss.ts";
import { requireKnownSchema } from "./migrations.ts";
import { TABLES_WITH_HISTORY } from "./rows.ts";
import { type Database, openDatabase } from "./sqlite-driver.ts";

const DAMAGE = /malformed|not a database|no such (table|column)|table \w+ already exists|unsupported file format/;
/** A larger store would delay the start. Its queue is read whole in any case, and its history when it is asked for. */
const MAX_BYTES_CHECKED_AT_START = 64 * 2 ** 20;

/** Is told the new name of a store that was too damaged to open. Without it, such a store is refused. */
export type MovedAside = (path: string) => void;

/**
 * The store's files, with this process as their only writer. SQLite goes on writing to a file that has been deleted,
 * so `verify` looks whether their names still lead to them.
 */
export class SqliteFile {
  readonly database: Database;
  private lock: Database;
  private lockInode: number | undefined;
  private main: Stats | undefined;
  private log: Stats | undefined;

  /** Creates the store, or brings its schema up to date. */
  constructor(
    readonly path: string,
    migrations: readonly string[],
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

function open(path: string, migrations: readonly string[], maxBytesChecked = MAX_BYTES_CHECKED_AT_START): Database {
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

function openAfresh(path: string, migrations: readonly string[], movedAside: MovedAside): Database {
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

export function lossIn(path: string, error: unknown): UserError | undefined {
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

function migrate(database: Database, path: string, migrations: readonly string[]): void {
  const schema = schemaOf(database);
  requireKnownSchema(path, schema, migrations);
  if (schema === migrations.length) return;
  transact(database, () => {
    for (const migration of migrations.slice(schema)) database.exec(migration);
    database.exec(`PRAGMA user_version = ${migrations.length}`);
  });
}

export function transact<Result>(database: Pick<Database, "exec">, work: () => Result): Result {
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

export function rollBack(database: Pick<Database, "exec">): void {
  try {
    database.exec("ROLLBACK");
  } catch {
    // After some errors, such as a full disk, SQLite has rolled back already.
  }
}
