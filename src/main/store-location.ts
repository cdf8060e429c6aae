import { lookup } from "node:dns/promises";
import { copyFileSync, existsSync, mkdtempSync, readFileSync, rmSync, statSync } from "node:fs";
import { networkInterfaces, tmpdir } from "node:os";
import { join } from "node:path";
import { attempt, messageOf, UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";
import { connectLocally } from "../net/local-socket.ts";
import { runsHere } from "../net/reach.ts";
import { hostNameFileOf } from "../os/config.ts";
import { readSupervisorAddress } from "../os/daemon/address.ts";
import { runsElsewhere, StoreHost } from "../os/daemon/store-host.ts";
import { replaceDurably } from "../os/durable-file.ts";
import { ensureFolder } from "../os/folders.ts";
import { holderOf } from "../os/pid-file.ts";
import { isPoolAccount, standsAlone, supervisorPidFile } from "../os/pool-account.ts";
import { hostOf, managersOf, networkAddressOf, ownNamesOf } from "../protocol/addresses.ts";
import type { Server } from "../store/postgres/session.ts";
import { parseDatabaseUrl } from "../store/postgres/url.ts";
import { type Database, openDatabase } from "../store/sqlite/driver.ts";

const URL_KNOB = "KUNTUR_DATABASE_URL";
const PASSWORD_KNOB = "KUNTUR_DATABASE_PASSWORD_FILE";

export function sqlitePathOf(config: Config): string {
  return join(config.string("SPOOL"), "kuntur.sqlite");
}

/** For messages. */
export function storeNameOf(config: Config): string {
  return databaseServerOf(config)?.url ?? sqlitePathOf(config);
}

/** The PostgreSQL server, if the store is on one. Errors never quote the URL, in case it has a password. */
export function databaseServerOf(config: Config): Server | undefined {
  const url = config.get(URL_KNOB);
  if (!url) return undefined;
  try {
    parseDatabaseUrl(url);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    const { complaint } = error;
    throw new UserError({ ...complaint, problem: `${URL_KNOB} ${complaint.problem}`, at: config.originOf(URL_KNOB) });
  }
  return { url, password: () => readPassword(config) };
}

function readPassword(config: Config): string {
  const path = config.get(PASSWORD_KNOB);
  try {
    if (!path) throw new Error("it is not set");
    if (statSync(path).mode & 0o007) throw new Error(`${path} is open to everyone`);
    return readFileSync(path, "utf8").replace(/^\uFEFF|[\r\n]+$/g, "");
  } catch (error) {
    throw new UserError({
      code: "bad-password-file",
      problem: `the database wants a password, and ${PASSWORD_KNOB} gives none: ${messageOf(error)}`,
      cure: "name a file of mode 600 that holds the password and belongs to the manager's account",
      at: config.originOf(PASSWORD_KNOB),
    });
  }
}

// What daemons check as they start, so that a pool without PostgreSQL has only one store, used by only one host.

/** Undefined if this machine has no store in a file. */
export async function claimStore(config: Config): Promise<StoreHost | undefined> {
  if (!hasSqliteStore(config)) return undefined;
  ensureFolder(config, "SPOOL");
  const host = new StoreHost(sqlitePathOf(config));
  if (host.isUnaccountedFor && standsAlone(config)) refuseIfLeftRunning(config);
  await host.claim();
  return host;
}

/**
 * A copy of a running pool's folder names that pool's supervisor and jobs. Its agent would kill those jobs as orphans, and
 * run them again over their own output.
 */
export async function refuseCopyOfRunningPool(config: Config): Promise<void> {
  const isHeld = (): boolean => holderOf(supervisorPidFile(config)) !== undefined;
  try {
    if (isHeld() || !existsSync(supervisorPidFile(config))) return;
    (await connectLocally(readSupervisorAddress(config), (uid) => isPoolAccount(config, uid))).socket.destroy();
    if (isHeld()) return;
  } catch {
    // No such supervisor runs.
    return;
  }
  throw new UserError({
    code: "copy-of-running-pool",
    problem: `${config.string("LOCAL_DIR")} is a copy of the folder of a pool that is still running`,
    cure: "stop that pool first, or give this one an empty folder with KUNTUR_HOME or LOCAL_DIR",
  });
}

/**
 * Jobs belong to an access point and to a user at a domain, and both are named after the host. So a personal pool keeps
 * the name that it began with, whatever its laptop is called later.
 */
export function keepHostName(config: Config): void {
  if (!standsAlone(config) || !hasSqliteStore(config) || config.get("NETWORK_HOSTNAME")) return;
  const present = config.string("FULL_HOSTNAME");
  const names = hostNamesIn(sqlitePathOf(config));
  const name = names.includes(present) ? present : (names[0] ?? present);
  // On a full disk the pool starts all the same, and the next start tries again.
  attempt(() => replaceDurably(hostNameFileOf(config.string("LOCAL_DIR")), `${name}\n`));
}

function hasSqliteStore(config: Config): boolean {
  return runsHere(config, "COLLECTOR") && !config.get("KUNTUR_DATABASE_URL");
}

/** Each manager would lead, with a queue of its own, and have the agents kill the jobs of the other. */
export async function requireFirstManager(config: Config): Promise<void> {
  if (!hasSqliteStore(config)) return;
  const managers = managersOf(config);
  const [first] = managers;
  if (managers.every((manager) => manager === first)) return;
  const own = await ownManagersOf(config, managers);
  if (own.includes(first)) return;
  const standing =
    own.length > 0 ? `this machine is ${own[0]}` : "none of them is a name or an address of this machine";
  throw new UserError({
    code: "standby-without-database",
    problem: `COLLECTOR_HOST lists several managers, but without PostgreSQL only the first, ${first}, can run, and ${standing}`,
    cure:
      "set KUNTUR_DATABASE_URL on every manager for a standby; or take COLLECTOR and NEGOTIATOR out of this machine's " +
      "DAEMON_LIST; or, if this is the only manager, list it alone",
    at: config.originOf("COLLECTOR_HOST"),
  });
}

/** The entries with the machine's own names or address or, failing that, with any of its addresses. */
async function ownManagersOf(config: Config, managers: readonly string[]): Promise<string[]> {
  const entries = await Promise.all(
    managers.map(async (manager) => {
      const { host, port } = networkAddressOf(manager);
      const found = config.boolean("NO_DNS") ? [] : await lookup(host, { all: true }).catch(() => []);
      return { manager, port, names: [host, ...found.map(({ address }) => address)] };
    }),
  );
  const among = (names: readonly string[]): typeof entries =>
    entries.filter((entry) => names.some((name) => entry.names.includes(name.toLowerCase())));
  const interfaces = Object.values(networkInterfaces()).flatMap((all = []) => all.map(({ address }) => address));
  const named = among(ownNamesOf(config));
  const here = named.length > 0 ? named : among(interfaces);
  // This is how HTCondor tells apart the collectors of one machine.
  const port = Number(/(?:^|\s)-p\w*\s+(\d+)/.exec(config.string("COLLECTOR_ARGS"))?.[1]);
  const atPort = here.filter((entry) => entry.port === port);
  return (atPort.length > 0 ? atPort : here).map(({ manager }) => manager);
}

/** Release 0.1 leaves no mark of its host. It leaves a pid file while it runs, and the host's name in the store. */
function refuseIfLeftRunning(config: Config): void {
  const pidFile = supervisorPidFile(config);
  const isHere = [pidFile, join(config.string("LOCK"), "kuntur-manager.pid")].some((file) => holderOf(file));
  if (isHere || !existsSync(pidFile) || existsSync(hostNameFileOf(config.string("LOCAL_DIR")))) return;
  const store = sqlitePathOf(config);
  const names = hostNamesIn(store);
  if (names[0] === undefined || names.includes(config.string("FULL_HOSTNAME"))) return;
  throw runsElsewhere(store, names[0], `; if it has crashed there, delete ${pidFile}`);
}

/** The hosts that the queue's jobs were submitted on, the latest first, or else that of the last past job, or its machines. */
function hostNamesIn(store: string): string[] {
  if (!existsSync(store)) return [];
  let database: Database | undefined;
  let folder: string | undefined;
  try {
    // Even a reader changes a store's files, and another host may be using them.
    folder = mkdtempSync(join(tmpdir(), "kuntur-"));
    for (const suffix of ["-wal", ""])
      if (existsSync(store + suffix)) copyFileSync(store + suffix, `${folder}/copy${suffix}`);
    database = openDatabase(`${folder}/copy`);
    for (const query of [
      "SELECT body ->> 'accessPoint' AS name FROM clusters GROUP BY name ORDER BY max(cluster) DESC",
      "SELECT access_point AS name FROM history ORDER BY serial DESC LIMIT 1",
      "SELECT name FROM machines ORDER BY body ->> 'joinedAtMs' DESC",
    ]) {
      const rows = database.prepare(query).all() as { name: string }[];
      if (rows.length > 0) return rows.map(({ name }) => name.slice(-hostOf(name).length));
    }
  } catch {
    // The manager says what is wrong with a store.
  } finally {
    database?.close();
    if (folder) rmSync(folder, { recursive: true, force: true });
  }
  return [];
}
