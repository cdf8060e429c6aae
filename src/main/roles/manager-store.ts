import { randomBytes } from "node:crypto";
import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import type { Config } from "../../languages/config/index.ts";
import { ensureFolder } from "../../os/folders.ts";
import { storeMemoryOf } from "../../os/store-memory.ts";
import { bootId } from "../../os/system.ts";
import { stateOf } from "../../store/identity.ts";
import type { Server } from "../../store/postgres/session.ts";
import { type Ballast, withReserve } from "../../store/reserve.ts";
import { openSqliteStore, sqliteBallast, statOf } from "../../store/sqlite/store.ts";
import type { Change, Store } from "../../store/store.ts";
import { databaseServerOf, sqlitePathOf, storeNameOf } from "../store-location.ts";
import { ExpectedStore, readProgress, StoreNotes } from "../store-notes.ts";

const ROOM_POLL_MS = 500;

interface Watcher {
  /** Called before a wait that may be of any length. */
  waiting(): void;
  lost(why: string): void;
}

/** Resolves when this manager is the one that may use the store. Throws `storeLost` unless it is the one that this machine knows. */
export async function acquireStore(config: Config, log: Log, watcher: Watcher): Promise<StoreNotes> {
  const server = databaseServerOf(config);
  const reserveMiB = within(config, "KUNTUR_STORE_RESERVE", config.integer("KUNTUR_STORE_RESERVE"), 0, 4096);
  const [store, ballast] = await (server
    ? leadOn(server, config, log, watcher, reserveMiB)
    : openInSpool(config, log, watcher, reserveMiB));
  const reserved = withReserve(store, ballast, log, () => watcher.waiting());
  try {
    return new StoreNotes(config, log, reserved, await identify(config, log, reserved));
  } catch (error) {
    await reserved.close();
    throw error;
  }
}

/** Gives the store an identity if it has none, and has this machine remember it. */
async function identify(config: Config, log: Log, store: Store): Promise<string> {
  const state = await stateOf(store, storeNameOf(config));
  if (!state.isUsed) refuseToStrand(config);
  const id = new ExpectedStore(config).require(state) ?? randomBytes(8).toString("hex");
  // Files are named after cluster ids, so these are not used again even by a pool that begins afresh.
  const cluster = readProgress(config)?.cluster ?? 0;
  const changes: Change[] = [];
  if (!state.id) changes.push({ table: "identity", key: ["store"], body: { id } });
  if (cluster > (state.cluster ?? 0)) changes.push({ table: "counters", key: ["cluster"], body: cluster });
  if (changes.length > 0) await store.commit({ changes, history: [] });
  storeMemoryOf(config, log).remember(id);
  log.info({ store: id }, state.isUsed ? "opened the store" : "made a new store");
  return id;
}

async function openInSpool(config: Config, log: Log, watcher: Watcher, reserveMiB: number): Promise<[Store, Ballast]> {
  ensureFolder(config, "SPOOL");
  const path = sqlitePathOf(config);
  // Opening it would make a new one, and delete what is left of the old one's log.
  const file = statOf(path);
  if (!file?.size) new ExpectedStore(config).refuse(file ? "is empty" : "is missing");
  const ballast = sqliteBallast(path, reserveMiB);
  for (let failures = 0; ; failures++) {
    try {
      return [openSqliteStore(path), ballast];
    } catch (error) {
      if (!ballast.meansFull(error)) throw error;
      await ballast.release();
      if (failures === 0) continue;
      if (failures === 1) log.error({ problem: messageOf(error) }, "waiting for room to open the store");
      watcher.waiting();
      await sleep(ROOM_POLL_MS);
    }
  }
}

async function leadOn(
  server: Server,
  config: Config,
  log: Log,
  watcher: Watcher,
  reserveMiB: number,
): Promise<[Store, Ballast]> {
  const { leadPostgresStore } = await import("../../store/postgres/leadership.ts");
  const name = `${config.string("FULL_HOSTNAME")}, process ${process.pid}`;
  const leaseMs = 1000 * within(config, "KUNTUR_LEADER_LEASE", config.number("KUNTUR_LEADER_LEASE"), 1, 3600);
  const memory = storeMemoryOf(config, log);
  const isExpected = memory.recall().length > 0;
  const follows = (id: string): void => {
    if (memory.recall().length === 0) memory.remember(id);
  };
  const store = await leadPostgresStore({
    server,
    log,
    name,
    seat: seatOf(config),
    leaseMs,
    isExpected,
    follows,
    ...watcher,
  });
  return [store, store.ballastOf(reserveMiB)];
}

/** A manager that began afresh would have the agents kill every job of the pool that SQLite holds. */
function refuseToStrand(config: Config): void {
  const sqlitePath = sqlitePathOf(config);
  if (!databaseServerOf(config) || !existsSync(sqlitePath) || new ExpectedStore(config).loss) return;
  throw new UserError({
    code: "store-not-moved",
    problem: `KUNTUR_DATABASE_URL names an empty database, while ${sqlitePath} holds a pool`,
    cure: "move it with `kuntur backup --sqlite FILE` and `kuntur restore --skip-clusters 0 FILE`, or to begin afresh delete that file and run `kuntur forget-store`",
  });
}

/** This process has the lock on its pid file, so whoever had the same file since the machine started is dead. */
function seatOf(config: Config): string {
  const { dev, ino } = statSync(join(config.string("LOCK"), "kuntur-manager.pid"), { bigint: true });
  return `${bootId()} ${dev} ${ino}`;
}

function within(config: Config, knob: string, value: number, least: number, most: number): number {
  if (value >= least && value <= most) return value;
  const cure = `give it a value from ${least} to ${most}`;
  throw new UserError({ code: "bad-value", problem: `${knob} is ${value}`, cure, at: config.originOf(knob) });
}
