import type { Connection } from "../../client/pool.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest, Selection } from "../../protocol/requests.ts";
import { targetConstraint } from "../jobs/targets.ts";
import { allOf } from "../listing/expressions.ts";
import type { QueueArguments } from "./options.ts";

/** Options that leave the view as it is by default, in batches. */
const NEUTRAL_OPTIONS = new Set(["name", "pool", "global", "allusers", "submitter", "wide", "debug"]);

/** In batches and with `-dag`, a DAG's id stands for its nodes too. Other ids are still looked up rather than searched for. */
export async function withDagNodes(
  args: QueueArguments,
  queue: Connection<QueueRequest>,
  selection: Selection,
): Promise<Selection> {
  const { targets = [], constraint } = selection;
  const clusters = targets.filter((target) => "cluster" in target && !target.proc);
  const showsNodes = args.has("dag") || args.has("batch") || args.given.every(({ name }) => NEUTRAL_OPTIONS.has(name));
  if (clusters.length === 0 || !showsNodes) return selection;
  const request = {
    kind: "groupJobs" as const,
    selection: { targets: clusters },
    projection: ["ClusterId", "DAG_NodesTotal"],
  };
  const nodes: string[] = [];
  for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging }))) {
    for (const { ClusterId: id, DAG_NodesTotal: total } of rows.map(({ ad }) => ad))
      if (typeof id === "number" && total !== undefined)
        nodes.push(`DAGManJobId =?= ${id} || JobBatchId =?= "${id}.0"`);
  }
  if (nodes.length === 0) return selection;
  return { constraint: allOf([[...targets.map(targetConstraint), ...nodes].join(" || "), constraint]) };
}
