// When the store is lost, the manager saves what it holds, notes the loss and exits. The next one finds the note, and
// tells every caller. It holds no lock or lease, so `kuntur restore` can work meanwhile.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isoTime } from "../../base/clock.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { type Log, silentLog } from "../../base/log.ts";
import type { Config } from "../../languages/config/index.ts";
import { listenLocally } from "../../net/local-socket.ts";
import { Port } from "../../net/port.ts";
import { isPersonalPool, isPoolAccount } from "../../os/pool-account.ts";
import { storeMemoryOf } from "../../os/store-memory.ts";
import { managerAddress, networkAddressOf, ownManagerOf } from "../../protocol/addresses.ts";
import { MANAGER_AWAY } from "../../protocol/link.ts";
import { receive } from "../../protocol/serving.ts";
import { writeBackup } from "../../store/backup/file.ts";
import { writeRescue } from "../../store/backup/rescue.ts";
import { storeLost } from "../../store/loss.ts";
import { sqliteSnapshot } from "../../store/sqlite/snapshot.ts";
import { statOf } from "../../store/sqlite/store.ts";
import type { Batch } from "../../store/store.ts";
import { databaseServerOf, sqlitePathOf } from "../store-location.ts";
import type { StoreNotes } from "../store-notes.ts";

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
