import { cpSync, existsSync, readdirSync } from "node:fs";
import { messageOf, UserError } from "../../base/errors.ts";
import { defineCommand, usageError } from "../../client/command.ts";
import { QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import { adOf } from "../../protocol/pages.ts";
import { parseTarget } from "../jobs/targets.ts";
import { JSON_OPTION, printResult } from "../json.ts";
import { printable } from "../listing/text.ts";

const VERBS = ["dir", "list", "get"];

export const command = defineCommand({
  summary: "Show or copy the files that are kept for an evicted or checkpointed job",
  operands: "[dir | list | get] CLUSTER.PROC...",
  details:
    "dir, the default, prints the folder that holds them, list prints their names, and get copies them to a new folder " +
    "named after the job. It works on the jobs' access point, for their owner.",
  options: { ...JSON_OPTION, version: QUEUE_OPTIONS.version },
  async run(args) {
    const [first = ""] = args.operands;
    const isVerb = VERBS.includes(first.toLowerCase());
    const verb = isVerb ? first.toLowerCase() : "dir";
    const ids = args.operands.slice(Number(isVerb));
    const stray = ids.find((id) => !/^\d+\.\d+$/.test(id));
    if (stray !== undefined) throw usageError(`'${stray}' is not a job ID`, "write CLUSTER.PROC, such as 12.0");
    if (ids.length === 0) throw usageError("name a job, such as 12.0");
    const session = new Session(args);
    const queue = await session.queue();
    const { lastCheckpointOf } = await import("../../transfer/checkpoint-store.ts");
    const jobs: object[] = [];
    let [text, status] = ["", 0];
    for (const id of ids) {
      const job = { cluster: 0, proc: 0, ...parseTarget(id) };
      const ad = await adOf(queue, job, ["Owner", "GlobalJobId"]);
      if (!ad) throw new UserError({ code: "no-such-job", problem: `there is no job ${id}` });
      const owner = ad.string("Owner") ?? "";
      text += ids.length > 1 ? `${id} ` : "";
      try {
        const folder = lastCheckpointOf(session.config.string("SPOOL"), { ...job, owner }, ad.string("GlobalJobId"));
        const names = folder === undefined ? [] : readdirSync(folder).sort();
        jobs.push({ id, folder, names });
        if (folder === undefined) text += "No directory; job was never evicted.\n";
        else if (verb === "dir") text += `${folder}\n`;
        else if (verb === "list")
          text += (ids.length > 1 ? "\n" : "") + names.map((name) => `\t${printable(name)}\n`).join("");
        else text += copy(folder, id);
      } catch (error) {
        text += `Cannot ${verb === "get" ? "copy" : "read"} the files of ${owner}'s job: ${messageOf(error)}\n`;
        jobs.push({ id, problem: messageOf(error) });
        status = 1;
      }
    }
    printResult(args, { jobs }, text);
    return status;
  },
});

function copy(folder: string, target: string): string {
  if (existsSync(target)) return `Destination directory '${target}' exists, not modifying.\n`;
  cpSync(folder, target, { recursive: true, preserveTimestamps: true, verbatimSymlinks: true });
  return `Copied to '${target}'.\n`;
}
