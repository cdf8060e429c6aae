import { setTimeout as sleep } from "node:timers/promises";
import type { Connection } from "../../client/connection.ts";
import { Status } from "../../core/queue/job.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest, Selection } from "../../protocol/requests.ts";
import { type Failure, failuresOf } from "./failures.ts";
import type { Counts } from "./progress.ts";
import { anyWaitsForTime } from "./waiting.ts";
import { STALL_MS, selectionOf, type Watch } from "./watch.ts";

export interface DagOutcome {
  readonly counts: Counts;
  /** The ad of the DAG's job, once that has left the queue. */
  readonly ended?: ClassAd;
  /** The jobs that keep the DAG from going on. */
  readonly stuck: readonly Failure[];
}

const PAUSE_MS = 100;
const PROJECTION = [
  "ClusterId",
  "DAG_NodesTotal",
  "DAG_NodesDone",
  "DAG_NodesPrerun",
  "DAG_NodesPostrun",
  "DAG_NodesQueued",
  "DAG_JobsHeld",
  "DAG_JobsRunning",
];

/** Follows a DAG, with its sub-DAGs, until it has ended or will not move without help. */
export async function watchDag({
  queue,
  clusters,
  isPersonal,
  signal,
  update,
  isMachineTesting,
}: Watch): Promise<DagOutcome> {
  const id = clusters[0]?.id;
  let lastMovedMs = performance.now();
  for (; ; await sleep(PAUSE_MS)) {
    const stock = await takeStock(queue, { mine: true, constraint: `JobBatchId =?= "${id}.0"` });
    const own = stock.dags.find((ad) => ad.number("ClusterId") === id);
    if (!own) {
      const [row = {}] = (await queue.call({ kind: "queryHistory", selection: selectionOf(clusters), limit: 1 })).rows;
      const ended = ClassAd.fromRecord(row);
      return { counts: countsOf(ended), ended, stuck: [] };
    }
    const counts = countsOf(own);
    update(counts);
    if (signal.aborted) return { counts, stuck: [] };
    const mayStart = stock.hasIdle && (stock.othersRun || !isPersonal);
    if (stock.isBusy || mayStart || stock.waiting.length === 0) lastMovedMs = performance.now();
    if (performance.now() - lastMovedMs <= STALL_MS) continue;
    const waiting = { targets: stock.waiting.map((cluster) => ({ cluster })) };
    const isEarly = (await isMachineTesting()) || (await anyWaitsForTime(queue, waiting));
    if (!isEarly) return { counts, stuck: await failuresOf(queue, waiting) };
    lastMovedMs = performance.now();
  }
}

interface Stock {
  readonly dags: ClassAd[];
  /** The clusters with idle or held jobs. */
  readonly waiting: number[];
  hasIdle: boolean;
  /** A script or a node's job is running. */
  isBusy: boolean;
  othersRun: boolean;
}

async function takeStock(queue: Connection<QueueRequest>, selection: Selection): Promise<Stock> {
  const stock: Stock = { dags: [], waiting: [], hasIdle: false, isBusy: false, othersRun: false };
  let runningDags = 0;
  for await (const { rows, totals } of pagesOf((paging) =>
    queue.call({ kind: "groupJobs", selection, projection: PROJECTION, ...paging }),
  )) {
    for (const { ad: record, counts } of rows) {
      const ad = ClassAd.fromRecord(record);
      const isDag = ad.has("DAG_NodesTotal");
      if (isDag) stock.dags.push(ad);
      if (counts[Status.idle] || counts[Status.held]) stock.waiting.push(ad.number("ClusterId") ?? 0);
      stock.hasIdle ||= Boolean(counts[Status.idle]);
      if (!counts[Status.running] && !counts[Status.suspended]) continue;
      stock.isBusy ||= !isDag || scriptsOf(ad) > 0;
      if (isDag) runningDags++;
    }
    stock.othersRun = (totals.all[Status.running] ?? 0) > runningDags;
  }
  return stock;
}

function scriptsOf(ad: ClassAd): number {
  return (ad.number("DAG_NodesPrerun") ?? 0) + (ad.number("DAG_NodesPostrun") ?? 0);
}

function countsOf(ad: ClassAd): Counts {
  const [total = 0, done = 0, queued = 0, heldJobs = 0] = ["NodesTotal", "NodesDone", "NodesQueued", "JobsHeld"].map(
    (name) => ad.number(`DAG_${name}`),
  );
  const held = Math.min(heldJobs, queued);
  return { total, done, held, running: Math.min(ad.number("DAG_JobsRunning") ?? 0, queued - held) + scriptsOf(ad) };
}
