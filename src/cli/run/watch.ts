import { constants } from "node:os";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Connection } from "../../client/connection.ts";
import { Status } from "../../core/queue/job.ts";
import { HoldCode } from "../../core/queue/outcome.ts";
import { hasRetriedSince, isDeferred } from "../../core/queue/waiting.ts";
import { ClassAd, type Environment, isTrue, referencesOf } from "../../languages/classad/index.ts";
import type { JobId } from "../../languages/joblog/events.ts";
import type { ClusterDraft } from "../../languages/submit/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest, Selection } from "../../protocol/requests.ts";
import { queuedAndPastJobs } from "../jobs/search.ts";
import type { Counts } from "./progress.ts";
import { type Destination, selectionOf } from "./submit.ts";

export interface Watch {
  readonly queue: Connection<QueueRequest>;
  readonly clusters: readonly ClusterDraft[];
  readonly destination: Destination;
  readonly signal: AbortSignal;
  readonly update: (counts: Counts) => void | Promise<void>;
}

const SHORTEST_PAUSE_MS = 25;
const MAX_PAUSE_MS = 250;
/** Longer than the manager takes to apply a job's `periodic_release`, or to match it once a slot is free. */
const STALL_MS = 3000;

/** Follows the jobs until none of them will move without help, and returns the last counts. */
export async function watchJobs(watch: Watch): Promise<Counts> {
  const mayBeReleased = watch.clusters.some(({ template }) => typeof template.PeriodicRelease === "object");
  let lastMovedMs = performance.now();
  for (let pauseMs = SHORTEST_PAUSE_MS; ; pauseMs = Math.min(MAX_PAUSE_MS, pauseMs + 5)) {
    const { counts, idle, anythingRuns } = await takeStock(watch);
    await watch.update(counts);
    if (counts.running > 0 || (idle > 0 && (anythingRuns || !watch.destination.isOneMachine)))
      lastMovedMs = performance.now();
    const mayStillMove = counts.running + idle > 0 || (counts.held > 0 && mayBeReleased);
    if (!mayStillMove || watch.signal.aborted) return counts;
    if (performance.now() - lastMovedMs > STALL_MS) {
      // A job that was waiting may have been released, or have run, since it was counted.
      const hasMoved = async (): Promise<boolean> => !isDeepStrictEqual((await takeStock(watch)).counts, counts);
      if (!(await isEarly(watch, selectionOf(watch.clusters))) && !(await hasMoved())) return counts;
      lastMovedMs = performance.now();
    }
    await sleep(pauseMs);
  }
}

async function takeStock({ queue, clusters }: Watch): Promise<{ counts: Counts; idle: number; anythingRuns: boolean }> {
  const tally: number[] = [];
  const lastProcs = new Map<unknown, number>();
  let anythingRuns = false;
  const request = { kind: "groupJobs" as const, selection: selectionOf(clusters), projection: ["ClusterId"] };
  for await (const { rows, totals } of pagesOf((paging) => queue.call({ ...request, ...paging }))) {
    anythingRuns = Boolean(totals.all[Status.running]);
    for (const { ad, lastProc, counts } of rows) {
      lastProcs.set(ad.ClusterId, lastProc);
      for (const [status, count] of counts.entries()) tally[status] = (tally[status] ?? 0) + count;
    }
  }
  const countOf = (status: Status): number => tally[status] ?? 0;
  const [idle, held] = [countOf(Status.idle), countOf(Status.held)];
  // A job that is removed or complete is not over until it has left the queue, unless it has asked to stay.
  const staying = clusters.some(({ template }) => template.LeaveJobInQueue);
  const running =
    countOf(Status.running) +
    countOf(Status.suspended) +
    (staying ? 0 : countOf(Status.removed) + countOf(Status.completed));
  let total = 0;
  let unmaterialized = 0;
  for (const { id, template, jobs } of clusters) {
    const isLate = "JobMaterializeLimit" in template || "JobMaterializeMaxIdle" in template;
    total += jobs.length;
    unmaterialized += isLate ? jobs.length - 1 - (lastProcs.get(id) ?? jobs.length - 1) : 0;
  }
  return { counts: { total, done: total - unmaterialized - idle - held - running, running, held }, idle, anythingRuns };
}

const DAY_SECONDS = 86_400;
/** A job whose pause has just ended gets as long to start as any other. */
const RETRY_SLACK_MS = 4000;
const TOMORROW: Environment = { nowSeconds: () => Math.floor(Date.now() / 1000) + DAY_SECONDS, random: Math.random };

/** Whether these jobs only have to wait: one pauses before a retry, is to be released later, or asks not to start yet. */
async function isEarly({ queue, destination }: Watch, selection: Selection): Promise<boolean> {
  // A machine that has just started takes jobs with images only once it has tested its container runtimes.
  const testing = { type: "Machine", constraint: "ContainerRuntimesPending", projection: ["Name"], limit: 1 };
  const manager = await destination.session.pool();
  if ((await manager.call({ kind: "queryAds", ...testing })).rows.length > 0) return true;
  for await (const { rows } of pagesOf((paging) => queue.call({ kind: "queryJobs", selection, ...paging }))) {
    if (rows.some((row) => waitsForTime(ClassAd.fromRecord(row)))) return true;
  }
  return false;
}

function waitsForTime(ad: ClassAd): boolean {
  if (ad.number("JobStatus") !== Status.held && hasRetriedSince(ad, Date.now() - RETRY_SLACK_MS)) return true;
  const requirements = ad.get("Requirements");
  switch (ad.number("JobStatus")) {
    case Status.held:
      return (
        ad.number("HoldReasonCode") !== HoldCode.userRequest &&
        isTrue(ad.evaluate("PeriodicRelease", undefined, TOMORROW))
      );
    case Status.idle:
      if (isDeferred(ad)) return true;
      return (
        requirements !== undefined &&
        referencesOf(requirements).volatile &&
        ad.evaluate("Requirements", undefined, TOMORROW) !== false
      );
    default:
      return false;
  }
}

export interface DagOutcome {
  readonly counts: Counts;
  /** The ad of the DAG's job, once that has left the queue. */
  readonly ended?: ClassAd;
  /** The jobs that keep the DAG from going on. */
  readonly stuck: readonly Failure[];
}

const PAUSE_MS = 100;
const DAG_PROJECTION = [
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
export async function watchDag(watch: Watch): Promise<DagOutcome> {
  const { queue, clusters, destination, signal, update } = watch;
  const id = clusters[0]?.id;
  const batch = { mine: true, constraint: `JobBatchId =?= "${id}.0"` };
  let lastMovedMs = performance.now();
  for (; ; await sleep(PAUSE_MS)) {
    const stock = await takeStockOfDag(queue, batch);
    const own = stock.dags.find((ad) => ad.number("ClusterId") === id);
    if (!own) {
      const [row = {}] = (await queue.call({ kind: "queryHistory", selection: selectionOf(clusters), limit: 1 })).rows;
      const ended = ClassAd.fromRecord(row);
      return { counts: countsOf(ended), ended, stuck: [] };
    }
    const counts = countsOf(own);
    await update(counts);
    if (signal.aborted) return { counts, stuck: [] };
    const mayStart = stock.hasIdle && (stock.othersRun || !destination.isOneMachine);
    if (stock.isBusy || mayStart || stock.waiting.length === 0) lastMovedMs = performance.now();
    if (performance.now() - lastMovedMs <= STALL_MS) continue;
    const waiting = { targets: stock.waiting.map((cluster) => ({ cluster })) };
    const hasMoved = async (): Promise<boolean> => {
      const now = await takeStockOfDag(queue, batch);
      return now.isBusy || !isDeepStrictEqual(now.waiting, stock.waiting);
    };
    if (!(await isEarly(watch, waiting)) && !(await hasMoved()))
      return { counts, stuck: await failuresOf(queue, waiting) };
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

async function takeStockOfDag(queue: Connection<QueueRequest>, selection: Selection): Promise<Stock> {
  const stock: Stock = { dags: [], waiting: [], hasIdle: false, isBusy: false, othersRun: false };
  let runningDags = 0;
  for await (const { rows, totals } of pagesOf((paging) =>
    queue.call({ kind: "groupJobs", selection, projection: DAG_PROJECTION, ...paging }),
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

export interface Failure extends JobId {
  readonly cause: string;
  /** Its standard error, if it has run and kept that. */
  readonly errorFile?: string;
  readonly isQueued: boolean;
  /** It waits for a slot that will never come. */
  readonly isIdle?: true;
  /** As a shell would give it, if the job ended by itself. */
  readonly exitStatus?: number;
}

const FAILED = "JobStatus != 4 || ExitBySignal =?= true || ExitCode =!= (JobSuccessExitCode ?: 0)";
const FAILURE_PROJECTION =
  "JobStatus ExitCode ExitSignal ExitBySignal HoldReason RemoveReason Iwd Err SUBMIT_Iwd SUBMIT_Err".split(" ");

/** The jobs that did not succeed, in order of id. */
export async function failuresOf(queue: Connection<QueueRequest>, selection: Selection): Promise<Failure[]> {
  return (await queuedAndPastJobs(queue, { ...selection, constraint: FAILED }, FAILURE_PROJECTION)).map(failureOf);
}

function failureOf(ad: ClassAd): Failure {
  const id = { cluster: ad.number("ClusterId") ?? 0, proc: ad.number("ProcId") ?? 0 };
  switch (ad.number("JobStatus")) {
    case Status.held:
      return { ...id, isQueued: true, cause: `is held: ${ad.string("HoldReason")}` };
    case Status.removed:
      return { ...id, isQueued: false, cause: `was removed: ${ad.string("RemoveReason")}` };
    case Status.completed:
      return { ...id, isQueued: false, ...exitOf(ad), errorFile: errorFileOf(ad) };
    default:
      return {
        ...id,
        isQueued: true,
        isIdle: true,
        cause: `cannot start here; \`kuntur why ${id.cluster}.${id.proc}\` says why`,
      };
  }
}

function exitOf(ad: ClassAd): Pick<Failure, "cause" | "exitStatus"> {
  const [code = 1, signal = 0] = [ad.number("ExitCode"), ad.number("ExitSignal")];
  if (!ad.boolean("ExitBySignal")) return { cause: `exited with status ${code}`, exitStatus: code };
  const [name] = Object.entries(constants.signals).find(([, number]) => number === signal) ?? [];
  return { cause: `was killed by signal ${signal}${name ? ` (${name})` : ""}`, exitStatus: 128 + signal };
}

/** A spooled job's file has been brought to where its description said. */
function errorFileOf(ad: ClassAd): string | undefined {
  const name = ad.string("SUBMIT_Err") ?? ad.string("Err") ?? "/dev/null";
  return name === "/dev/null" ? undefined : resolve(ad.string("SUBMIT_Iwd") ?? ad.string("Iwd") ?? ".", name);
}
