import { setTimeout as sleep } from "node:timers/promises";
import type { QueryConfig, QueryResultRow } from "pg";
import { messageOf } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import type { Ballast } from "../reserve.ts";
import { type HistoryRow, historySql, keyOf, pastJobsOf, type Row, scanSql } from "../rows.ts";
import type { Batch, BodyOf, HistoryQuery, KeyOf, PastJob, ReplaceableStore, Retention, Table } from "../store.ts";
import { postgresBallast } from "./ballast.ts";
import type { Lease } from "./lease.ts";
import { isDiskFull, mayPass, type Session } from "./session.ts";
import { ALL_TABLES, commitStatement, PRUNE, WRITER_SETTINGS, withTemplates } from "./statements.ts";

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

  constructor(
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
        for (const row of rows) visit(keyOf(table, row), JSON.parse(row.body));
    };
    return this.reader.inTurn(() => this.reader.transaction("READ ONLY", read, ANSWER_LIMIT_MS));
  }

  commit(batch: Batch): Promise<void> {
    return this.writer.inTurn(async () => {
      await this.persist(this.writer, commitStatement(this.lease.holder, this.commits + 1, batch));
      this.commits++;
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
    });
  }

  ballastOf(mebibytes: number): Ballast {
    return postgresBallast(this.keeper, mebibytes);
  }

  async history(query: HistoryQuery): Promise<(PastJob & { serial: number })[]> {
    const { text, values } = historySql(query, (position) => `$${position}`);
    const page = { text: withTemplates(text, query.oldestFirst), values };
    const rows = await this.reader.inTurn(() => this.persist<HistoryRow & { template: string }>(this.reader, page));
    return pastJobsOf(rows, ({ template }) => template);
  }

  async pruneHistory({ mostJobs, leftSinceMs }: Retention, limit: number): Promise<number> {
    const query = { text: PRUNE, values: [this.lease.holder, limit, mostJobs, leftSinceMs] };
    const [pruned] = await this.writer.inTurn(() => this.persist<{ count: number }>(this.writer, query));
    return pruned?.count ?? 0;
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
        if (!mayPass(error) || isDiskFull(error)) throw error;
        if (tries === 0 && !this.endedBy)
          this.log.warn({ problem: messageOf(error) }, "the database failed, and is tried again");
        await sleep(tries === 0 ? 0 : RETRY_PAUSE_MS);
      }
    }
  }

  private dropSessions(): void {
    for (const session of [this.writer, this.reader, this.keeper]) session.drop();
  }
}
