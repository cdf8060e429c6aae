import { setTimeout as sleep } from "node:timers/promises";
import type { QueryConfig, QueryResultRow } from "pg";
import { messageOf } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { type HistoryRow, historySql, keyOf, pastJobsOf, type Row, scanSql } from "../rows.ts";
import type { Batch, BodyOf, HistoryQuery, KeyOf, PastJob, Retention, Store, Table } from "../store.ts";
import type { Lease } from "./lease.ts";
import { mayPass, type Session } from "./session.ts";
import { commitStatement, PRUNE, WRITER_SETTINGS, withTemplates } from "./statements.ts";

/** For a connection that has died without a word, while the lease's has not. A commit goes on at the server. */
const ANSWER_LIMIT_MS = 30_000;
const RETRY_PAUSE_MS = 200;

/** The store of the manager that holds the lease. It tries again through any outage that the lease outlasts. */
export class PostgresStore implements Store {
  readonly writer: Session;
  private readonly reader: Session;
  private commits = 0;
  private endedBy: Error | undefined;

  constructor(
    private readonly lease: Lease,
    private readonly log: Log,
    lost: (why: string) => void,
  ) {
    this.writer = lease.newSession("writer", WRITER_SETTINGS);
    this.reader = lease.newSession("reader");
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
    return this.reader.inTurn(async () => {
      await this.persist(this.reader, { text: "BEGIN READ ONLY" });
      try {
        for await (const rows of this.reader.pages<Row>(scanSql(table), ANSWER_LIMIT_MS))
          for (const row of rows) visit(keyOf(table, row), JSON.parse(row.body));
        await this.reader.query("COMMIT", ANSWER_LIMIT_MS);
      } catch (error) {
        this.reader.drop();
        throw error;
      }
    });
  }

  commit(batch: Batch): Promise<void> {
    return this.writer.inTurn(async () => {
      await this.persist(this.writer, commitStatement(this.lease.holder, this.commits + 1, batch));
      this.commits++;
    });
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
        if (!mayPass(error)) throw error;
        if (tries === 0 && !this.endedBy)
          this.log.warn({ problem: messageOf(error) }, "the database failed, and is tried again");
        await sleep(tries === 0 ? 0 : RETRY_PAUSE_MS);
      }
    }
  }

  private dropSessions(): void {
    this.writer.drop();
    this.reader.drop();
  }
}
