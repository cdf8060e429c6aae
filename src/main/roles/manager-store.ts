import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isoTime } from "../../base/clock.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { type Log, silentLog } from "../../base/log.ts";
import type { Config } from "../../languages/config/index.ts";
import { listenLocally } from "../../net/local-socket.ts";
import { Port } from "../../net/port.ts";
import { ensureFolder } from "../../os/folders.ts";
import { isPersonalPool, isPoolAccount } from "../../os/pool-account.ts";
import { storeMemoryOf } from "../../os/store-memory.ts";
import { bootId } from "../../os/system.ts";
import { managerAddress, networkAddressOf, ownManagerOf } from "../../protocol/addresses.ts";
import { MANAGER_AWAY } from "../../protocol/link.ts";
import { receive } from "../../protocol/serving.ts";
import { writeBackup } from "../../store/backup/file.ts";
import { writeRescue } from "../../store/backup/rescue.ts";
import { stateOf, storeLost } from "../../store/identity.ts";
import type { Server } from "../../store/postgres/session.ts";
import { type Ballast, withReserve } from "../../store/reserve.ts";
import { sqliteSnapshot } from "../../store/sqlite/snapshot.ts";
import { openSqliteStore, sqliteBallast, statOf } from "../../store/sqlite/store.ts";
import type { Batch, Change, Store } from "../../store/store.ts";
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

// When the store is lost, the manager saves what it holds, notes the loss and exits. The next one finds the note, and
// tells every caller. It holds no lock or lease, so `kuntur restore` can work meanwhile.

const POLL_MS = 1000;

function rescuePath(folder: string, atMs: number): string {
  mkdirSync(folder, { recursive: true, mode: 0o755 });
  return join(folder, `kuntur-rescued-${isoTime(atMs).replaceAll(/[-:]/g, "")}.gz`);
}

export async function rescue(
  config: Config,
  log: Log,
  loss: UserError,
  state: Batch,
  notes: StoreNotes,
): Promise<void> {
  log.error({ problem: loss.message }, "the store is lost, so nothing more is acknowledged");
  notes.noteLoss(loss.complaint);
  for (const folder of [config.string("SPOOL"), config.string("LOG")]) {
    try {
      const file = rescuePath(folder, Date.now());
      const what = (await writeRescue(file, state, notes.store)) ? "all that it held" : "all but the history";
      const { complaint, message } = storeLost(
        `${loss.complaint.problem}. The manager has saved ${what} in ${file}`,
        `run \`kuntur restore --force --skip-clusters 0 ${file}\` on the manager's machine`,
      );
      notes.noteLoss(complaint);
      return log.error({ problem: message }, "saved the pool's state");
    } catch (error) {
      log.error({ problem: messageOf(error) }, "cannot save the pool's state");
    }
  }
}

/** Of a SQLite file that is found damaged at the start, all but part of the history can often still be read. */
export async function salvage(config: Config, loss: UserError): Promise<UserError> {
  const path = sqlitePathOf(config);
  const { problem } = loss.complaint;
  if (!problem.startsWith(`the store ${path} is damaged`) || problem.includes("kuntur-rescued")) return loss;
  try {
    const file = rescuePath(config.string("SPOOL"), statOf(path)?.mtimeMs ?? 0);
    await writeBackup(file, sqliteSnapshot(path, { toleratesHistoryDamage: true }));
    return storeLost(
      `${problem}. What could still be read of it is in ${file}`,
      "run `kuntur restore --force FILE` on the manager's machine, with that file or the latest backup",
    );
  } catch {
    return loss;
  }
}

/** Refuses callers until the store, or the machine's memory of it, has changed. A new process must then look again. */
export async function refuseCallers(config: Config, log: Log, loss: UserError, listening: () => void): Promise<void> {
  const before = await fingerprintOf(config);
  const hasChanged = async (): Promise<boolean> => ((await fingerprintOf(config)) ?? before) !== before;
  log.error({ problem: loss.message }, "the store is lost, so every caller is refused");
  await listenLocally(
    managerAddress(ownManagerOf(config)),
    (uid) => isPoolAccount(config, uid),
    (link) =>
      receive(link, silentLog, async () => {
        throw (await hasChanged()) ? new UserError({ code: MANAGER_AWAY, problem: "it is starting" }) : loss;
      }),
  );
  if (!isPersonalPool(config))
    await refuseOtherMachines(config).catch((error: unknown) =>
      log.warn({ problem: messageOf(error) }, "cannot tell other machines"),
    );
  listening();
  while (!(await hasChanged())) await sleep(POLL_MS);
}

async function refuseOtherMachines(config: Config): Promise<void> {
  const { port } = networkAddressOf(ownManagerOf(config));
  if (port === 0) return;
  const { showForeignCertificate } = await import("../../net/foreign-tls.ts");
  await new Port(config, silentLog, { tls: showForeignCertificate }).listen(port, "COLLECTOR_HOST");
}

/** Returns nothing if the store cannot be taken just now. */
async function fingerprintOf(config: Config): Promise<string | undefined> {
  const server = databaseServerOf(config);
  const file = server ? undefined : statOf(sqlitePathOf(config));
  const store = server
    ? await (await import("../../store/postgres/snapshot.ts")).fingerprintOf(server)
    : `${file?.ino} ${file?.size} ${file?.mtimeMs}`;
  return store === undefined ? undefined : `${store} ${storeMemoryOf(config).recall().join()}`;
}
