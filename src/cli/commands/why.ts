import { UserError } from "../../base/errors.ts";
import { type Arguments, defineCommand, usageError } from "../../client/command.ts";
import { type Connection, QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import { orderAsJson } from "../../protocol/http/order-json.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import { jobExplanationText, machineExplanationText, sweepText } from "../explanation.ts";
import { printResult } from "../json.ts";

export const command = defineCommand({
  summary: "Say how a cluster has fared, why a job is not running, or why a machine takes no jobs",
  operands: "CLUSTER[.PROC] | MACHINE",
  details:
    "For a waiting job it shows which machines are ruled out, and why: requirements, resources, orders, quota, limits, priority " +
    "or preemption. It also explains running, held and finished jobs. Where it can, it gives a command that would help or a " +
    "rough time to the start.\n\nGiven a cluster, it says how many jobs have succeeded, groups the failures by cause, compares what the jobs " +
    "used with what they requested, and explains the first job that waits.",
  options: { json: { help: "Print the answer as JSON" }, name: QUEUE_OPTIONS.name, pool: QUEUE_OPTIONS.pool },
  async run(args) {
    const [subject, more] = args.operands;
    if (subject === undefined || more !== undefined)
      throw usageError("name one cluster, job or machine", "for example: kuntur why 12.0");
    const session = new Session(args);
    const [, cluster, proc] = /^(\d{1,15})(?:\.(\d{1,15}))?$/.exec(subject) ?? [];
    if (cluster === undefined) {
      const manager = await session.pool();
      const answer = await manager.call({ kind: "whyMachine", machine: subject });
      const orders = answer.orders.map((order) => orderAsJson(order, Date.now()));
      return printResult(args, { ...answer, orders }, machineExplanationText(answer));
    }
    const queue = await session.queue();
    if (proc === undefined) return explainCluster(args, queue, Number(cluster));
    const answer = await queue.call({ kind: "whyJob", cluster: Number(cluster), proc: Number(proc) });
    return printResult(args, answer, jobExplanationText(answer));
  },
});

/** As JSON, the answer is that for one of its jobs, with the summary under `sweep`. */
async function explainCluster(args: Arguments, queue: Connection<QueueRequest>, cluster: number): Promise<number> {
  const sweep = await queue.call({ kind: "whyCluster", cluster });
  const selection = { targets: [{ cluster }], constraint: "JobStatus != 2" };
  const proc =
    sweep.firstWaiting?.split(".")[1] ??
    (await queue.call({ kind: "queryJobs", selection, projection: ["ProcId"], limit: 1 })).rows[0]?.ProcId;
  const job = await queue.call({ kind: "whyJob", cluster, proc: Number(proc ?? 0) }).catch((error: unknown) => {
    // The history may have lost the first job and kept others.
    if (!(error instanceof UserError && error.code === "no-such-job")) throw error;
    return undefined;
  });
  const [ofJob, ofSweep] = [job && jobExplanationText(job), sweepText(sweep)];
  const hasEnded = sweep.succeeded + sweep.failed > 0;
  const texts = sweep.jobs === 1 ? [ofJob, hasEnded && ofSweep] : [ofSweep, sweep.waiting + sweep.paused > 0 && ofJob];
  return printResult(args, { ...job, sweep }, texts.filter(Boolean).join("\n"));
}
