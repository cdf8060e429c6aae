import { setTimeout as sleep } from "node:timers/promises";
import { describeError } from "../../base/errors.ts";
import { Arguments, printError } from "../../client/command.ts";
import type { Connection } from "../../client/connection.ts";
import { Status } from "../../core/queue/job.ts";
import { type PreparedDag, prepareDag } from "../../dagman/prepare-dag.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest, Selection } from "../../protocol/requests.ts";
import { type Failure, failuresOf } from "./failures.ts";
import { anyWaitsForTime, type Counts, STALL_MS, selectionOf, type Watch } from "./watch.ts";

/** The lines go before and after every node's description. An earlier run's files are no obstacle. */
export function prepareDagToRun(
  file: string,
  config: Config,
  prepended: readonly string[],
  appended: readonly string[],
): PreparedDag {
  const given = [
    { name: "update_submit", values: [], modifiers: "" },
    ...prepended.map((line) => ({ name: "node-prepend", values: [line], modifiers: "" })),
    ...appended.map((line) => ({ name: "node-append", values: [line], modifiers: "" })),
  ];
  const prepared = prepareDag({
    dagFiles: [file],
    args: new Arguments(given, []),
    config: config.forSubsystem("DAGMAN"),
  });
  for (const warning of prepared.warnings) printError(`WARNING: ${describeError(warning)}\n`);
  if (prepared.rescue > 0) printError(`Carrying on from ${prepared.files.rescue(prepared.rescue)}.\n`);
  return prepared;
}

/** Says how the DAG has ended, and returns the exit status. */
export function concludeDag(
  { files }: PreparedDag,
  id: number | undefined,
  { counts, ended, stuck }: DagOutcome,
): number {
  if (!ended) {
    for (const { cluster, proc, cause } of stuck.slice(0, 20)) printError(`Job ${cluster}.${proc} ${cause}\n`);
    printError(`The DAG waits in the queue, and continues once that is fixed; \`kuntur rm ${id}\` removes it.\n`);
    return 1;
  }
  const nodes = counts.total === 1 ? "node" : "nodes";
  const failures = ended.string("KunturDagFailures");
  if (failures) printError(`${failures}\n`);
  if (ended.number("ExitCode") === 0) {
    // Otherwise the next run would skip the nodes that an earlier, failed one had done.
    files.retireRescuesAfter(0);
    printError(`${counts.done === counts.total ? "" : `${counts.done} of `}${counts.total} ${nodes} succeeded.\n`);
    return 0;
  }
  const removal = ended.string("RemoveReason");
  printError(
    `The DAG ${removal ? `was removed (${removal})` : "failed"} with ${counts.done} of ${counts.total} ${nodes} done; see ${files.report}. ` +
      "Run it again to do the rest.\n",
  );
  return 1;
}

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
