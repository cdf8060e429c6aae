import { randomUUID } from "node:crypto";
import { join, resolve } from "node:path";
import { UserError } from "../../base/errors.ts";
import { defineCommand, printError } from "../../client/command.ts";
import { type Connection, QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import type { JobId } from "../../languages/joblog/index.ts";
import { adOf } from "../../protocol/pages.ts";
import type { Fetched, QueueRequest, RequestOf } from "../../protocol/requests.ts";
import { queuedAndPastJobs } from "../jobs/search.ts";
import { JSON_OPTION, narrator, printResult } from "../json.ts";
import { procOf } from "../listing/job-id.ts";
import { printable } from "../listing/text.ts";
import { jobOf } from "../watch/job-file.ts";

/** These concern one job, so the cluster's others are still fetched. */
const JOB_FAULTS = ["fetch-failed", "fetch-under-way", "nothing-kept", "bad-transfer"];

export const command = defineCommand({
  summary: "Fetch the folders that a job left on its machine",
  operands: "CLUSTER[.PROC] [PATH]...",
  details:
    "Without transfer_output_files, new folders are not transferred back. The machine keeps them for a while, and kuntur why names " +
    "them. This command fetches them all, or just the paths given, to where the job's other output went. If a job is held because " +
    "its output cannot be delivered, a path can be any file of its sandbox, or . for all of it. Given a cluster, it fetches for " +
    "each job that left something.",
  options: {
    into: {
      values: ["FOLDER"],
      help: "Put them in this folder, which is made if it is missing. It is on the access point, unless the job was spooled.",
    },
    force: { help: "Replace files that are there already" },
    ...JSON_OPTION,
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
    const [fetched, failed]: [object[], object[]] = [[], []];
    // If no job has any, the manager says why the first has none.
    for (const each of jobs.length > 0 ? jobs : [job]) {
      const id = `${each.cluster}.${each.proc}`;
      try {
        const { folder, names, skipped } = await fetchFor(queue, {
          kind: "fetchFolders",
          ...each,
          ...wish,
          key: randomUUID(),
        });
        const arrived = names.map((name) => join(folder, name));
        for (const path of arrived) narrator(args)(`${printable(path)}\n`);
        for (const entry of skipped) printError(`WARNING: not transferred: ${printable(entry)}\n`);
        fetched.push({ id, paths: arrived, skipped });
      } catch (error) {
        if (jobs.length <= 1 || !(error instanceof UserError && JOB_FAULTS.includes(error.code))) throw error;
        printError(`ERROR: ${error.message}\n`);
        failed.push({ id, problem: error.complaint.problem });
      }
    }
    printResult(args, { fetched, failed }, "");
    return failed.length > 0 ? 1 : 0;
  },
});

/** The owner of a spooled job may share no files with the access point, so its folders come on to this machine. */
async function fetchFor(queue: Connection<QueueRequest>, request: RequestOf<"fetchFolders">): Promise<Fetched> {
  const ad = await adOf(queue, { cluster: request.cluster, proc: request.proc }, ["Owner", "SUBMIT_Iwd"]);
  const home = ad?.string("Owner") === queue.about.account ? ad.string("SUBMIT_Iwd") : undefined;
  if (home === undefined) return fetchFrom(queue, request);
  const { fetchThroughSpool } = await import("../../client/spooled-output.ts");
  const folder = request.into ?? home;
  const fetched = await fetchThroughSpool(queue, folder, !request.force, (into, renew) =>
    fetchFrom(queue, { ...request, into }, renew),
  );
  return { ...fetched, folder };
}

async function fetchFrom(
  queue: Connection<QueueRequest>,
  request: RequestOf<"fetchFolders">,
  renew?: () => Promise<void>,
): Promise<Fetched> {
  for (;;) {
    await renew?.();
    const { fetched } = await queue.call(request);
    if (fetched) return fetched;
  }
}

async function jobsWithFiles(queue: Connection<QueueRequest>, cluster: number, hasPaths: boolean): Promise<JobId[]> {
  const constraint = `KunturLeftFolders =!= undefined${hasPaths ? " || KunturKeptRun =!= undefined" : ""}`;
  const jobs = await queuedAndPastJobs(queue, { targets: [{ cluster }], constraint });
  return jobs.map((job) => ({ cluster, proc: procOf(job) }));
}
