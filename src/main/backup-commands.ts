import { randomUUID } from "node:crypto";
import { existsSync, lstatSync } from "node:fs";
import { resolve } from "node:path";
import { isoTime } from "../base/clock.ts";
import { messageOf, UserError } from "../base/errors.ts";
import { silentLog } from "../base/log.ts";
import { JSON_OPTION, narrator, printResult } from "../cli/json.ts";
import { defineCommand, usageError } from "../client/command.ts";
import { SKIPPED_CLUSTERS } from "../core/queue/cluster-ids.ts";
import type { Config } from "../languages/config/index.ts";
import { loadConfig } from "../os/config.ts";
import { ensureFolder } from "../os/folders.ts";
import { adoptStore, storeMemoryOf } from "../os/store-memory.ts";
import { ownManagerOf } from "../protocol/addresses.ts";
import { checkBackup, readBackup, writeBackup } from "../store/backup/file.ts";
import { type Restored, restore } from "../store/backup/restore.ts";
import { derivedId, isStoreLoss, noteRow, type StoreState } from "../store/identity.ts";
import { MIGRATIONS } from "../store/migrations.ts";
import { sqliteSnapshot } from "../store/sqlite/snapshot.ts";
import { openSqliteStore } from "../store/sqlite/store.ts";
import type { Batch, ReplaceableStore } from "../store/store.ts";
import { claimStore, databaseServerOf, sqlitePathOf, storeNameOf } from "./store-location.ts";
import { ExpectedStore, readAftermath } from "./store-notes.ts";

export const backupCommand = defineCommand({
  summary: "Write a consistent snapshot of the queue, history, orders, usage and tokens to a file",
  operands: "FILE",
  details:
    "Run it on a manager's machine, as the manager's account or root. The pool may be running. " +
    "The file holds the pool's key and users' environments, so it gets mode 600.",
  options: {
    force: { help: "Replace the file if it exists" },
    "as-is": { help: "Back the store up even if it is empty, another pool's, or older than this machine last saw it" },
    sqlite: { help: "Read the SQLite store in SPOOL, even if KUNTUR_DATABASE_URL is set" },
    ...JSON_OPTION,
  },
  async run(args) {
    const [file, ...others] = args.operands;
    if (!file || others.length > 0) throw usageError("name one file to write");
    const config = loadConfig({ subsystem: "COLLECTOR" });
    requireVacant(file, args.has("force"), sqlitePathOf(config));
    await claimStore(config);
    const server = args.has("sqlite") ? undefined : databaseServerOf(config);
    const snapshot = server
      ? (await import("../store/postgres/snapshot.ts")).postgresSnapshot(server)
      : sqliteSnapshot(sqlitePathOf(config));
    const { jobs, pastJobs } = await writeBackup(file, args.has("as-is") ? snapshot : checked(snapshot, config));
    const text = `Wrote ${file}, with ${jobs} in the queue and ${pastJobs} in the history.\n`;
    return printResult(args, { file, jobs, pastJobs }, text);
  },
});

/** A nightly backup of what is left of a lost store would replace the backup that is needed. */
async function* checked(snapshot: Iterable<Batch> | AsyncIterable<Batch>, config: Config): AsyncGenerator<Batch> {
  // Read ahead of the snapshot, since a manager that runs goes on taking notes.
  const expected = new ExpectedStore(config);
  const state: StoreState = { isUsed: false };
  const name = storeNameOf(config);
  const refusing = (check: () => unknown): void => {
    try {
      check();
    } catch (error) {
      if (!isStoreLoss(error)) throw error;
      const { complaint } = error;
      throw new UserError({ ...complaint, cure: `to back up what is there, add --as-is. Otherwise ${complaint.cure}` });
    }
  };
  for await (const batch of snapshot) {
    for (const row of batch.changes) refusing(() => noteRow(state, row, name));
    yield batch;
  }
  refusing(() => expected.require(state));
}

function requireVacant(file: string, mayReplace: boolean, storePath: string): void {
  const refuse = (problem: string, cure: string): never => {
    throw new UserError({ code: "file-exists", problem: `${file} ${problem}`, cure });
  };
  if (resolve(file).replace(/(-wal|-shm|\.lock|\.reserve)$/, "") === resolve(storePath))
    refuse("is part of the store", "name another file");
  if (!existsSync(file)) return;
  if (!lstatSync(file).isFile()) refuse("is not a plain file", "name another");
  if (!mayReplace) refuse("exists", "name another file, or add --force to replace it");
}

const MAX_SKIPPED_CLUSTERS = 1e9;
const LEASE_MS = 10_000;

export const restoreCommand = defineCommand({
  summary: "Restore the store from a backup",
  operands: "FILE",
  details:
    "Run it on a manager's machine while every manager is stopped, or has lost its store. A backup of SQLite can be restored to PostgreSQL, and the reverse. " +
    "The store is replaced whole, or left as it was.",
  options: {
    force: { help: "Replace a store that has been used" },
    "skip-clusters": {
      help: `Leave this many cluster ids unused, for those handed out since the backup; by default ${SKIPPED_CLUSTERS}`,
      values: ["N"],
    },
    check: { help: "Only read the file, and say what it holds" },
    ...JSON_OPTION,
  },
  async run(args) {
    const [file, ...others] = args.operands;
    if (!file || others.length > 0) throw usageError("name one file to read");
    const skippedClusters = args.integer("skip-clusters", 0) ?? SKIPPED_CLUSTERS;
    if (skippedClusters > MAX_SKIPPED_CLUSTERS) throw usageError(`skip at most ${MAX_SKIPPED_CLUSTERS} clusters`);
    const { takenAtMs, jobs, pastJobs } = await checkBackup(file);
    const backup = { file, takenAt: isoTime(takenAtMs), jobs, pastJobs };
    narrator(args)(`${file} is from ${backup.takenAt}, with ${jobs} in the queue and ${pastJobs} in the history.\n`);
    if (args.has("check")) return printResult(args, backup, "");

    const config = loadConfig({ subsystem: "COLLECTOR" });
    await claimStore(config);
    const name = storeNameOf(config);
    const [known] = storeMemoryOf(config).recall();
    const store = await takeStore(config, narrator(args));
    const fill = async (): Promise<Restored> => {
      const restored = await restore(store, readBackup(file), {
        name,
        skippedClusters,
        mayOverwrite: args.has("force"),
        defaultId: known ?? derivedId(ownManagerOf(config)),
        aftermath: readAftermath(config),
      });
      adoptStore(config, restored.storeId);
      return restored;
    };
    const restored = await fill()
      .catch((error: unknown) => {
        if (error instanceof UserError && !isStoreLoss(error)) throw error;
        const cure =
          "check that the store can be reached and its disk has room, and restore again. If the database is damaged, first drop the schema kuntur";
        throw new UserError({
          code: "restore-failed",
          problem: `cannot fill ${name}: ${messageOf(error).split("\n")[0]}`,
          cure,
        });
      })
      .finally(() => store.close());
    const { storeId, nextCluster, unrevokedTokens, completedJobs } = restored;
    const lines = [
      `Restored it to ${name}. The next cluster will be ${nextCluster}.`,
      completedJobs > 0 && `Jobs that have completed since the backup, and will not run again: ${completedJobs}.`,
      unrevokedTokens > 0 &&
        `Valid tokens: ${unrevokedTokens}. Revoke again any that a manager on another machine revoked since the backup.`,
      known !== undefined &&
        known !== storeId &&
        `This machine belonged to the store ${known}, and now belongs to ${storeId}. Other machines of the old store refuse the new one.`,
    ];
    return printResult(args, { ...backup, store: name, ...restored }, `${lines.filter(Boolean).join("\n")}\n`);
  },
});

/** Locks the store as a manager would, so no manager can start meanwhile. */
async function takeStore(config: Config, tell: (text: string) => void): Promise<ReplaceableStore> {
  const server = databaseServerOf(config);
  if (!server) {
    ensureFolder(config, "SPOOL");
    return openSqliteStore(sqlitePathOf(config), MIGRATIONS, (path) => tell(`Moved the damaged store to ${path}.\n`));
  }
  const { leadPostgresStore } = await import("../store/postgres/leadership.ts");
  return leadPostgresStore({
    server,
    log: silentLog,
    name: `kuntur restore, process ${process.pid}`,
    seat: randomUUID(),
    leaseMs: LEASE_MS,
    lost() {},
    waiting(cause) {
      if ("problem" in cause) throw new Error(cause.problem);
      throw new UserError({
        code: "store-in-use",
        problem: `the store ${server.url} is in use by ${cause.leader}`,
        cure: "stop every manager, standbys first; the lease of one that was killed lasts some seconds more",
      });
    },
  });
}
