import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, UserError } from "../../base/errors.ts";
import { readPiece } from "../../host/files/read-piece.ts";
import type { JobId } from "../../languages/joblog/index.ts";
import type { Peek, Peeked } from "../../protocol/peeking.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import { usageError } from "../arguments.ts";
import { defineCommand } from "../command.ts";
import type { Connection } from "../connection.ts";
import { adOf } from "../jobs/one-job.ts";
import { printable } from "../listing/text.ts";
import { print, printError } from "../output.ts";
import { QUEUE_OPTIONS, Session } from "../session.ts";
import { dagReportOf, JobFile, jobOf } from "../watch/job-file.ts";

const PAUSE_MS = 250;
const STREAMS = [
  { file: "output", attribute: "Out", show: print },
  { file: "error", attribute: "Err", show: printError },
] as const;

export const command = defineCommand({
  summary: "Print what a job has written to its standard output and error",
  operands: "CLUSTER[.PROC]",
  details:
    "While the job runs, that comes from its machine, and afterwards from the files that it names. Each stream goes to " +
    "this command's own. For a DAG's own job it prints the .dagman.out. The exit status is 1 if the job is held.",
  options: {
    follow: { help: "Wait for the job to start, and keep printing until it ends", shortest: 1 },
    name: QUEUE_OPTIONS.name,
    pool: QUEUE_OPTIONS.pool,
  },
  async run(args) {
    const job = jobOf(args);
    if (args.operands.length > 1) throw usageError("more than one job is named");
    const queue = await new Session(args).queue();
    const files = (await streamsOf(queue, job)).map(({ path, file, show }) => ({
      path,
      file: new JobFile(queue, job, file, show),
    }));
    const catchUp = async (): Promise<Peeked["state"]> => {
      const states = await Promise.all(files.map(({ file }) => file.catchUp()));
      return states.at(-1) ?? "over";
    };

    let state = await catchUp();
    if (state === "waiting") printError(`${await summaryOf(queue, job)}\n`);
    while (args.has("follow") && (state === "running" || state === "waiting"))
      state = await sleep(PAUSE_MS).then(catchUp);
    if (state === "running" || state === "waiting") return 0;
    for (const { path, file } of files) await showReturned(path, file);
    if (state === "over") return 0;
    printError(`${await summaryOf(queue, job)}\n`);
    return 1;
  },
});

async function summaryOf(queue: Connection<QueueRequest>, job: JobId): Promise<string> {
  return printable((await queue.call({ kind: "whyJob", ...job })).summary);
}

/** Those that the job keeps, with their files. Two that share a file are one. */
async function streamsOf(
  queue: Connection<QueueRequest>,
  job: JobId,
): Promise<{ file: Peek["file"]; path: string; show: typeof print }[]> {
  const ad = await adOf(queue, job, ["Iwd", "Out", "Err", "KunturDagReport"]);
  if (!ad) {
    const problem = `there is no job ${job.cluster}.${job.proc}, in the queue or in the history`;
    throw new UserError({ code: "no-such-job", problem, cure: "condor_q lists your jobs" });
  }
  const report = dagReportOf(ad);
  if (report) return [{ ...report, show: print }];
  const streams = STREAMS.map((stream) => ({
    ...stream,
    path: resolve(ad.string("Iwd") ?? "/", ad.string(stream.attribute) || "/dev/null"),
  }));
  const kept = streams.filter(({ path }, index) => path !== "/dev/null" && path !== streams[index - 1]?.path);
  if (kept.length > 0) return kept;
  const problem = `job ${job.cluster}.${job.proc} keeps neither its standard output nor its standard error`;
  throw new UserError({ code: "no-streams", problem, cure: "add output = FILE and error = FILE to its submit file" });
}

async function showReturned(path: string, file: JobFile): Promise<void> {
  if (!existsSync(path)) return printError(`WARNING: ${printable(path)} is not on this machine, or has not returned\n`);
  await file
    .finish((range) => readPiece(path, range))
    .catch((error: unknown) => {
      throw new UserError({ code: "unreadable-file", problem: messageOf(error), cure: "check its permissions" });
    });
}
