import { UserError } from "../../base/errors.ts";
import { defineCommand, printError, usageError } from "../../client/command.ts";
import { QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import { selectionOf, TARGET_OPERANDS } from "../jobs/targets.ts";
import { JSON_OPTION, narrator, printResult } from "../json.ts";
import { printable } from "../listing/text.ts";

export const command = defineCommand({
  summary: "Fetch the output of jobs that were submitted with -spool or -remote",
  operands: TARGET_OPERANDS,
  details:
    "The output goes where the submit file said, and the jobs' events are added to their logs. A job that has not " +
    "completed gives what it has so far. A completed job and its files stay for ten days, or until condor_rm removes them. " +
    "A queue super user gets the output of another user's job in a new folder that is named after the job.",
  options: {
    constraint: { help: "Fetch for your jobs that meet this expression", values: ["EXPR"], shortest: 1 },
    all: { help: "Fetch for all your jobs, but for the completed ones that have been fetched", shortest: 2 },
    ...JSON_OPTION,
    ...QUEUE_OPTIONS,
  },
  async run(args) {
    const isNamed = args.operands.length > 0;
    if (!isNamed && !args.has("all") && !args.has("constraint"))
      throw usageError("You did not specify any jobs", "name a cluster or a job, or give -all");
    const queue = await new Session(args).queue();
    const { fetchSpooled } = await import("../../client/spooled-output.ts");
    narrator(args)("Fetching data files...\n");
    // Lets it clear away a file that is half there.
    const stop = new AbortController();
    const interrupted = new UserError({
      code: "interrupted",
      problem: "interrupted",
      cure: "run it again for the rest",
    });
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.once(signal, () => stop.abort(interrupted));
    // What was fetched earlier may have been worked on since.
    const selection = selectionOf(args, args.has("all") ? "StageOutFinish =?= undefined" : undefined);
    const result = await fetchSpooled(
      queue,
      { ...selection, mine: !isNamed },
      { signal: stop.signal, keepsJobs: true },
    );
    for (const { id, owner } of result.fetched)
      if (owner !== undefined)
        narrator(args)(`Job ${id} belongs to ${printable(owner)}, so its output is in the new folder ${id}.\n`);
    for (const { id, problem } of result.failed) printError(`ERROR: job ${id}: ${printable(problem)}\n`);
    if (result.fetched.length + result.failed.length === 0)
      printError("WARNING: none of these is a spooled job in the queue that has anything to fetch\n");
    printResult(args, result, "");
    return result.failed.length > 0 ? 1 : 0;
  },
});
