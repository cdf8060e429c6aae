import { existsSync, lstatSync } from "node:fs";
import { resolve } from "node:path";
import { UserError } from "../base/errors.ts";
import { usageError } from "../cli/arguments.ts";
import { defineCommand } from "../cli/command.ts";
import { JSON_OPTION, printResult } from "../cli/json.ts";
import { loadConfig } from "../host/config.ts";
import { writeBackup } from "../store/backup/file.ts";
import { sqliteSnapshot } from "../store/sqlite-snapshot.ts";
import { claimStore } from "./one-store.ts";
import { databaseServerOf, sqlitePathOf } from "./store-location.ts";

export const command = defineCommand({
  summary: "Write the queue, history, orders, usage and tokens to a file, as they stand at one moment",
  operands: "FILE",
  details:
    "Run it on a manager's machine, as the manager's account or root. The pool may be running. " +
    "The file holds the pool's key and users' environments, so it gets mode 600.",
  options: {
    force: { help: "Replace the file if it exists" },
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
    const { jobs, pastJobs } = await writeBackup(file, snapshot);
    const text = `Wrote ${file}, with ${jobs} in the queue and ${pastJobs} in the history.\n`;
    return printResult(args, { file, jobs, pastJobs }, text);
  },
});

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
