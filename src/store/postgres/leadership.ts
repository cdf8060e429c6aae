import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import type { Store } from "../store.ts";
import { type Candidate, Lease } from "./lease.ts";
import { MIGRATIONS } from "./migrations.ts";
import { migrate, prepareDatabase, schemaOf } from "./schema.ts";
import { mayPass, type Server } from "./session.ts";
import { PostgresStore } from "./store.ts";

export interface LeadOptions extends Candidate {
  readonly server: Server;
  readonly log: Log;
  readonly migrations?: readonly string[];
  /** Another manager leads, or the database is away. */
  waiting(): void;
  /** The store commits nothing more, and the manager must go. */
  lost(why: string): void;
}

const POLL_MS = 250;

/** Waits for as long as it takes to lead, and then gives the store. Rejects if waiting cannot help. */
export async function leadPostgresStore(options: LeadOptions): Promise<Store> {
  const { server, log, migrations = MIGRATIONS } = options;
  const lease = new Lease(server, options);
  let store: PostgresStore | undefined;
  try {
    await campaign(lease, options);
    store = new PostgresStore(lease, log, (why) => options.lost(why));
    await migrate(store.writer, server.url, lease.holder, migrations);
    return store;
  } catch (error) {
    await store?.close();
    lease.session.drop();
    throw unusable(server, error);
  }
}

export function unusable({ url }: Server, error: unknown): UserError {
  if (error instanceof UserError) return error;
  return new UserError({
    code: "store-unusable",
    problem: `cannot use the store ${url}: ${messageOf(error)}`,
    cure: "check KUNTUR_DATABASE_URL and KUNTUR_DATABASE_PASSWORD_FILE, and that the user owns the database",
  });
}

async function campaign(lease: Lease, options: LeadOptions): Promise<void> {
  const { server, log, migrations = MIGRATIONS } = options;
  let lastNews: string | undefined;
  const isNews = (news: string): boolean => news !== lastNews && Boolean((lastNews = news));
  for (; ; await sleep(POLL_MS)) {
    try {
      const warnings = await prepareDatabase(lease.session, server.url, lease.limitMs);
      await schemaOf(lease.session, server.url, migrations, lease.limitMs);
      const rival = await lease.claim();
      if (!rival) {
        for (const warning of warnings) log.warn({ warning }, "the database's settings put jobs at risk");
        return;
      }
      if (isNews(rival.leader)) log.info(rival, "standing by");
    } catch (error) {
      if (!mayPass(error)) throw error;
      const problem = messageOf(error);
      if (isNews(problem)) log.warn({ database: server.url, problem }, "waiting for the database");
    }
    options.waiting();
  }
}
