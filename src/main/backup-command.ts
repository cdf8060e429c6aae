import { existsSync, lstatSync } from "node:fs";
import { resolve } from "node:path";
import { UserError } from "../base/errors.ts";
import { JSON_OPTION, printResult } from "../cli/json.ts";
import { defineCommand, usageError } from "../client/command.ts";
import type { Config } from "../languages/config/index.ts";
import { loadConfig } from "../os/config.ts";
import { writeBackup } from "../store/backup/file.ts";
import { noteRow, type StoreState } from "../store/identity.ts";
import { isStoreLoss } from "../store/loss.ts";
import { sqliteSnapshot } from "../store/sqlite/snapshot.ts";
import type { Batch } from "../store/store.ts";
import { claimStore } from "./one-store.ts";
import { databaseServerOf, sqlitePathOf, storeNameOf } from "./store-location.ts";
import { ExpectedStore } from "./store-notes.ts";

export const command = defineCommand({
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
