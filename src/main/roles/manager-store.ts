import { closeSync, openSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { ensureFolder } from "../../host/folders.ts";
import type { Config } from "../../languages/config/index.ts";
import { openSqliteStore } from "../../store/sqlite-store.ts";
import type { Store } from "../../store/store.ts";
import { databaseServerOf, sqlitePathOf } from "../store-location.ts";

interface Watcher {
  /** There is a wait ahead, of any length. */
  waiting(): void;
  lost(why: string): void;
}

/** Resolves when this manager is the one that may use the store. */
export async function acquireStore(config: Config, log: Log, watcher: Watcher): Promise<Store> {
  const server = databaseServerOf(config);
  if (!server) {
    ensureFolder(config, "SPOOL");
    // Jobs' ads hold users' environments, which only ALLOW_READ may give away.
    closeSync(openSync(sqlitePathOf(config), "a", 0o600));
    return openSqliteStore(sqlitePathOf(config));
  }
  const { leadPostgresStore } = await import("../../store/postgres/leadership.ts");
  const name = `${config.string("FULL_HOSTNAME")}, process ${process.pid}`;
  return leadPostgresStore({ server, log, name, seat: seatOf(config), leaseMs: leaseMsOf(config), ...watcher });
}

/** This process has the lock on its pid file, so whoever had the same file since the machine started is dead. */
function seatOf(config: Config): string {
  const { dev, ino } = statSync(join(config.string("LOCK"), "kuntur-manager.pid"), { bigint: true });
  return `${readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim()} ${dev} ${ino}`;
}

function leaseMsOf(config: Config): number {
  const knob = "KUNTUR_LEADER_LEASE";
  const seconds = config.number(knob);
  if (seconds >= 1 && seconds <= 3600) return 1000 * seconds;
  const cure = "give it from 1 to 3600 seconds";
  throw new UserError({ code: "bad-lease", problem: `${knob} is ${seconds}`, cure, at: config.originOf(knob) });
}
