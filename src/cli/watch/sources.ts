import { resolve } from "node:path";
import { getOrAdd } from "../../base/collections.ts";
import { type Arguments, printError, usageError } from "../../client/command.ts";
import { adsOf, connectToQueue, Session } from "../../client/connection.ts";
import { HoldCode } from "../../core/queue/outcome.ts";
import { ClassAd, literal, printExpr } from "../../languages/classad/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { Selection } from "../../protocol/requests.ts";

/** A job log, and which of its jobs are watched. */
export interface Source {
  readonly path: string;
  /** The batch of each cluster that was found in the queue. */
  readonly batches: Map<number, string>;
  /** Jobs that were submitted on hold and still are, of which their log says nothing. */
  readonly bornHeld: Set<string>;
  /** In a log that was named, and in a DAG's, the other clusters count too. */
  others?: { readonly batch?: string };
  /** The cluster of a DAG that has no node in the queue. Its log may be yet to come, or be that of an earlier run. */
  awaitedDag?: number;
}

const SELECTING = ["users", "clusters", "larger-than", "batches"];
const PROJECTION = ["ClusterId", "JobBatchName", "Iwd", "UserLog", "DAGManNodesLog", "DAG_NodesTotal"];
const DAG_LOG = /\.dagman\.log$/;

/** The queue is asked once. After that only the logs are read. */
export async function sourcesOf(args: Arguments): Promise<Source[]> {
  const sources = new Map<string, Source>();
  const bornHeld = new Set<string>();
  const sourceAt = (path: string): Source => getOrAdd(sources, path, () => ({ path, batches: new Map(), bornHeld }));
  for (const file of args.values("files")) sourceAt(resolve(file)).others = {};
  if (sources.size > 0 && !SELECTING.some((option) => args.has(option))) return [...sources.values()];

  const queue = await connectToQueue(new Session(args).config, {
    pool: args.value("collector"),
    name: args.value("schedd"),
  });
  const request = { kind: "groupJobs" as const, selection: selectionOf(args), projection: PROJECTION };
  const unlogged = new Set<number>();
  const dags: { path: string; cluster: number; batch: string }[] = [];
  for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging }))) {
    for (const ad of rows.map((row) => ClassAd.fromRecord(row.ad))) {
      const cluster = ad.number("ClusterId") ?? 0;
      const batch = ad.string("JobBatchName") ?? `ID: ${cluster}`;
      const nodesLog = ad.string("DAGManNodesLog");
      const log = nodesLog ?? ad.string("UserLog");
      const source = log ? sourceAt(resolve(ad.string("Iwd") ?? "/", log)) : undefined;
      if (!source) unlogged.add(cluster);
      source?.batches.set(cluster, batch);
      if (source && nodesLog) source.others = { batch };
      if (source && ad.number("DAG_NodesTotal") !== undefined) {
        const ownLog = resolve(ad.string("Iwd") ?? "/", ad.string("UserLog") ?? "");
        if (DAG_LOG.test(ownLog)) dags.push({ path: ownLog.replace(DAG_LOG, ".nodes.log"), cluster, batch });
      }
    }
  }
  for (const { path, cluster, batch } of dags)
    if (!sources.has(path)) Object.assign(sourceAt(path), { others: { batch }, awaitedDag: cluster });
  const { constraint = "true", mine } = request.selection;
  const selection = { mine, constraint: `HoldReasonCode =?= ${HoldCode.submittedOnHold} && (${constraint})` };
  const heldJobs = { kind: "queryJobs" as const, selection, projection: ["ClusterId", "ProcId"] };
  for await (const ads of adsOf(pagesOf((paging) => queue.call({ ...heldJobs, ...paging }))))
    for (const ad of ads) bornHeld.add(`${ad.number("ClusterId")}.${ad.number("ProcId")}`);
  if (unlogged.size > 0)
    printError(`WARNING: these clusters have no job log, so they cannot be watched: ${[...unlogged].join(" ")}\n`);
  return [...sources.values()];
}

function selectionOf(args: Arguments): Selection {
  const quoted = (text: string): string => printExpr(literal(text));
  const clusters = args.values("clusters").map((word) => {
    if (!/^\d{1,10}$/.test(word)) throw usageError(`${word} is not a cluster`, "write a number, such as 12");
    return `ClusterId == ${word} || DAGManJobId =?= ${word}`;
  });
  const alternatives = [
    ...clusters,
    ...args.values("users").map((user) => `Owner == ${quoted(user)}`),
    ...args.values("batches").map((batch) => `JobBatchName =?= ${quoted(batch)}`),
    ...(args.has("larger-than") ? [`ClusterId >= ${args.integer("larger-than", 0)}`] : []),
  ];
  return alternatives.length > 0 ? { constraint: alternatives.join(" || ") } : { mine: true };
}
