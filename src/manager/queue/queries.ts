import { secondsOf } from "../../base/clock.ts";
import { getOrAdd } from "../../base/collections.ts";
import { namesAutocluster } from "../../core/matching/autocluster-ids.ts";
import { emptyTally, IMPLIED_ATTRIBUTES, idOf, type Job } from "../../core/queue/job.ts";
import { RECORDED_RUN } from "../../core/queue/run.ts";
import { type AdRecord, ClassAd } from "../../languages/classad/index.ts";
import type { Answers, JobGroup, QueueTotals, RequestOf } from "../../protocol/requests.ts";
import type { HistoryQuery, PastJob, Store } from "../../store/store.ts";
import type { Context } from "../context.ts";
import { PageBudget } from "../pages.ts";
import type { Reader } from "./readers.ts";
import { constraintTest, Selector } from "./selector.ts";

export function queryJobs(context: Context, asker: Reader, request: RequestOf<"queryJobs">): Answers["queryJobs"] {
  const rows: AdRecord[] = [];
  const rest = scan(context, asker, request, (_job, project) => rows.push(project()));
  return { rows, ...rest };
}

export function groupJobs(context: Context, asker: Reader, request: RequestOf<"groupJobs">): Answers["groupJobs"] {
  const rows: JobGroup[] = [];
  let open: { first: Job; batchName: string | undefined; group: { lastProc: number; counts: number[] } } | undefined;
  const rest = scan(context, asker, request, (job, project, selector) => {
    const name = job.ad.get("JobBatchName");
    // A plain name needs no view, which would cost a copy of each ad.
    const isPlain =
      !name || (name.kind === "literal" && !(typeof name.value === "string" && name.value.includes("://")));
    const batchName = (isPlain ? job.ad : selector.view(job.ad, job.cluster.accessPoint)).string("JobBatchName");
    if (open?.first.cluster !== job.cluster || open.batchName !== batchName) {
      const group = { ad: project(), firstProc: job.proc, lastProc: job.proc, counts: emptyTally() };
      rows.push(group);
      open = { first: job, batchName, group };
    }
    open.group.lastProc = job.proc;
    open.group.counts[job.status] = (open.group.counts[job.status] ?? 0) + 1;
  });
  return { rows, ...rest };
}

/** Visits the selected jobs of one page. */
function scan(
  context: Context,
  asker: Reader,
  request: RequestOf<"queryJobs" | "groupJobs">,
  visit: (job: Job, project: () => AdRecord, selector: Selector) => void,
): { next?: string; totals: QueueTotals } {
  const { queue, clock, env, negotiators } = context;
  const selector = new Selector(request.selection, asker, context);
  const numbering = !request.projection || namesAutocluster(request.projection) ? negotiators.numbering() : undefined;
  const budget = new PageBudget(clock, request);
  const { accessPoint = "", account } = asker;
  const totals = { mine: queue.tally(accessPoint, account), all: queue.tally(accessPoint) };
  const [cluster = 0, proc = 0] =
    request.after?.split(".").map((part) => Math.max(0, Number.parseInt(part, 10) || 0)) ?? [];
  const ServerTime = env.nowSeconds();
  const project = (job: Job): AdRecord => {
    const shown = selector.view(job.ad, job.cluster.accessPoint);
    return budget.project(presented(job, numbering?.(job.ad, shown) ?? shown, ServerTime));
  };
  for (const job of selector.candidates(queue, { cluster, proc })) {
    if (!budget.allowsMore()) return { next: idOf(job), totals };
    if (selector.selects(job)) visit(job, () => project(job), selector);
  }
  return { totals };
}

function presented({ cluster }: Job, ad: ClassAd, ServerTime: number): ClassAd {
  const isGrowing = cluster.materialized < cluster.jobs.length;
  return ClassAd.fromRecord(
    isGrowing ? { ServerTime, JobMaterializeNextProcId: cluster.materialized } : { ServerTime },
    ad,
  );
}

const ROWS_PER_READ = 500;
/** With more, one pass over the history is the better way. */
const MAX_LOOKUPS = 250;

export async function queryHistory(
  context: Context,
  asker: Reader,
  request: RequestOf<"queryHistory">,
): Promise<Answers["queryHistory"]> {
  const { store, unitOfWork, clock, env } = context;
  const selector = new Selector(request.selection, asker, context);
  const isTheEnd = constraintTest(request.since ?? "false", env);
  let afterSerial = request.after === undefined ? undefined : Number.parseInt(request.after, 10) || 0;
  const keys = request.since === undefined ? selector.historyKeys : [];
  // A job that has just left the queue is in the history only once that is committed.
  await unitOfWork.reportable();
  const { past, hasMore } = await read(store, keys.length > 0 && keys.length <= MAX_LOOKUPS ? keys : [undefined], {
    accessPoint: asker.accessPoint,
    oldestFirst: request.oldestFirst ?? false,
    afterSerial,
    withRuns: request.epochs,
  });
  const budget = new PageBudget(clock, request);
  const templates = new Map<AdRecord, ClassAd>();
  const rows: AdRecord[] = [];
  for (const job of past) {
    if (!budget.allowsMore()) return { rows, next: String(afterSerial) };
    afterSerial = job.serial;
    if (!selector.reaches(job.accessPoint)) continue;
    const ad = ClassAd.fromRecord(
      job.attributes,
      getOrAdd(templates, job.template, () => ClassAd.fromRecord(job.template, IMPLIED_ATTRIBUTES)),
    );
    if (request.epochs && !markAsEpoch(ad, job)) continue;
    if (request.since !== undefined && isTheEnd(selector.view(ad, job.accessPoint))) return { rows };
    if (selector.names(job.owner, job) && selector.meetsConstraint(ad, job.accessPoint))
      rows.push(budget.project(selector.view(ad, job.accessPoint)));
  }
  return { rows, next: hasMore ? String(afterSerial) : undefined };
}

/** False for a job that never ran or whose last run has a record of its own, and for a row of what a run printed. */
function markAsEpoch(ad: ClassAd, { leftAtMs }: PastJob): boolean {
  const runs = ad.number("NumShadowStarts") ?? 0;
  if (runs < 1 || ad.number(RECORDED_RUN) === runs) return false;
  ad.assign({ RunInstanceID: runs - 1, EpochAdType: "EPOCH", EpochWriteDate: secondsOf(leftAtMs) });
  // HTCondor writes the record while the job still has its slot, so scripts look for that here.
  const slot = ad.string("LastRemoteHost");
  if (slot !== undefined) ad.setValue("RemoteHost", slot);
  return true;
}

/** Merges the keys' next rows, up to where the first of them that has more breaks off. */
async function read(
  store: Store,
  keys: readonly HistoryQuery["only"][],
  query: Omit<HistoryQuery, "only" | "limit">,
): Promise<{ past: Awaited<ReturnType<Store["history"]>>; hasMore: boolean }> {
  const limit = Math.ceil(ROWS_PER_READ / keys.length);
  const pages = await Promise.all(keys.map((only) => store.history({ ...query, only, limit })));
  const breaks = new Set(pages.map((page) => page[limit - 1]));
  const past = pages.flat().sort((a, b) => (query.oldestFirst ? a.serial - b.serial : b.serial - a.serial));
  const last = past.findIndex((job) => breaks.has(job));
  return last < 0 ? { past, hasMore: false } : { past: past.slice(0, last + 1), hasMore: true };
}
