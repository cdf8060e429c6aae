import { defineCommand, usageError } from "../../client/command.ts";
import { QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import type { JobId } from "../../languages/joblog/events.ts";
import { parseTarget } from "../jobs/targets.ts";

export const command = defineCommand({
  summary: "Start an idle job now, in the place of running jobs of the same owner",
  operands: "IDLE-JOB RUNNING-JOB...",
  details:
    "Each job is named as CLUSTER.PROC. The running jobs are vacated and return to the queue, and their room is kept " +
    "for the idle job. Several must run in one partitionable slot. If the idle job would not fit, nothing is vacated. " +
    "The command does not wait for the start.",
  options: QUEUE_OPTIONS,
  async run(args) {
    const [job, ...victims] = args.operands.map(jobIdIn);
    if (!job || victims.length === 0) throw usageError("name an idle job and then a running one, as in 17.3 4.2");
    await (await new Session(args).queue()).call({ kind: "runNow", job, victims });
    return 0;
  },
});

function jobIdIn(word: string): JobId {
  const target = parseTarget(word);
  if ("cluster" in target && target.proc !== undefined) return { cluster: target.cluster, proc: target.proc };
  throw usageError(`${word} does not name one job`, "write CLUSTER.PROC, as in 17.0");
}
