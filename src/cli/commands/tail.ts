import { setTimeout as sleep } from "node:timers/promises";
import { UserError } from "../../base/errors.ts";
import { defineCommand, print, usageError } from "../../client/command.ts";
import { QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import { adOf } from "../../protocol/pages.ts";
import type { Peek, Peeked } from "../../protocol/peeking.ts";
import { dagReportOf, JobFile, jobOf } from "../watch/job-file.ts";

const PAUSE_MS = 500;
const USUAL_BYTES = 1024;

const NOT_RUNNING = { waiting: "is not running", held: "is held", over: "has ended, or was never queued" };

export const command = defineCommand({
  summary: "Print the end of a running job's output",
  operands: "CLUSTER[.PROC] [FILE]...",
  details:
    "FILE may be any file in the job's working folder. With -follow nothing is skipped, and the command ends when the run does. " +
    "For a DAGMan job it shows the .dagman.out file. Only the job's owner and queue superusers may use it.",
  options: {
    maxbytes: {
      help: `Print this many bytes from the end of each file; by default ${USUAL_BYTES}`,
      values: ["COUNT"],
      shortest: 1,
    },
    "auto-retry": { help: "Wait for the job to start", shortest: 2 },
    follow: { help: "Keep printing what the job adds", shortest: 1 },
    "no-stdout": { help: "Leave out standard output", shortest: 2 },
    stderr: { help: "Print standard error instead", shortest: 1 },
    ...QUEUE_OPTIONS,
  },
  async run(args) {
    const job = jobOf(args);
    const wanted: Peek["file"][] = args.operands.slice(1).map((name) => ({ name }));
    if (args.has("stderr")) wanted.unshift("error");
    if (wanted.length === 0 && args.has("no-stdout")) throw usageError("-no-stdout leaves nothing to print");
    const queue = await new Session(args).queue();
    if (wanted.length === 0)
      wanted.push(dagReportOf(await adOf(queue, job, ["Iwd", "KunturDagReport"]))?.file ?? "output");
    const files = wanted.map(
      (file) => new JobFile(queue, job, file, print, args.integer("maxbytes", 0) ?? USUAL_BYTES),
    );
    const catchUp = async (): Promise<Peeked["state"]> => {
      let state: Peeked["state"] = "running";
      for (const file of files) state = await file.catchUp();
      return state;
    };

    let state = await catchUp();
    while (state === "waiting" && args.has("auto-retry")) state = await sleep(PAUSE_MS).then(catchUp);
    if (state !== "running") {
      const id = `${job.cluster}.${job.proc}`;
      const cure = state === "waiting" ? "add -auto-retry to wait for it" : `\`kuntur logs ${id}\` prints what it left`;
      throw new UserError({ code: "not-running", problem: `job ${id} ${NOT_RUNNING[state]}`, cure });
    }
    while (state === "running" && args.has("follow")) state = await sleep(PAUSE_MS).then(catchUp);
    return 0;
  },
});
