import { DatabaseError, escapeLiteral } from "pg";
import { UserError } from "../../base/errors.ts";
import { isStoreLoss, storeLost } from "../identity.ts";
import { type Conversion, convertedText, type Migration, requireKnownSchema } from "../migrations.ts";
import { keyNamesOf, type Row, scanSql } from "../store.ts";
import { DEPOSED, FOUNDATION } from "./migrations.ts";
import type { Session } from "./session.ts";

interface ServerFacts {
  readonly encoding: string;
  readonly fsync: boolean;
  readonly full_page_writes: boolean;
  readonly replicas_lag: boolean;
  readonly founded: boolean;
}

const FACTS = `SELECT
  current_setting('server_encoding') AS encoding,
  current_setting('fsync')::boolean AS fsync,
  current_setting('full_page_writes')::boolean AS full_page_writes,
  current_setting('synchronous_standby_names') = '' AND EXISTS (SELECT FROM pg_stat_replication) AS replicas_lag,
  to_regclass('kuntur.leader') IS NOT NULL AS founded`;

/** The database, the schema, a table, a column or a function is missing, or data or an index is corrupt. */
const LOSS_STATES = /^(3D000|3F000|42P01|42703|42883|XX001|XX002)$/;

export function lossIn(url: string, error: unknown): UserError | undefined {
  if (isStoreLoss(error)) return error;
  if (!(error instanceof DatabaseError)) return undefined;
  const isLost =
    LOSS_STATES.test(error.code ?? "") || (error.code === DEPOSED && error.message.includes("lost commits"));
  return isLost ? storeLost(`the store ${url} is gone or damaged: ${error.message}`) : undefined;
}

/** Refuses a server that would lose data, lays the foundation if it is missing, and returns warnings. */
export async function prepareDatabase(session: Session, url: string, limitMs?: number): Promise<string[]> {
  const [facts] = (await session.query<ServerFacts>(FACTS, limitMs)) as [ServerFacts];
  const refuse = (problem: string, cure: string): never => {
    throw new UserError({ code: "store-unusable", problem: `${url} ${problem}`, cure });
  };
  if (facts.encoding !== "UTF8")
    refuse(`has the encoding ${facts.encoding}`, "make the database with `createdb -E UTF8 -T template0`");
  if (!facts.fsync) refuse("runs with fsync off, so a power cut could lose jobs", "set fsync = on in postgresql.conf");
  if (!facts.founded) await session.query(FOUNDATION, limitMs);
  return [
    ...(facts.full_page_writes
      ? []
      : ["full_page_writes is off: on most file systems a power cut can corrupt the store"]),
    ...(facts.replicas_lag ? ["synchronous_standby_names is empty: promoting a replica can lose jobs"] : []),
  ];
}

export async function schemaOf(
  session: Session,
  url: string,
  migrations: readonly Migration[],
  limitMs?: number,
): Promise<number> {
  const [row] = await session.query<{ schema: number }>("SELECT schema FROM progress", limitMs);
  const schema = row?.schema ?? 0;
  requireKnownSchema(url, schema, migrations);
  return schema;
}

/** Each migration goes as one message, and so is one transaction that never waits for this process. */
export async function migrate(
  session: Session,
  url: string,
  holder: string,
  migrations: readonly Migration[],
): Promise<void> {
  let schema = await schemaOf(session, url, migrations);
  for (const migration of migrations.slice(schema)) {
    const sql = typeof migration === "string" ? migration : await conversionSql(session, migration);
    await session.query(`SELECT fence(${escapeLiteral(holder)}); ${sql}; UPDATE progress SET schema = ${++schema}`);
  }
}

/** Only the leader writes, so the rows that are read here are still current when the fence is passed. */
async function conversionSql(session: Session, conversion: Conversion): Promise<string> {
  const { table } = conversion;
  const rows = await session.query<Row>(scanSql(table));
  const literals = (row: Row): string =>
    [...keyNamesOf(table).map((name) => String(row[name])), convertedText(row.body, conversion)]
      .map(escapeLiteral)
      .join();
  return rows.length === 0
    ? ""
    : `DELETE FROM ${table}; INSERT INTO ${table} VALUES (${rows.map(literals).join("), (")})`;
}
