import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { idIn } from "../identity.ts";
import type { Migration } from "../migrations.ts";
import { parseBody } from "../store.ts";
import { type Candidate, Lease } from "./lease.ts";
import { MIGRATIONS } from "./migrations.ts";
import { lossIn, migrate, prepareDatabase, schemaOf } from "./schema.ts";
import { mayPass, type Server } from "./session.ts";
import { IDENTITY } from "./statements.ts";
import { PostgresStore } from "./store.ts";

/** Another manager leads, or the database is away. */
type Obstacle = { readonly leader: string } | { readonly problem: string };

export interface LeadOptions extends Candidate {
  readonly server: Server;
  readonly log: Log;
  readonly migrations?: readonly Migration[];
  /** The store has been used before, so it is a loss if the database is missing. */
  readonly isExpected?: boolean;
  /** Is told the store's identity while another manager leads. */
  follows?(id: string): void;
  /** Called when there is a new reason to wait. It may throw, to give up. */
  waiting(obstacle: Obstacle): void;
  /** The store commits nothing more, and the manager must go. */
  lost(why: string): void;
}

const POLL_MS = 250;

/** Waits for as long as it takes to lead, and then gives the store. Rejects if waiting cannot help. */
export async function leadPostgresStore(options: LeadOptions): Promise<PostgresStore> {
  const { server, log, migrations = MIGRATIONS } = options;
  const lease = new Lease(server, options);
  let store: PostgresStore | undefined;
  try {
    await campaign(lease, options);
    store = new PostgresStore(server.url, lease, log, (why) => options.lost(why));
    await migrate(store.writer, server.url, lease.holder, migrations);
    return store;
  } catch (error) {
    await store?.close();
    lease.session.drop();
    throw (options.isExpected && lossIn(server.url, error)) || unusable(server, error);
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
  const { server, log } = options;
  let id: string | undefined;
  for (let last: Obstacle | undefined; ; await sleep(POLL_MS)) {
    const obstacle = await stand(lease, options);
    if (!obstacle) return;
    if ("leader" in obstacle && options.follows && !id) {
      const [row] = await lease.session.query<{ body: string }>(IDENTITY, lease.limitMs).catch(() => []);
      id = idIn(parseBody(row?.body ?? ""));
      if (id) options.follows(id);
    }
    if (JSON.stringify(obstacle) === JSON.stringify(last)) continue;
    last = obstacle;
    if ("leader" in obstacle) log.info(obstacle, "standing by");
    else log.warn({ database: server.url, ...obstacle }, "waiting for the database");
    options.waiting(obstacle);
  }
}

async function stand(
  lease: Lease,
  { server, log, migrations = MIGRATIONS }: LeadOptions,
): Promise<Obstacle | undefined> {
  try {
    const warnings = await prepareDatabase(lease.session, server.url, lease.limitMs);
    // A manager that could not read the store must not take it from one that can.
    await schemaOf(lease.session, server.url, migrations, lease.limitMs);
    const rival = await lease.claim();
    if (!rival) for (const warning of warnings) log.warn({ warning }, "the database's settings put jobs at risk");
    return rival;
  } catch (error) {
    if (mayPass(error)) return { problem: messageOf(error) };
    throw error;
  }
}
