import { randomUUID } from "node:crypto";
import { join, resolve } from "node:path";
import { defineCommand } from "../command.ts";
import { printable } from "../listing/text.ts";
import { print, printError } from "../output.ts";
import { QUEUE_OPTIONS, Session } from "../session.ts";
import { jobOf } from "../watch/job-file.ts";

export const command = defineCommand({
  summary: "Bring the folders that a job left on its machine",
  operands: "CLUSTER[.PROC] [PATH]...",
  details:
    "Without transfer_output_files, new folders do not return. The machine keeps them for a time, and kuntur why names " +
    "them. This brings them all, or just the paths given, to where the job's other output went. If a job is held because " +
    "its output cannot be delivered, a path can be any file of its sandbox.",
  options: {
    into: { values: ["FOLDER"], help: "Put them in this folder of the access point, which is made if it is missing" },
    force: { help: "Replace files that are there already" },
    name: QUEUE_OPTIONS.name,
    pool: QUEUE_OPTIONS.pool,
  },
  async run(args) {
    const into = args.value("into");
    const request = {
      kind: "fetchFolders" as const,
      ...jobOf(args),
      paths: args.operands.slice(1),
      into: into === undefined ? undefined : resolve(into),
      force: args.has("force"),
      key: randomUUID(),
    };
    const queue = await new Session(args).queue();
    for (;;) {
      const { fetched } = await queue.call(request);
      if (!fetched) continue;
      for (const name of fetched.names) print(`${printable(join(fetched.folder, name))}\n`);
      for (const entry of fetched.skipped) printError(`WARNING: not transferred: ${printable(entry)}\n`);
      return 0;
    }
  },
});
