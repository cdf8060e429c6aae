import { messageOf } from "../../base/errors.ts";
import { converted, tablesOf } from "../migrations.ts";
import { type Batch, changeOf, type HistoryRow, pastJobsOf, type Row } from "../store.ts";
import { unusable } from "./leadership.ts";
import { MIGRATIONS } from "./migrations.ts";
import { schemaOf } from "./schema.ts";
import { mayPass, type Server, Session } from "./session.ts";
import { withTemplates } from "./statements.ts";

const HISTORY_ROWS_PER_READ = 2000;
const LIMIT_MS = 120_000;
const PROBE_LIMIT_MS = 3000;

/** All that the store holds at one moment. It needs no lease, and holds up no commit. */
export async function* postgresSnapshot(server: Server): AsyncGenerator<Batch> {
  const session = new Session(server, "kuntur backup");
  try {
    const [found] = await session.query<{ progress: unknown }>("SELECT to_regclass('progress') AS progress", LIMIT_MS);
    const schema = found?.progress ? await schemaOf(session, server.url, MIGRATIONS) : 0;
    const tables = tablesOf(server.url, schema, MIGRATIONS);
    // A restore truncates, which a snapshot alone would not hide.
    await session.begin(
      `ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK ${tables.join()}, history, history_templates IN ACCESS SHARE MODE`,
      LIMIT_MS,
    );
    for (const table of tables) {
      for await (const rows of session.pages<Row>(`SELECT * FROM ${table}`, LIMIT_MS))
        yield { changes: rows.map((row) => converted(changeOf(table, row), MIGRATIONS.slice(schema))), history: [] };
    }
    const text = withTemplates(
      `SELECT * FROM history WHERE serial > $1 ORDER BY serial LIMIT ${HISTORY_ROWS_PER_READ}`,
      true,
    );
    for (let after: number | undefined = 0; after !== undefined; ) {
      const rows: (HistoryRow & { template: string })[] = await session.query({ text, values: [after] }, LIMIT_MS);
      yield { changes: [], history: pastJobsOf(rows, ({ template }) => template) };
      after = rows.at(-1)?.serial;
    }
  } catch (error) {
    throw unusable(server, error);
  } finally {
    session.drop();
  }
}

/** Changes when the store is restored or made anew. Nothing while the server is away. */
export async function fingerprintOf(server: Server): Promise<string | undefined> {
  const session = new Session(server, "kuntur probe");
  try {
    return JSON.stringify(
      await session.query("SELECT body FROM identity UNION SELECT body FROM counters ORDER BY 1", PROBE_LIMIT_MS),
    );
  } catch (error) {
    return mayPass(error) ? undefined : messageOf(error);
  } finally {
    session.drop();
  }
}
