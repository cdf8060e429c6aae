import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { ensureFolder } from "../../host/folders.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Server } from "../../store/postgres/session.ts";
import { type Ballast, withReserve } from "../../store/reserve.ts";
import { sqliteBallast } from "../../store/sqlite-ballast.ts";
import { openSqliteStore } from "../../store/sqlite-store.ts";
import type { Store } from "../../store/store.ts";
import { databaseServerOf, sqlitePathOf } from "../store-location.ts";

const ROOM_POLL_MS = 500;

interface Watcher {
  /** There is a wait ahead, of any length. */
  waiting(): void;
  lost(why: string): void;
}

/** Resolves when this manager is the one that may use the store. */
export async function acquireStore(config: Config, log: Log, watcher: Watcher): Promise<Store> {
  const server = databaseServerOf(config);
  const reserveMiB = within(config, "KUNTUR_STORE_RESERVE", config.integer("KUNTUR_STORE_RESERVE"), 0, 4096);
  const [store, ballast] = await (server
    ? leadOn(server, config, log, watcher, reserveMiB)
    : openInSpool(config, log, watcher, reserveMiB));
  return withReserve(store, ballast, log, () => watcher.waiting());
}

async function openInSpool(config: Config, log: Log, watcher: Watcher, reserveMiB: number): Promise<[Store, Ballast]> {
  ensureFolder(config, "SPOOL");
  const path = sqlitePathOf(config);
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
  const store = await leadPostgresStore({ server, log, name, seat: seatOf(config), leaseMs, ...watcher });
  await refuseToStrand(sqlitePathOf(config), store);
  return [store, store.ballastOf(reserveMiB)];
}

/** A manager that began afresh would have the agents kill every job of the pool that SQLite holds. */
async function refuseToStrand(sqlitePath: string, store: Store): Promise<void> {
  let isNew = true;
  await store.scan("counters", () => {
    isNew = false;
  });
  if (!isNew || !existsSync(sqlitePath)) return;
  await store.close();
  throw new UserError({
    code: "store-not-moved",
    problem: `KUNTUR_DATABASE_URL names an empty database, while ${sqlitePath} holds a pool`,
    cure: "move it with `kuntur backup --sqlite FILE` and `kuntur restore --skip-clusters 0 FILE`, or delete that file to begin afresh",
  });
}

/** This process has the lock on its pid file, so whoever had the same file since the machine started is dead. */
function seatOf(config: Config): string {
  const { dev, ino } = statSync(join(config.string("LOCK"), "kuntur-manager.pid"), { bigint: true });
  return `${readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim()} ${dev} ${ino}`;
}

function within(config: Config, knob: string, value: number, least: number, most: number): number {
  if (value >= least && value <= most) return value;
  const cure = `give it a value from ${least} to ${most}`;
  throw new UserError({ code: "bad-value", problem: `${knob} is ${value}`, cure, at: config.originOf(knob) });
}
