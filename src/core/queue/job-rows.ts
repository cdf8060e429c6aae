// Ads that stand for several jobs: factories, autoclusters, and jobs that share the values of attributes.
// `condor_q` and the wire protocol both form them from the answers to ordinary queries.
import { getOrAdd } from "../../base/collections.ts";
import { type AdRecord, ClassAd, closureOf, printValue } from "../../languages/classad/index.ts";
import { type Cluster, emptyTally, Status, sumOf, type Tally } from "./job.ts";

/** Jobs that differ in these are never alike, whatever the slots read. */
export const ALWAYS_SIGNIFICANT =
  "Requirements Rank JobUniverse RequestCpus RequestMemory RequestDisk RequestGPUs ConcurrencyLimits".split(" ");
export const IS_LATE = "JobMaterializeLimit =!= undefined || JobMaterializeMaxIdle =!= undefined";
/** A value of `JobMaterializePaused`. */
const MATERIALIZED_ALL = 2;
/** Only in ads from HTCondor. */
const TRANSFERRING_OUTPUT = 6;

type Pages<Item> = AsyncIterable<readonly Item[]> | Iterable<readonly Item[]>;
/** Reads the jobs, with at least these attributes and those that they refer to. */
export type JobReader = (attributes: readonly string[]) => Pages<ClassAd>;

/** Whether such a row has a value of its own for this attribute. */
export function isOfTheRow(name: string, kind: "autocluster" | "unique"): boolean {
  return /^(?:JobCount|JobIds|Id|ServerTime)$/i.test(name) || (kind === "autocluster" && /^AutoClusterId$/i.test(name));
}

/** A cluster's first job in the queue stands for its template. */
export async function factoryRows(pages: Pages<{ ad: ClassAd; counts: readonly number[] }>): Promise<ClassAd[]> {
  const clusters = new Map<number | undefined, { ad: ClassAd; tally: Tally }>();
  for await (const groups of pages) {
    for (const { ad, counts } of groups) {
      const { tally } = getOrAdd(clusters, ad.number("ClusterId"), () => ({ ad, tally: emptyTally() }));
      for (const [status, count] of counts.entries()) tally[status] = (tally[status] ?? 0) + count;
    }
  }
  return Array.from(clusters.values(), ({ ad, tally }) => {
    const total = ad.number("TotalSubmitProcs") ?? sumOf(tally);
    const isOfTheJob = (name: string): boolean =>
      /^(?:ProcId|JobStatus|GlobalJobId|AutoCluster(?:Id|Attrs))$/i.test(name);
    return ClassAd.fromRecord({
      JobMaterializeLimit: total,
      ...Object.fromEntries(Object.entries(ad.toRecord()).filter(([name]) => !isOfTheJob(name))),
      ...progressOf(total, ad.number("JobMaterializeNextProcId") ?? total),
      ...presenceOf(tally),
    });
  });
}

/** A cluster's own ad, which has no `ProcId`. Clients know a factory by its `JobMaterializeDigestFile`. */
export function clusterAdOf({ template, tally, jobs, materialized }: Cluster): ClassAd {
  const isLate = template.has("JobMaterializeLimit") || template.has("JobMaterializeMaxIdle");
  const factory = isLate && {
    JobMaterializeDigestFile: "",
    JobMaterializePaused: 0,
    ...(!template.has("JobMaterializeLimit") && { JobMaterializeLimit: jobs.length }),
    ...progressOf(jobs.length, materialized),
  };
  return ClassAd.fromRecord({ ...factory, ...presenceOf(tally), ClusterSize: sumOf(tally) }, template);
}

function progressOf(total: number, next: number): AdRecord {
  return {
    JobFactoryTotalProcs: total,
    JobMaterializeNextProcId: next,
    ...(next >= total && { JobMaterializePaused: MATERIALIZED_ALL }),
  };
}

function presenceOf(tally: Tally): AdRecord {
  const countOf = (status: number): number => tally[status] ?? 0;
  return {
    JobsPresent: sumOf(tally),
    JobsIdle: countOf(Status.idle),
    JobsRunning: countOf(Status.running) + countOf(TRANSFERRING_OUTPUT),
    JobsHeld: countOf(Status.held),
  };
}

/** Jobs without an `AutoClusterId`, as from a log, are grouped by the significant attributes and get unused ids. */
export async function autoclusterRows(
  read: JobReader,
  shown: readonly string[],
  { readBySlots = [], ignoresIds = false }: { readBySlots?: readonly string[]; ignoresIds?: boolean } = {},
): Promise<ClassAd[]> {
  const roots = [...new Set([...ALWAYS_SIGNIFICANT, ...readBySlots])];
  const idOf = (job: ClassAd): number | undefined => (ignoresIds ? undefined : job.number("AutoClusterId"));
  const rows = await rowsBy(
    (attributes) => read([...attributes, "AutoClusterId"]),
    [...roots, ...shown.filter((name) => !isOfTheRow(name, "autocluster"))],
    (job) => idOf(job) ?? recordOf(job, roots),
  );
  let lastId = rows.reduce((highest, { first }) => Math.max(highest, idOf(first) ?? 0), 0);
  return rows.map(({ first, record }) => ClassAd.fromRecord({ ...record, AutoClusterId: idOf(first) ?? ++lastId }));
}

export async function uniqueRows(read: JobReader, names: readonly string[]): Promise<ClassAd[]> {
  const rows = await rowsBy(read, names, (job) => names.map((name) => printValue(job.evaluate(name))));
  return rows.map(({ record }, index) => ClassAd.fromRecord({ ...record, Id: index + 1 }));
}

/** A row has those of the attributes on which all its jobs agree. */
async function rowsBy(
  read: JobReader,
  attributes: readonly string[],
  keyOf: (job: ClassAd) => object | number,
): Promise<{ first: ClassAd; record: AdRecord }[]> {
  const rows = new Map<string, { first: ClassAd; last: ClassAd; shared: readonly string[]; count: number }>();
  const agree = (a: ClassAd, b: ClassAd, name: string): boolean =>
    printValue(a.evaluate(name)) === printValue(b.evaluate(name));
  for await (const jobs of read([...new Set([...attributes, "ClusterId", "ProcId"])])) {
    for (const job of jobs) {
      const key = JSON.stringify(keyOf(job));
      const row = getOrAdd(rows, key, () => ({ first: job, last: job, shared: attributes, count: 0 }));
      row.shared = row.shared.filter((name) => agree(row.first, job, name));
      row.count++;
      row.last = job;
    }
  }
  return Array.from(rows.values(), ({ first, last, shared, count }) => {
    const ids = (count === 1 ? [first] : [first, last]).map(
      (job) => `${job.number("ClusterId") ?? 0}.${job.number("ProcId") ?? 0}`,
    );
    return {
      first,
      record: { ...recordOf(first, shared), JobCount: count, JobIds: ids.join(count === 2 ? " " : " ... ") },
    };
  });
}

/** These attributes and those that they refer to, in the job's own spelling and in a fixed order. */
function recordOf(job: ClassAd, roots: readonly string[]): AdRecord {
  const reached = new Set(Array.from(closureOf(job, roots).names, (name) => name.toLowerCase()));
  return job.toRecord(
    job
      .names()
      .filter((name) => reached.has(name.toLowerCase()))
      .sort(),
  );
}
