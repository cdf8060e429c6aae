import type { QueryConfig } from "pg";
import { getOrAdd } from "../../base/collections.ts";
import {
  type Batch,
  type Change,
  historyValuesOf,
  KEY_COLUMNS,
  keyNamesOf,
  type SqlValue,
  TABLES,
  TABLES_WITH_HISTORY,
  type Table,
  templateTextOf,
  toColumn,
} from "../store.ts";

/** One kind of write, for any number of rows. */
interface Step {
  readonly name: string;
  readonly types: readonly string[];
  readonly rows: readonly (readonly SqlValue[])[];
  /** `source` is the call of `unnest` that gives the rows. */
  sql(source: string): string;
}

export const ALL_TABLES = TABLES_WITH_HISTORY.join(", ");

export const IDENTITY = "SELECT body FROM identity WHERE digest(name) = digest('store')";

const IF_NEW = "(SELECT is_new FROM gate)";

/** A statement for each combination of steps that has been seen. */
const prepared = new Map<string, { name: string; text: string }>();

/**
 * A whole commit as one statement: it costs one round trip, and holds no lock while it waits for the manager.
 * Sending it again under the same number changes nothing.
 */
export function commitStatement(holder: string, number: number, batch: Batch): QueryConfig {
  const steps = stepsOf(batch).filter(({ rows }) => rows.length > 0);
  const statement = getOrAdd(prepared, steps.map(({ name }) => name).join(), () => {
    let position = 2;
    const parts = steps.map((step) => {
      const source = `unnest(${step.types.map((type) => `$${++position}::${type}[]`).join(", ")})`;
      return `, ${step.name} AS (${step.sql(source)})`;
    });
    const text = `WITH gate AS MATERIALIZED (SELECT begin_commit($1, $2) AS is_new)${parts.join("")} SELECT is_new, (${IDENTITY}) AS identity FROM gate`;
    return { name: `commit ${prepared.size}`, text };
  });
  const columns = steps.flatMap(({ types, rows }) =>
    types.map((type, index) => {
      const values = rows.map((row) => row[index]);
      return type === "text" ? textArray(values.map(String)) : values;
    }),
  );
  return { ...statement, values: [holder, number, ...columns] };
}

const TEXT_OID = 25;

/** In PostgreSQL's binary form. The driver's text form escapes every quote, of which JSON has many. */
function textArray(texts: readonly string[]): Buffer {
  // One dimension, no nulls, the type, the length and the first index.
  const header = [1, 0, TEXT_OID, texts.length, 1];
  const bytes = Buffer.allocUnsafe(texts.reduce((sum, text) => sum + 4 + Buffer.byteLength(text), 4 * header.length));
  let at = header.reduce((offset, word) => bytes.writeInt32BE(word, offset), 0);
  for (const text of texts) {
    const length = bytes.write(text, at + 4);
    at = bytes.writeInt32BE(length, at) + length;
  }
  return bytes;
}

function stepsOf({ changes, history }: Batch): Step[] {
  // One statement cannot write a row twice.
  const latest = new Map<Table, Map<string, Change>>();
  for (const change of changes) getOrAdd(latest, change.table, () => new Map()).set(JSON.stringify(change.key), change);
  const templates = new Map(history.map((job) => [job.cluster, job]));
  return [
    ...TABLES.flatMap((table) =>
      latest.has(table) ? tableSteps(table, [...(latest.get(table)?.values() ?? [])]) : [],
    ),
    {
      name: "add_templates",
      types: ["bigint", "text"],
      rows: Array.from(templates, ([cluster, job]) => [cluster, templateTextOf(job)]),
      sql: (source) => `INSERT INTO history_templates SELECT * FROM ${source} WHERE ${IF_NEW} ON CONFLICT DO NOTHING`,
    },
    {
      name: "outdate_history",
      types: ["bigint", "bigint"],
      rows: history.filter(({ isRetried }) => isRetried).map(({ cluster, proc }) => [cluster, proc]),
      // It does not see the rows that the same statement adds. Given a plain equality, the planner may take the index of
      // clusters, and read a whole sweep for each job.
      sql: (source) => `UPDATE history SET proc = -1 - proc WHERE ${IF_NEW} AND serial = ANY (ARRAY (
        SELECT serial FROM ${source} AS retried (cluster, proc), LATERAL (
          SELECT serial, cluster, proc FROM history WHERE (cluster, proc) >= (retried.cluster, retried.proc)
          ORDER BY cluster, proc LIMIT 1) AS next
        WHERE (next.cluster, next.proc) = (retried.cluster, retried.proc)))`,
    },
    {
      name: "add_history",
      types: ["bigint", "bigint", "text", "text", "float8", "text", "text"],
      rows: history.map(historyValuesOf),
      sql: (source) => `INSERT INTO history
        SELECT (SELECT coalesce(max(serial), 0) FROM history) + place, cluster, proc, access_point, owner, at_ms, attributes, outcome
        FROM ${source} WITH ORDINALITY AS given (cluster, proc, access_point, owner, at_ms, attributes, outcome, place) WHERE ${IF_NEW}`,
    },
  ];
}

function tableSteps(table: Table, changes: readonly Change[]): Step[] {
  const types = Object.values(KEY_COLUMNS[table]);
  const indexed = (prefix: string): string =>
    Object.entries(KEY_COLUMNS[table])
      .map(([name, type]) => (type === "text" ? `digest(${prefix}${name})` : prefix + name))
      .join(", ");
  return [
    {
      name: `put_${table}`,
      types: [...types, "text"],
      rows: changes
        .filter(({ body }) => body !== undefined)
        .map(({ key, body }) => [...key.map(toColumn), JSON.stringify(body)]),
      sql: (source) => `INSERT INTO ${table} SELECT * FROM ${source} WHERE ${IF_NEW}
        ON CONFLICT (${indexed("")}) DO UPDATE SET body = excluded.body`,
    },
    {
      name: `drop_${table}`,
      types,
      rows: changes.filter(({ body }) => body === undefined).map(({ key }) => key.map(toColumn)),
      sql: (source) => `DELETE FROM ${table} USING ${source} AS gone (${keyNamesOf(table).join(", ")})
        WHERE ${IF_NEW} AND (${indexed(`${table}.`)}) = (${indexed("gone.")})`,
    },
  ];
}

/** Takes the holder, and the serials of the past jobs to delete. */
export const PRUNE = `
  WITH gate AS MATERIALIZED (SELECT fence($1) AS leads),
  pruned AS (
    DELETE FROM history WHERE (SELECT leads FROM gate) AND serial = ANY ($2::bigint[])
    RETURNING serial, cluster),
  templates AS (
    DELETE FROM history_templates AS template WHERE cluster = ANY (ARRAY (SELECT DISTINCT cluster FROM pruned))
    AND NOT EXISTS (SELECT FROM history WHERE cluster = template.cluster AND serial NOT IN (SELECT serial FROM pruned)))
  SELECT count(*) FROM pruned`;

export const MARK_AS_RUNS = `
  WITH gate AS MATERIALIZED (SELECT fence($1) AS leads)
  UPDATE history SET proc = -1 - proc WHERE (SELECT leads FROM gate) AND serial = ANY ($2::bigint[]) AND proc >= 0`;

/** Adds to a query of the history each cluster's template, on its first row alone. */
export function withTemplates(query: string, oldestFirst: boolean): string {
  const order = `ORDER BY serial ${oldestFirst ? "ASC" : "DESC"}`;
  return `SELECT *, CASE WHEN row_number() OVER (PARTITION BY cluster ${order}) = 1
    THEN (SELECT template FROM history_templates WHERE cluster = page.cluster) END AS template
    FROM (${query}) AS page ${order}`;
}

/**
 * For a session that writes. Its plans are kept while tables grow from nothing, so they must find rows by index.
 * It also ends an earlier session of its own that was cut off in the middle of a statement.
 */
export const WRITER_SETTINGS = `
  SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off;
  SET plan_cache_mode = force_generic_plan; SET lock_timeout = '5s';
  SELECT pg_terminate_backend(pid) FROM pg_stat_activity
  WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid() AND wait_event = 'ClientRead'`;
