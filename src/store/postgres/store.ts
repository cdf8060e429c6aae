import { setTimeout as sleep } from "node:timers/promises";
import type { QueryConfig, QueryResultRow } from "pg";
import { messageOf } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { storeLost } from "../identity.ts";
import type { Ballast } from "../reserve.ts";
import {
  type Batch,
  type BodyOf,
  type HistoryCount,
  type HistoryQuery,
  type HistoryRow,
  historyCountsOf,
  historySql,
  type KeyOf,
  keyOf,
  type OutcomeQuery,
  outcomesOf,
  outcomesSql,
  type PagedRow,
  type PagedTable,
  type PageQuery,
  type PastOutcome,
  pagedRowsOf,
  pageSql,
  parseBody,
  pastJobsOf,
  type ReplaceableStore,
  type Row,
  type StoredPastJob,
  scanSql,
  type Table,
} from "../store.ts";
import type { Lease } from "./lease.ts";
import { lossIn } from "./schema.ts";
import { isDiskFull, mayPass, type Session } from "./session.ts";
import {
  ALL_TABLES,
  commitStatement,
  IDENTITY,
  MARK_AS_RUNS,
  PRUNE,
  WRITER_SETTINGS,
  withTemplates,
} from "./statements.ts";

/** For a connection that has died without a word, while the lease's has not. A commit goes on at the server. */
const ANSWER_LIMIT_MS = 30_000;
const RETRY_PAUSE_MS = 200;

/** The store of the manager that holds the lease. It tries again through any outage that the lease outlasts. */
export class PostgresStore implements ReplaceableStore {
  readonly writer: Session;
  private readonly reader: Session;
  private readonly keeper: Session;
  private commits = 0;
  private endedBy: Error | undefined;
  private loss: Error | undefined;
  /** The row of the identity, as it was last seen. */
  private identity: string | null = null;

  constructor(
    private readonly url: string,
    private readonly lease: Lease,
    private readonly log: Log,
    lost: (why: string) => void,
  ) {
    this.writer = lease.newSession("writer", WRITER_SETTINGS);
    this.reader = lease.newSession("reader");
    this.keeper = lease.newSession("reserve", "SET synchronous_commit = off; SET lock_timeout = '5s'");
    void lease.keep({
      recovered: () => this.dropSessions(),
      lost: (why) => {
        this.endedBy = new Error(why);
        this.dropSessions();
        lost(why);
      },
    });
  }

  scan<T extends Table>(table: T, visit: (key: KeyOf<T>, body: BodyOf<T>) => void): Promise<void> {
    const read = async (): Promise<void> => {
      for await (const rows of this.reader.pages<Row>(scanSql(table), ANSWER_LIMIT_MS))
        for (const row of rows) visit(keyOf(table, row), parseBody(row.body) as BodyOf<T>);
    };
    return this.reader
      .inTurn(() => this.reader.transaction("READ ONLY", read, ANSWER_LIMIT_MS))
      .catch((error: unknown) => this.fail(error));
  }

  async page<T extends PagedTable>(table: T, query: PageQuery): Promise<PagedRow<T>[]> {
    const page = { text: pageSql(table, query, ["$1", "$2"]), values: [query.from ?? 0, query.limit] };
    return pagedRowsOf(await this.reader.inTurn(() => this.persist<Row>(this.reader, page)));
  }

  commit(batch: Batch): Promise<void> {
    return this.writer.inTurn(async () => {
      if (this.loss) throw this.loss;
      const statement = commitStatement(this.lease.holder, this.commits + 1, batch);
      const [answer] = await this.persist<{ is_new: boolean | null; identity: string | null }>(this.writer, statement);
      this.commits++;
      // Without its row in `progress`, a commit writes nothing.
      if (!answer || answer.is_new === null)
        this.fail(storeLost(`the store ${this.url} was emptied while the manager used it`));
      this.requireIdentity(answer.identity);
      if (batch.changes.some(({ table }) => table === "identity")) this.identity = null;
    });
  }

  replaceWith(batches: AsyncIterable<Batch>): Promise<void> {
    const { writer, lease } = this;
    let { commits } = this;
    const fill = async (): Promise<void> => {
      await writer.query({ text: "SELECT fence($1)", values: [lease.holder] });
      await writer.query(`TRUNCATE ${ALL_TABLES}`);
      for await (const batch of batches) await writer.query(commitStatement(lease.holder, ++commits, batch));
    };
    return writer.inTurn(async () => {
      await writer.transaction("READ WRITE", fill);
      this.commits = commits;
      this.identity = null;
    });
  }

  ballastOf(mebibytes: number): Ballast {
    return postgresBallast(this.keeper, mebibytes);
  }

  async history(query: HistoryQuery): Promise<StoredPastJob[]> {
    const { text, values } = historySql(query, (position) => `$${position}`);
    const page = { text: withTemplates(text, query.oldestFirst), values };
    const { only, afterSerial } = query;
    const walksCluster = only?.cluster !== undefined && only.proc === undefined && afterSerial !== undefined;
    const rows: (HistoryRow & { template: string })[] = await (walksCluster
      ? this.readByIndex(page)
      : this.reader.inTurn(() => this.persist(this.reader, page)));
    return pastJobsOf(rows, ({ template }) => template);
  }

  async outcomes(query: OutcomeQuery): Promise<PastOutcome[]> {
    const [row] = await this.readByIndex<{ lines: string | null }>(outcomesSql(query, (position) => `$${position}`));
    return outcomesOf(row?.lines);
  }

  /** The planner takes a cluster that is newer than its statistics for a small one, and would sort all of it for each page. */
  private readByIndex<R extends QueryResultRow>(page: QueryConfig): Promise<R[]> {
    return this.reader.inTurn(async () => {
      await this.persist(this.reader, { text: "SET enable_sort = off" });
      return this.persist<R>(this.reader, page).finally(() => this.persist(this.reader, { text: "RESET enable_sort" }));
    });
  }

  async countHistory(afterSerial: number): Promise<HistoryCount[]> {
    const text = "SELECT owner, count(*) AS jobs, max(serial) AS last FROM history WHERE serial > $1 GROUP BY owner";
    return historyCountsOf(await this.reader.inTurn(() => this.persist(this.reader, { text, values: [afterSerial] })));
  }

  async pastClusters(): Promise<number[]> {
    const query = { text: "SELECT cluster FROM history_templates" };
    const rows: { cluster: number }[] = await this.reader.inTurn(() => this.persist(this.reader, query));
    return rows.map(({ cluster }) => cluster);
  }

  async dropHistory(serials: readonly number[]): Promise<boolean> {
    await this.writer.inTurn(() => this.persist(this.writer, { text: PRUNE, values: [this.lease.holder, serials] }));
    return true;
  }

  async markAsRuns(serials: readonly number[]): Promise<void> {
    const statement = { text: MARK_AS_RUNS, values: [this.lease.holder, serials] };
    await this.writer.inTurn(() => this.persist(this.writer, statement));
  }

  /** It also works once the lease is gone, which a dropped schema takes along. An outage is the lease's business. */
  async verify(): Promise<void> {
    if (this.loss) throw this.loss;
    try {
      const [row] = await this.keeper.inTurn(() => this.keeper.query<{ body: string }>(IDENTITY, ANSWER_LIMIT_MS));
      this.requireIdentity(row?.body ?? null);
    } catch (error) {
      if (lossIn(this.url, error)) this.fail(error);
    }
  }

  async close(): Promise<void> {
    this.endedBy ??= new Error("the store is closed");
    this.dropSessions();
    await this.lease.release();
  }

  private async persist<R extends QueryResultRow>(session: Session, query: QueryConfig): Promise<R[]> {
    for (let tries = 0; ; tries++) {
      if (this.endedBy) throw this.endedBy;
      try {
        return await session.query<R>(query, ANSWER_LIMIT_MS);
      } catch (error) {
        if (!mayPass(error) || isDiskFull(error)) this.fail(error);
        if (tries === 0 && !this.endedBy)
          this.log.warn({ problem: messageOf(error) }, "the database failed, and is tried again");
        await sleep(tries === 0 ? 0 : RETRY_PAUSE_MS);
      }
    }
  }

  private requireIdentity(identity: string | null): void {
    if (this.identity !== null && identity !== this.identity)
      this.fail(storeLost(`the store ${this.url} was ${identity ? "replaced" : "emptied"} while the manager used it`));
    this.identity = identity;
  }

  /** A loss that a reader finds also stops the writes. */
  private fail(error: unknown): never {
    const loss = lossIn(this.url, error);
    this.loss ??= loss;
    throw loss ?? error;
  }

  private dropSessions(): void {
    for (const session of [this.writer, this.reader, this.keeper]) session.drop();
  }
}

/** At this fill factor a page of 8 KiB takes one such row, so that little work fills much room. */
const COLUMNS =
  "(a name, b name, c name, d name, e name, f name, g name, h name) WITH (fillfactor = 10, autovacuum_enabled = off)";
const PAGES_PER_MIB = 128;
const LIMIT_MS = 30_000;

/**
 * A table, since SQL cannot ask how much room a disk has. It is unlogged, so it costs the log and the replicas nothing,
 * and a server that crashes for want of room for its log empties it as it recovers.
 */
function postgresBallast(session: Session, mebibytes: number): Ballast {
  const pages = mebibytes * PAGES_PER_MIB;
  const fill = (table: string): string => `CREATE UNLOGGED TABLE ${table} ${COLUMNS};
    INSERT INTO ${table} SELECT '', '', '', '', '', '', '', '' FROM generate_series(1, ${pages})`;
  const run = <R extends object>(sql: string): Promise<R[]> => session.inTurn(() => session.query<R>(sql, LIMIT_MS));
  const release = async (): Promise<void> => {
    await run("DROP TABLE IF EXISTS ballast");
  };
  return {
    disk: "the disk of its PostgreSQL server",
    restMs: 3000,
    meansFull: isDiskFull,
    release,
    async lay() {
      const [found] = await run<{ size: number | null }>("SELECT pg_relation_size(to_regclass('ballast')) AS size");
      if (found?.size === mebibytes * 2 ** 20) return true;
      try {
        await release();
        await run(`${fill("ballast")}; ${fill("spare_room")}; DROP TABLE spare_room`);
        return true;
      } catch (error) {
        if (isDiskFull(error)) return false;
        throw error;
      }
    },
  };
}
