import { hasPostgres, startPostgres } from "../../test/support/postgres.ts";

export { freePort } from "../../test/support/ports.ts";

/** PostgreSQL's own defaults, which the tests' servers lower. */
const SETTINGS = { shared_buffers: "128MB", min_wal_size: "80MB", max_wal_size: "1GB" };

export async function onEachStore({ note }, work) {
  await work({ name: "SQLite", knobs: "" });
  if (!hasPostgres) return note("PostgreSQL is skipped: no server is installed");
  const server = await startPostgres({ settings: SETTINGS });
  try {
    await work({ name: "PostgreSQL", url: server.url, knobs: `KUNTUR_DATABASE_URL = ${server.url}` });
  } finally {
    await server.stop();
  }
}
