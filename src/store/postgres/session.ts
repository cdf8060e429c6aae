import { type Client, DatabaseError, type QueryConfig, type QueryResultRow, TypeOverrides, types } from "pg";
import { UserError } from "../../base/errors.ts";
import { connect } from "./connect.ts";
import { parseDatabaseUrl } from "./url.ts";

export interface Server {
  /** Holds no password, so it may be shown. */
  readonly url: string;
  /** Asked for each new connection, if the server wants one. */
  readonly password?: () => string;
}

/** The server was not reached or did not answer, so what was sent may have taken effect or not. */
class NoAnswer extends Error {}

/** Failures of connection, resources, locks and shutdown, and a server that is a replica for now. */
const PASSING_STATES = /^(08|40|53|55P03|57|58|25006)/;
const ROWS_PER_FETCH = 2000;

const PARSERS = new TypeOverrides();
PARSERS.setTypeParser(types.builtins.INT8, Number);

function stateOf(error: unknown): string | undefined {
  return error instanceof DatabaseError ? error.code : undefined;
}

export function isDiskFull(error: unknown): boolean {
  return stateOf(error) === "53100";
}

export function mayPass(error: unknown): boolean {
  return error instanceof NoAnswer || PASSING_STATES.test(stateOf(error) ?? "");
}

/** A connection that is made when it is needed, and made again after it fails. It takes one caller at a time. */
export class Session {
  private client: Client | undefined;
  private connecting: AbortController | undefined;
  private isInTransaction = false;
  private lastTurn: Promise<unknown> = Promise.resolve();

  /** `name` shows in `pg_stat_activity`. `setUp` is run on each new connection. */
  constructor(
    private readonly server: Server,
    private readonly name: string,
    private readonly setUp = "",
  ) {}

  /** Runs `work` once that of earlier callers is over. */
  inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const result = this.lastTurn.then(work);
    this.lastTurn = result.catch(() => {});
    return result;
  }

  /** `limitMs` begins once there is a connection. Making one has the URL's own limit, for each host. */
  async query<R extends QueryResultRow>(query: string | QueryConfig, limitMs?: number): Promise<R[]> {
    let timer: NodeJS.Timeout | undefined;
    try {
      if (this.isInTransaction && !this.client) throw new Error("the connection broke during a transaction");
      const isNew = !this.client;
      const client = this.client ?? (await this.connect());
      if (limitMs !== undefined) timer = setTimeout(() => this.drop("no answer in time"), limitMs);
      if (isNew) await this.prepare(client);
      return (await client.query<R>(query)).rows;
    } catch (error) {
      if (error instanceof DatabaseError && (isDiskFull(error) || !mayPass(error))) throw error;
      this.drop();
      if (error instanceof DatabaseError || !(error instanceof Error) || error instanceof UserError) throw error;
      throw new NoAnswer(error.message || String(Reflect.get(error, "code")));
    } finally {
      clearTimeout(timer);
    }
  }

  /** From here until `transaction` ends, a broken connection is not made again. */
  async begin(mode: string, limitMs?: number): Promise<void> {
    await this.query(`BEGIN ${mode}`, limitMs);
    this.isInTransaction = true;
  }

  async transaction(mode: string, work: () => Promise<void>, limitMs?: number): Promise<void> {
    try {
      await this.begin(mode, limitMs);
      await work();
      await this.query("COMMIT", limitMs);
    } catch (error) {
      this.drop();
      throw error;
    } finally {
      this.isInTransaction = false;
    }
  }

  /** Reads a long answer in pieces, within the caller's transaction. */
  async *pages<R extends QueryResultRow>(text: string, limitMs?: number): AsyncGenerator<R[]> {
    await this.query(`DECLARE pages NO SCROLL CURSOR FOR ${text}`, limitMs);
    for (let isFull = true; isFull; ) {
      const rows = await this.query<R>(`FETCH ${ROWS_PER_FETCH} FROM pages`, limitMs);
      isFull = rows.length === ROWS_PER_FETCH;
      if (rows.length > 0) yield rows;
    }
    await this.query("CLOSE pages", limitMs);
  }

  /** Fails what is under way, and rolls an open transaction back. */
  drop(why = "the connection was given up"): void {
    this.connecting?.abort(new Error(why));
    this.client?.connection.stream.destroy(new Error(why));
    this.client = undefined;
  }

  private async connect(): Promise<Client> {
    const { url, password } = this.server;
    this.connecting = new AbortController();
    const caller = { application_name: this.name, types: PARSERS, password, signal: this.connecting.signal };
    this.client = await connect(parseDatabaseUrl(url), caller);
    return this.client;
  }

  private async prepare(client: Client): Promise<void> {
    try {
      await client.query(`
        SET search_path = kuntur; SET jit = off; SET statement_timeout = 0; SET tcp_keepalives_idle = 60;
        SET default_transaction_isolation = 'read committed';
        SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply';
        ${this.setUp}`);
    } catch (error) {
      this.drop();
      throw error;
    }
  }
}
