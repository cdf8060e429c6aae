import { getOrAdd } from "../../base/maps.ts";
import { emptyTally } from "../../core/queue/job.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { JobId } from "../../languages/joblog/events.ts";
import type { StatusCounts } from "../../protocol/requests.ts";
import { SUBMITTED } from "../jobs/columns.ts";
import type { AdColumn } from "../listing/columns.ts";
import { clusterOf } from "../listing/job-id.ts";
import { type Column, tableText } from "../listing/table.ts";
import type { Group } from "./sources.ts";
import { addCounts, type JobCounts, namedCounts } from "./totals.ts";

export const BATCH_ATTRIBUTES = [
  "ClusterId",
  "Owner",
  "QDate",
  "JobBatchName",
  "TotalSubmitProcs",
  "JobMaterializeNextProcId",
  "JobMaterializeLimit",
  "JobMaterializeMaxIdle",
  "DAGManJobId",
  "DAG_NodesTotal",
  "DAG_NodesDone",
];

/** A DAG with its nodes, an owner's jobs of one batch name, or else a cluster. */
interface Batch {
  /** Of its first job, which for a DAG is the job that runs it. */
  readonly ad: ClassAd;
  readonly name: string;
  readonly counts: StatusCounts;
  /** The last group of each. */
  readonly clusters: Map<number, Group>;
  first?: JobId;
  last?: JobId;
}

export interface BatchStyle {
  /** Whether each listed cluster is listed whole. Only then are its missing jobs known to have finished. */
  readonly hasWholeClusters: boolean;
  readonly addedColumns: readonly AdColumn[];
  readonly screenWidth: number | undefined;
}

/** Takes groups in order of job id, so that a DAG's own job comes before its nodes. */
export class Batches {
  private readonly byKey = new Map<string, Batch>();
  private readonly outermostDags = new Map<number, number>();

  add(group: Group): void {
    const { ad, firstProc, lastProc, counts } = group;
    const cluster = clusterOf(ad);
    const batch = this.batchOf(ad);
    if (runsDag(ad)) return;
    addCounts(batch.counts, counts);
    batch.clusters.set(cluster, group);
    batch.first ??= { cluster, proc: firstProc };
    batch.last = { cluster, proc: lastProc };
  }

  text({ hasWholeClusters, addedColumns, screenWidth }: BatchStyle): string {
    const batches = [...this.byKey.values()];
    const isEmpty = batches.length === 0;
    const showsHeld = isEmpty || batches.some(({ counts }) => namedCounts(counts).held > 0);
    const columns: Column<Batch>[] = [
      { heading: "OWNER", cell: ({ ad }) => ad.string("Owner") ?? "" },
      { heading: "BATCH_NAME ", width: isEmpty ? 13 : 0, yields: "text", cell: ({ name }) => `${name} ` },
      ofFirstJob(SUBMITTED),
      countColumn("  DONE", (batch) => doneCountOf(batch, hasWholeClusters)),
      statusColumn("  RUN ", "running"),
      statusColumn("  IDLE", "idle"),
      ...(showsHeld ? [statusColumn("  HOLD", "held")] : []),
      countColumn(" TOTAL", (batch) => batch.ad.number("DAG_NodesTotal") ?? sumOver(batch, submittedCountOf)),
      { heading: "JOB_IDS", cell: rangeOf },
      ...addedColumns.map(ofFirstJob),
    ];
    return tableText(columns, batches, screenWidth);
  }

  private batchOf(ad: ClassAd): Batch {
    const cluster = clusterOf(ad);
    const parent = ad.number("DAGManJobId") ?? (runsDag(ad) ? cluster : undefined);
    const dag = parent === undefined ? undefined : (this.outermostDags.get(parent) ?? parent);
    if (dag !== undefined) this.outermostDags.set(cluster, dag);
    const name = ad.string("JobBatchName") || (dag === undefined ? `ID: ${cluster}` : `DAG: ${dag}`);
    const key = JSON.stringify([ad.string("Owner"), dag ?? name]);
    return getOrAdd(this.byKey, key, () => ({ ad, name, counts: emptyTally(), clusters: new Map() }));
  }
}

function runsDag(ad: ClassAd): boolean {
  return ad.has("DAG_NodesTotal");
}

function doneCountOf(batch: Batch, hasWholeClusters: boolean): number {
  const { jobs, completed } = namedCounts(batch.counts);
  const everQueued = sumOver(batch, everQueuedCountOf);
  const departed = hasWholeClusters ? Math.max(0, everQueued - jobs) : 0;
  return batch.ad.number("DAG_NodesDone") ?? completed + departed;
}

/** Jobs materialize in order, so those after the last one in the queue may be yet to come. */
function everQueuedCountOf(group: Group): number {
  const { ad, lastProc } = group;
  const isLate = ad.has("JobMaterializeLimit") || ad.has("JobMaterializeMaxIdle");
  return ad.number("JobMaterializeNextProcId") ?? (isLate ? lastProc + 1 : submittedCountOf(group));
}

function submittedCountOf({ ad }: Group): number {
  return ad.number("TotalSubmitProcs") ?? 0;
}

function sumOver({ clusters }: Batch, count: (group: Group) => number): number {
  return [...clusters.values()].reduce((sum, group) => sum + count(group), 0);
}

function rangeOf({ ad, first, last }: Batch): string {
  if (!first || !last) return `${clusterOf(ad)}.0`;
  const start = `${first.cluster}.${first.proc}`;
  if (first.cluster !== last.cluster) return `${start} ... ${last.cluster}.${last.proc}`;
  return first.proc === last.proc ? start : `${start}-${last.proc}`;
}

function ofFirstJob(column: AdColumn): Column<Batch> {
  return { ...column, cell: ({ ad }) => column.cell(ad) };
}

function statusColumn(heading: string, status: keyof JobCounts): Column<Batch> {
  return countColumn(heading, ({ counts }) => namedCounts(counts)[status]);
}

function countColumn(heading: string, count: (batch: Batch) => number): Column<Batch> {
  return { heading, align: "right", cell: (batch) => String(count(batch) || "_") };
}
