import { randomUUID } from "node:crypto";
import { join, resolve } from "node:path";
import { UserError } from "../../base/errors.ts";
import type { JobId } from "../../languages/joblog/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest, RequestOf } from "../../protocol/requests.ts";
import { defineCommand } from "../command.ts";
import type { Connection } from "../connection.ts";
import { printable } from "../listing/text.ts";
import { print, printError } from "../output.ts";
import { QUEUE_OPTIONS, Session } from "../session.ts";
import { jobOf } from "../watch/job-file.ts";

/** These concern one job, so the cluster's others are still fetched. */
const JOB_FAULTS = ["fetch-failed", "fetch-under-way", "nothing-kept"];

export const command = defineCommand({
  summary: "Bring the folders that a job left on its machine",
  operands: "CLUSTER[.PROC] [PATH]...",
  details:
    "Without transfer_output_files, new folders do not return. The machine keeps them for a time, and kuntur why names " +
    "them. This brings them all, or just the paths given, to where the job's other output went. If a job is held because " +
    "its output cannot be delivered, a path can be any file of its sandbox, or . for all of it. A cluster stands for " +
    "each of its jobs that left something.",
  options: {
    into: { values: ["FOLDER"], help: "Put them in this folder of the access point, which is made if it is missing" },
    force: { help: "Replace files that are there already" },
    name: QUEUE_OPTIONS.name,
    pool: QUEUE_OPTIONS.pool,
  },
  async run(args) {
    const job = jobOf(args);
    const [word = "", ...paths] = args.operands;
    const into = args.value("into");
    const wish = { paths, into: into === undefined ? undefined : resolve(into), force: args.has("force") };
    const queue = await new Session(args).queue();
    const jobs = word.includes(".") ? [] : await jobsWithFiles(queue, job.cluster, paths.length > 0);
    let status = 0;
    // If no job has any, the manager says why the first has none.
    for (const each of jobs.length > 0 ? jobs : [job]) {
      try {
        await fetchFrom(queue, { kind: "fetchFolders", ...each, ...wish, key: randomUUID() });
      } catch (error) {
        if (jobs.length <= 1 || !(error instanceof UserError && JOB_FAULTS.includes(error.code))) throw error;
        printError(`ERROR: ${error.message}\n`);
        status = 1;
      }
    }
    return status;
  },
});

async function fetchFrom(queue: Connection<QueueRequest>, request: RequestOf<"fetchFolders">): Promise<void> {
  for (;;) {
    const { fetched } = await queue.call(request);
    if (!fetched) continue;
    for (const name of fetched.names) print(`${printable(join(fetched.folder, name))}\n`);
    for (const entry of fetched.skipped) printError(`WARNING: not transferred: ${printable(entry)}\n`);
    return;
  }
}

async function jobsWithFiles(queue: Connection<QueueRequest>, cluster: number, hasPaths: boolean): Promise<JobId[]> {
  const constraint = `KunturLeftFolders =!= undefined${hasPaths ? " || KunturKeptRun =!= undefined" : ""}`;
  const procs = new Set<number>();
  for (const kind of ["queryJobs", "queryHistory"] as const) {
    const request = { kind, selection: { targets: [{ cluster }], constraint }, projection: ["ProcId"] };
    for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging })))
      for (const row of rows) procs.add(Number(row.ProcId));
  }
  return [...procs].sort((a, b) => a - b).map((proc) => ({ cluster, proc }));
}
