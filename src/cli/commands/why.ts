import { defineCommand, usageError } from "../../client/command.ts";
import { QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import { orderAsJson } from "../../protocol/http/order-json.ts";
import { jobExplanationText, machineExplanationText } from "../explanation.ts";
import { printResult } from "../json.ts";

export const command = defineCommand({
  summary: "Say why a job is not running, or why a machine takes no jobs",
  operands: "CLUSTER[.PROC] | MACHINE",
  details:
    "For a waiting job it shows which machines are ruled out, and why: requirements, resources, orders, quota, limits, priority " +
    "or preemption. It also explains running, held and finished jobs. Given a cluster, it explains the first job that is not running.",
  options: { json: { help: "Print the answer as JSON" }, name: QUEUE_OPTIONS.name, pool: QUEUE_OPTIONS.pool },
  async run(args) {
    const [subject, more] = args.operands;
    if (subject === undefined || more !== undefined)
      throw usageError("name one job or one machine", "for example: kuntur why 12.0");
    const session = new Session(args);
    const [, cluster, proc] = /^(\d{1,15})(?:\.(\d{1,15}))?$/.exec(subject) ?? [];
    if (cluster === undefined) {
      const manager = await session.pool();
      const answer = await manager.call({ kind: "whyMachine", machine: subject });
      const orders = answer.orders.map((order) => orderAsJson(order, Date.now()));
      return printResult(args, { ...answer, orders }, machineExplanationText(answer));
    }
    const queue = await session.queue();
    const selection = { targets: [{ cluster: Number(cluster) }], constraint: "JobStatus != 2" };
    const first =
      proc ?? (await queue.call({ kind: "queryJobs", selection, projection: ["ProcId"], limit: 1 })).rows[0]?.ProcId;
    const answer = await queue.call({ kind: "whyJob", cluster: Number(cluster), proc: Number(first ?? 0) });
    return printResult(args, answer, jobExplanationText(answer));
  },
});
