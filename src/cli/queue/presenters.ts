import { getOrAdd } from "../../base/collections.ts";
import type { Session } from "../../client/connection.ts";
import { emptyTally } from "../../core/queue/job.ts";
import { ClassAd, SYSTEM_ENVIRONMENT } from "../../languages/classad/index.ts";
import type { JobId } from "../../languages/joblog/events.ts";
import type { StatusCounts } from "../../protocol/requests.ts";
import { SUBMITTED } from "../jobs/columns.ts";
import { JOB_STATUS } from "../jobs/status.ts";
import { type AdColumn, tableListing } from "../listing/columns.ts";
import { unionOf } from "../listing/expressions.ts";
import { clusterOf } from "../listing/job-id.ts";
import { type Listing, printListing } from "../listing/listing.ts";
import { addedColumnsOf, screenWidthOf, scriptListingOf } from "../listing/options.ts";
import { type Column, tableText } from "../listing/table.ts";
import { printAdText, printable, timestamp } from "../listing/text.ts";
import type { Page } from "../print-format/layout.ts";
import type { LoadedFormat } from "../print-format/load.ts";
import type { QueueArguments } from "./options.ts";
import type { Group, JobQuery, JobSource, WholeQueue } from "./sources.ts";
import { holdCodesListing, type JobView, showsBatches, specialViewOf, standardViewOf } from "./views.ts";

/** Prints one queue after another. */
export interface Presenter {
  show(source: JobSource): Promise<void>;
  end?(): void;
}

/** What takes the place of the table that the options choose. */
export interface Layout {
  readonly format?: LoadedFormat;
  readonly view?: JobView;
}

/** Also checks the command line, so that a mistake in it is found before the pool is asked. */
export function presenterOf(
  args: QueueArguments,
  session: Session,
  query: JobQuery,
  { format, view }: Layout = {},
): Presenter {
  const script = scriptListingOf(args, session);
  if (script) return scriptPresenter(script, args.has("totals"));

  const special = view ?? specialViewOf(args);
  const addedColumns = addedColumnsOf(args, session);
  const screenWidth = screenWidthOf(args);
  if (format)
    return { show: (source) => showFormatted(source, format, { evaluation: session, screenWidth, addedColumns }) };
  if (args.has("totals")) return { show: showTotals };
  if (!view && showsBatches(args, session.config)) {
    const hasWholeClusters = !special && !args.has("unmatchable") && takesWholeClusters(query);
    return { show: (source) => showBatches(source, { hasWholeClusters, addedColumns, screenWidth }) };
  }
  const { columns, hasTotals } = special ?? standardViewOf(args);
  const newListing = (): Listing =>
    args.has("hold-codes") && !view
      ? holdCodesListing(screenWidth)
      : tableListing([...columns, ...addedColumns], { screenWidth, heading: "always" });
  return { show: (source) => showJobs(source, newListing(), hasTotals) };
}

export function titleOf({ title }: JobSource): string {
  return `\n\n-- ${printable(title)}`;
}

function datedTitleOf(source: JobSource): string {
  return `${titleOf(source)} @ ${timestamp(SYSTEM_ENVIRONMENT.nowSeconds())}\n`;
}

/** All queues share one listing, so that `-global -json` is a single list. */
function scriptPresenter(listing: Listing, onlyTotals: boolean): Presenter {
  return {
    async show(source) {
      const pages = onlyTotals
        ? [[totalsAd(await countsOf(source), source.wholeQueue)]]
        : source.jobs(listing.projection);
      for await (const ads of pages) printAdText(listing.page(ads));
    },
    end: () => printAdText(listing.end()),
  };
}

async function showTotals(source: JobSource): Promise<void> {
  const counts = await countsOf(source);
  printAdText(datedTitleOf(source) + totalsText(counts, source.wholeQueue));
}

async function countsOf(source: JobSource): Promise<StatusCounts> {
  const counts = emptyTally();
  for await (const groups of source.groups([])) for (const group of groups) addCounts(counts, group.counts);
  return counts;
}

async function showBatches(source: JobSource, style: BatchStyle): Promise<void> {
  const projection = unionOf([BATCH_ATTRIBUTES, ...style.addedColumns.map((column) => column.projection)]);
  const batches = new Batches();
  const counts = emptyTally();
  for await (const groups of source.groups(projection)) {
    for (const group of groups) {
      batches.add(group);
      addCounts(counts, group.counts);
    }
  }
  printAdText(`${datedTitleOf(source)}${batches.text(style)}\n${totalsText(counts, source.wholeQueue)}`);
}

async function showJobs(source: JobSource, listing: Listing, hasTotals: boolean): Promise<void> {
  const counts = emptyTally();
  printAdText(datedTitleOf(source));
  for await (const jobs of source.jobs(unionOf([listing.projection, hasTotals ? ["JobStatus"] : []]))) {
    countJobs(counts, jobs);
    printAdText(listing.page(jobs));
  }
  printAdText(listing.end() + (hasTotals ? `\n${totalsText(counts, source.wholeQueue)}` : ""));
}

async function showFormatted(source: JobSource, format: LoadedFormat, page: Page): Promise<void> {
  const listing = format.listing(page);
  if (format.hasTitle) printAdText(datedTitleOf(source));
  if (format.columns.length > 0) await printListing(listing, source.jobs(listing.projection));
  if (!format.hasSummary) return;
  const counts = await countsOf(source);
  const summary = format.summaryListing(page);
  if (summary) await printListing(summary, [[totalsAd(counts, source.wholeQueue)]]);
  else printAdText(`\n${totalsText(counts, source.wholeQueue)}`);
}

function takesWholeClusters({ selection: { targets = [], constraint }, limit }: JobQuery): boolean {
  return limit === undefined && constraint === undefined && !targets.some((target) => "proc" in target);
}

const BATCH_ATTRIBUTES = [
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

interface BatchStyle {
  /** Whether each listed cluster is listed whole. Only then are its missing jobs known to have finished. */
  readonly hasWholeClusters: boolean;
  readonly addedColumns: readonly AdColumn[];
  readonly screenWidth: number | undefined;
}

/** Takes groups in order of job id, so that a DAG's own job comes before its nodes. */
class Batches {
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

interface JobCounts {
  readonly jobs: number;
  readonly completed: number;
  readonly removed: number;
  readonly idle: number;
  readonly running: number;
  readonly held: number;
  readonly suspended: number;
}

export function namedCounts(counts: StatusCounts): JobCounts {
  const of = (status: number): number => counts[status] ?? 0;
  return {
    jobs: counts.reduce((sum, count) => sum + count, 0),
    completed: of(JOB_STATUS.completed),
    removed: of(JOB_STATUS.removed),
    idle: of(JOB_STATUS.idle),
    running: of(JOB_STATUS.running) + of(JOB_STATUS.transferringOutput),
    held: of(JOB_STATUS.held),
    suspended: of(JOB_STATUS.suspended),
  };
}

export function addCounts(sum: StatusCounts, counts: StatusCounts): void {
  counts.forEach((count, status) => {
    sum[status] = (sum[status] ?? 0) + count;
  });
}

function countJobs(sum: StatusCounts, jobs: readonly ClassAd[]): void {
  for (const job of jobs) {
    const status = job.number("JobStatus") ?? 0;
    const index = status in sum ? status : 0;
    sum[index] = (sum[index] ?? 0) + 1;
  }
}

function totalsText(selected: StatusCounts, wholeQueue: WholeQueue | undefined): string {
  const lines = [totalsLine("query", selected)];
  if (wholeQueue?.user !== undefined) lines.push(totalsLine(wholeQueue.user, wholeQueue.mine));
  if (wholeQueue) lines.push(totalsLine("all users", wholeQueue.all));
  return `${lines.join(" \n")}\n\n`;
}

/** The totals as scripts get them from `-totals -af` or `-totals -json`. */
function totalsAd(selected: StatusCounts, wholeQueue: WholeQueue | undefined): ClassAd {
  const ad = ClassAd.fromRecord({ MyType: "Summary" });
  const add = (prefix: string, counts: StatusCounts): void => {
    for (const [name, count] of Object.entries(namedCounts(counts))) {
      ad.setValue(prefix + name.charAt(0).toUpperCase() + name.slice(1), count);
    }
  };
  add("", selected);
  if (wholeQueue?.user !== undefined) add("My", wholeQueue.mine);
  if (wholeQueue) add("Allusers", wholeQueue.all);
  return ad;
}

function totalsLine(whose: string, counts: StatusCounts): string {
  const { jobs, ...byStatus } = namedCounts(counts);
  const parts = Object.entries(byStatus).map(([name, count]) => `${count} ${name}`);
  return `Total for ${whose}: ${jobs} jobs; ${parts.join(", ")}`;
}
