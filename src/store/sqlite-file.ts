import { closeSync, fchownSync, openSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { messageOf, systemCodeOf, UserError } from "../base/errors.ts";
import { requireKnownSchema } from "./migrations.ts";
import { type Database, openDatabase } from "./sqlite-driver.ts";

export interface SqliteFile {
  readonly database: Database;
  close(): void;
}

/** Opens the store with this process as its only writer, creating it or bringing its schema up to date. */
export function openSqliteFile(path: string, migrations: readonly string[]): SqliteFile {
  const opened: Database[] = [];
  const open = (file: string, settings: string): Database => {
    createPrivately(file);
    const database = openDatabase(file);
    opened.unshift(database);
    database.exec(settings);
    return database;
  };
  const close = (): void => {
    for (const database of opened.splice(0)) database.close();
  };
  try {
    // The lock is on a file of its own, so that a backup can read the store meanwhile.
    open(`${path}.lock`, "PRAGMA busy_timeout = 500; PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
    const database = open(path, "PRAGMA busy_timeout = 5000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
    migrate(database, path, migrations);
    return { database, close };
  } catch (error) {
    close();
    throw unusable(path, error);
  }
}

export function unusable(path: string, error: unknown): UserError {
  if (error instanceof UserError) return error;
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
