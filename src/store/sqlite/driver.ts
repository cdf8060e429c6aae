import { createRequire } from "node:module";
import { messageOf, UserError } from "../../base/errors.ts";
import type { SqlValue } from "../store.ts";

/** What `node:sqlite` and `better-sqlite3` have in common. */
export interface Database {
  exec(sql: string): unknown;
  prepare(sql: string): Statement;
  close(): unknown;
}

export interface Statement {
  run(...values: SqlValue[]): unknown;
  all(...values: SqlValue[]): unknown[];
  iterate(...values: SqlValue[]): Iterable<unknown>;
  /** Only `better-sqlite3` has it. Rows then come as arrays, which it makes in half the time. */
  raw?(): Statement;
}

/** Each row's values, in the order of the columns. */
export function* valuesFrom(statement: Statement): Generator<SqlValue[]> {
  for (const row of (statement.raw?.() ?? statement).iterate())
    yield Array.isArray(row) ? row : Object.values(row as Record<string, SqlValue>);
}

/** The same for a few rows, which it is quicker to take at once. */
export function allValuesFrom(statement: Statement, values: readonly SqlValue[]): SqlValue[][] {
  const rows = (statement.raw?.() ?? statement).all(...values);
  return rows.map((row) => (Array.isArray(row) ? row : Object.values(row as Record<string, SqlValue>)));
}

type Driver = new (path: string) => Database;

/** Node's own SQLite where it has one, since that needs no install script; otherwise the optional package. */
export function openDatabase(path: string): Database {
  const builtIn = process.getBuiltinModule("node:sqlite") as { DatabaseSync: Driver } | undefined;
  return builtIn ? new builtIn.DatabaseSync(path) : new (packagedDriver())(path);
}

function packagedDriver(): Driver {
  try {
    const driver: Driver = createRequire(import.meta.filename)("better-sqlite3");
    // The package loads its compiled part only when a database is opened.
    new driver(":memory:").close();
    return driver;
  } catch (error) {
    throw new UserError({
      code: "no-sqlite",
      problem: `Node.js ${process.versions.node} has no SQLite, and better-sqlite3 does not load: ${messageOf(error).split("\n")[0]}`,
      cure: "use Node.js 22.13 or later, or install Kuntur again with python3, make and a C++ compiler present",
    });
  }
}
