import { getOrAdd } from "../../base/maps.ts";
import { type AdRecord, ClassAd } from "../../languages/classad/index.ts";
import type { Answers, RequestOf } from "../../protocol/requests.ts";
import type { HistoryQuery, Store } from "../../store/store.ts";
import type { Context } from "../context.ts";
import { PageBudget } from "../pages.ts";
import type { Reader } from "./readers.ts";
import { constraintTest, Selector } from "./selector.ts";

const ROWS_PER_READ = 500;
/** With more, one pass over the history is the better way. */
const MOST_LOOKUPS = 250;

export async function queryHistory(
  { store, journal, clock, env }: Context,
  asker: Reader,
  request: RequestOf<"queryHistory">,
): Promise<Answers["queryHistory"]> {
  const selector = new Selector(request.selection, asker, env);
  const isTheEnd = constraintTest(request.since ?? "false", env);
  let afterSerial = request.after === undefined ? undefined : Number.parseInt(request.after, 10) || 0;
  const keys = request.since === undefined ? selector.historyKeys : [];
  // A job that has just left the queue is in the history only once that is committed.
  await journal.reportable();
  const { past, hasMore } = await read(store, keys.length > 0 && keys.length <= MOST_LOOKUPS ? keys : [undefined], {
    accessPoint: asker.accessPoint,
    oldestFirst: request.oldestFirst ?? false,
    afterSerial,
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
      getOrAdd(templates, job.template, () => ClassAd.fromRecord(job.template)),
    );
    if (request.since !== undefined && isTheEnd(selector.view(ad, job.accessPoint))) return { rows };
    if (selector.names(job.owner, job) && selector.meetsConstraint(ad, job.accessPoint))
      rows.push(budget.project(selector.view(ad, job.accessPoint)));
  }
  return { rows, next: hasMore ? String(afterSerial) : undefined };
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
