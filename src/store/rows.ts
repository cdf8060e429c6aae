/** How the tables look in SQL, in either database. */
import { getOrAdd } from "../base/maps.ts";
import type { AdRecord } from "../languages/classad/index.ts";
import { isAd } from "../protocol/records.ts";
import type { Change, HistoryCount, HistoryQuery, KeyOf, PastJob, StoredPastJob, Table } from "./store.ts";

export type SqlValue = string | number;

export const KEY_COLUMNS: Readonly<Record<Table, Readonly<Record<string, "text" | "bigint">>>> = {
  identity: { name: "text" },
  counters: { name: "text" },
  reservations: { cluster: "bigint" },
  clusters: { cluster: "bigint" },
  jobs: { cluster: "bigint", proc: "bigint" },
  runs: { run: "text" },
  machines: { name: "text" },
  orders: { id: "bigint" },
  accounts: { negotiator: "text", submitter: "text" },
  secrets: { name: "text" },
  tokens: { id: "text" },
  sessions: { id: "text" },
  events: { serial: "bigint" },
  log_cursors: { access_point: "text", path: "text" },
  set_aside: { name: "text" },
};

export const TABLES = Object.keys(KEY_COLUMNS) as readonly Table[];

export const TABLES_WITH_HISTORY: readonly string[] = [...TABLES, "history", "history_templates"];

export type Row = Readonly<Record<string, SqlValue>> & { readonly body: string };

export interface HistoryRow {
  readonly serial: number;
  readonly cluster: number;
  readonly proc: number;
  readonly access_point: string;
  readonly owner: string;
  readonly left_at_ms: number;
  readonly attributes: string;
}

const ESCAPE = "\u0001";
const UNSTORABLE = new RegExp(`[\0${ESCAPE}\\p{Surrogate}]`, "gu");
const ESCAPED = new RegExp(`${ESCAPE}(.{4})`, "g");

/** SQL text can hold neither NUL nor half of a surrogate pair. Bodies need none of this, since JSON escapes both. */
export function toColumn(value: SqlValue): SqlValue {
  if (typeof value === "number") return value;
  return value.replace(UNSTORABLE, (unit) => ESCAPE + unit.charCodeAt(0).toString(16).padStart(4, "0"));
}

function fromColumn(text: string): string {
  return text.replace(ESCAPED, (_escape, code: string) => String.fromCharCode(Number.parseInt(code, 16)));
}

export function keyNamesOf(table: Table): string[] {
  return Object.keys(KEY_COLUMNS[table]);
}

export function scanSql(table: Table): string {
  const key = keyNamesOf(table).join(", ");
  return `SELECT ${key}, body FROM ${table} ORDER BY ${key}`;
}

export function keyOf<T extends Table>(table: T, row: Row): KeyOf<T> {
  return keyFrom<T>(keyNamesOf(table).map((name) => row[name]));
}

export function keyFrom<T extends Table>(columns: readonly (SqlValue | undefined)[]): KeyOf<T> {
  return columns.map((value) => (typeof value === "string" ? fromColumn(value) : value)) as KeyOf<T>;
}

export function changeOf(table: Table, row: Row): Change {
  return { table, key: keyOf(table, row), body: parseBody(row.body) } as Change;
}

/** What is not JSON stays text. No table holds text, so whoever checks the row finds it damaged, and can keep it. */
export function parseBody(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

export function isRecord<Body>(body: Body): body is Body & object {
  return typeof body === "object" && body !== null && !Array.isArray(body);
}

export function historyCountsOf(rows: readonly { owner: string; jobs: number; last: number }[]): HistoryCount[] {
  return rows.map(({ owner, jobs, last }) => ({ owner: fromColumn(owner), jobs, lastSerial: last }));
}

/** `placeholder` gives the database's way to name the Nth value, from 1. */
export function historySql(
  { accessPoint, only, oldestFirst, afterSerial, limit }: HistoryQuery,
  placeholder: (position: number) => string,
): { text: string; values: SqlValue[] } {
  const tests = Object.entries<SqlValue | undefined>({
    "access_point =": accessPoint,
    "cluster =": only?.cluster,
    "proc =": only?.proc,
    "owner =": only?.owner,
    [oldestFirst ? "serial >" : "serial <"]: afterSerial,
  }).filter((test): test is [string, SqlValue] => test[1] !== undefined);
  const where = tests.map(([test], index) => `${test} ${placeholder(index + 1)}`).join(" AND ") || "true";
  const order = `ORDER BY serial ${oldestFirst ? "ASC" : "DESC"} LIMIT ${placeholder(tests.length + 1)}`;
  const values = tests.map(([, value]) => (typeof value === "number" ? withinBigint(value) : toColumn(value)));
  return { text: `SELECT * FROM history WHERE ${where} ${order}`, values: [...values, limit] };
}

function withinBigint(value: number): number {
  return Math.max(-1, Math.min(Number.MAX_SAFE_INTEGER, value));
}

/** `templateOf` is asked once for each cluster, with its first row. */
export function pastJobsOf<R extends HistoryRow>(
  rows: readonly R[],
  templateOf: (row: R) => string | null | undefined,
): StoredPastJob[] {
  const templates = new Map<number, AdRecord | undefined>();
  return rows.map((row) => {
    const { serial, cluster, proc } = row;
    const owner = fromColumn(row.owner);
    const template = getOrAdd(templates, cluster, () => adIn(templateOf(row)));
    const attributes = adIn(row.attributes);
    return {
      serial,
      cluster,
      proc,
      accessPoint: fromColumn(row.access_point),
      owner,
      leftAtMs: Number(row.left_at_ms) || 0,
      template: template ?? { ClusterId: cluster, Owner: owner, KunturDamaged: true },
      attributes: attributes ?? { ProcId: proc, KunturDamaged: true },
      isDamaged: template && attributes ? undefined : true,
    };
  });
}

function adIn(text: string | null | undefined): AdRecord | undefined {
  const body = parseBody(text ?? "");
  return isAd(body) ? (body as AdRecord) : undefined;
}

/** A past job's columns, from `cluster` to `attributes`. */
export function historyValuesOf({ cluster, proc, accessPoint, owner, leftAtMs, attributes }: PastJob): SqlValue[] {
  return [cluster, proc, toColumn(accessPoint), toColumn(owner), leftAtMs, JSON.stringify(attributes)];
}
