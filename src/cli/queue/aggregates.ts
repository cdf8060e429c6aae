// Listings whose rows stand for several jobs: factories, autoclusters, and jobs that share the values of attributes.
import { getOrAdd } from "../../base/collections.ts";
import { usageError } from "../../client/command.ts";
import type { Session } from "../../client/connection.ts";
import { emptyTally } from "../../core/queue/job.ts";
import {
  type AdRecord,
  ClassAd,
  closureOf,
  conjuncts,
  parseExpr,
  printExpr,
  printValue,
} from "../../languages/classad/index.ts";
import type { StatusCounts } from "../../protocol/requests.ts";
import { OWNER, SUBMITTED, universeName } from "../jobs/columns.ts";
import { readAdFile } from "../listing/ad-files.ts";
import { numberColumn, valueColumn } from "../listing/columns.ts";
import { allOf, type Projection, projectionOf, satisfies, unionOf } from "../listing/expressions.ts";
import { clusterOf, JOB_ID_ATTRIBUTES, jobIdOf } from "../listing/job-id.ts";
import { gather } from "../listing/listing.ts";
import { attributesReadBy } from "./analysis/matches.ts";
import type { QueueArguments } from "./options.ts";
import { addCounts, namedCounts } from "./presenters.ts";
import type { JobQuery, JobSource } from "./sources.ts";
import type { AggregateKind, JobView } from "./views.ts";

export interface Aggregate {
  /** The jobs to ask for. */
  readonly query: JobQuery;
  readonly view: JobView;
  /** Gives the rows in place of the jobs. */
  over(source: JobSource): JobSource;
}

const IS_LATE = "JobMaterializeLimit =!= undefined || JobMaterializeMaxIdle =!= undefined";
/** Values of `JobMaterializePaused`. */
const MATERIALIZED_ALL = 2;
const ALWAYS_SIGNIFICANT =
  "Requirements Rank JobUniverse RequestCpus RequestMemory RequestDisk RequestGPUs ConcurrencyLimits".split(" ");
const OF_THE_ROW = /^(?:JobCount|JobIds|AutoClusterId|Id|ServerTime)$/i;

const FACTORY_VIEW: JobView = {
  columns: [
    { heading: " ID", width: 8, projection: ["ClusterId"], cell: (ad) => `${String(clusterOf(ad)).padStart(4)}.` },
    OWNER,
    SUBMITTED,
    numberColumn(" LIMIT", "JobMaterializeLimit"),
    numberColumn("PRESNT", "JobsPresent"),
    numberColumn("  RUN ", "JobsRunning"),
    numberColumn("  IDLE", "JobsIdle"),
    numberColumn("  HOLD", "JobsHeld"),
    numberColumn("NEXTID", "JobMaterializeNextProcId"),
    { heading: "MODE", projection: [], cell: (ad) => (ad.has("JobMaterializePaused") ? "Done" : "Norm") },
  ],
  hasTotals: false,
};

const AUTOCLUSTER_VIEW: JobView = {
  columns: [
    numberColumn("   ID", "AutoClusterId"),
    numberColumn("COUNT", "JobCount"),
    { ...numberColumn("UNIVERSE", "JobUniverse", universeName), align: undefined },
    numberColumn("CPUS", "RequestCpus"),
    numberColumn("MEMORY", "RequestMemory"),
    numberColumn("    DISK", "RequestDisk"),
    {
      ...valueColumn("REQUIREMENTS", "Requirements", { yields: "text" }),
      cell: (ad) => printExpr(ad.get("Requirements") ?? parseExpr("undefined")),
    },
  ],
  hasTotals: false,
};

/** The limit counts rows. A condition applies to the rows if only they can meet it, and otherwise to the jobs. */
export function aggregateOf(kind: AggregateKind, args: QueueArguments, session: Session, query: JobQuery): Aggregate {
  const { selection, limit } = query;
  const clauses = selection.constraint === undefined ? [] : conjuncts(parseExpr(selection.constraint));
  const ofRows = clauses.filter(
    (clause) => kind === "factory" || projectionOf(clause)?.some((name) => OF_THE_ROW.test(name)),
  );
  const ofJobs = clauses.filter((clause) => !ofRows.includes(clause)).map((clause) => printExpr(clause));
  const isWanted = satisfies(allOf(ofRows.map((clause) => printExpr(clause))), session.environment);
  const rowsOf = (source: JobSource, projection: Projection): Promise<ClassAd[]> => {
    if (kind === "factory") return factoriesOf(source);
    return kind === "autocluster" ? autoclustersOf(source, projection, args, session) : uniqueOf(source, projection);
  };
  return {
    query: {
      selection: { ...selection, constraint: kind === "factory" ? IS_LATE : allOf(ofJobs) },
      limit: undefined,
      isEveryones: kind !== "factory",
    },
    view: { factory: FACTORY_VIEW, autocluster: AUTOCLUSTER_VIEW, unique: { columns: [], hasTotals: false } }[kind],
    over: (source) => ({
      title: source.title,
      async *jobs(projection) {
        yield (await rowsOf(source, projection)).filter(isWanted).slice(0, limit);
      },
      groups: (projection) => source.groups(projection),
      get wholeQueue() {
        return source.wholeQueue;
      },
    }),
  };
}

/** A cluster's first job in the queue stands for its template. */
async function factoriesOf(source: JobSource): Promise<ClassAd[]> {
  const clusters = new Map<number, { ad: ClassAd; counts: StatusCounts }>();
  for await (const groups of source.groups(undefined)) {
    for (const { ad, counts } of groups)
      addCounts(getOrAdd(clusters, clusterOf(ad), () => ({ ad, counts: emptyTally() })).counts, counts);
  }
  return Array.from(clusters.values(), ({ ad, counts }) => {
    const { jobs, idle, running, held } = namedCounts(counts);
    const total = ad.number("TotalSubmitProcs") ?? jobs;
    const next = ad.number("JobMaterializeNextProcId") ?? total;
    const { ProcId: _proc, JobStatus: _status, GlobalJobId: _id, ...template } = ad.toRecord();
    return ClassAd.fromRecord({
      JobMaterializeLimit: total,
      ...template,
      JobFactoryTotalProcs: total,
      JobMaterializeNextProcId: next,
      ...(next >= total && { JobMaterializePaused: MATERIALIZED_ALL }),
      JobsPresent: jobs,
      JobsIdle: idle,
      JobsRunning: running,
      JobsHeld: held,
    });
  });
}

/** Jobs are alike if they agree on their requests, on what those refer to, and on all that the slots read of a job. */
async function autoclustersOf(
  source: JobSource,
  projection: Projection,
  args: QueueArguments,
  session: Session,
): Promise<ClassAd[]> {
  const slotFile = args.all("slotads").at(-1);
  const slotPages = source.queue ? session.poolAds({ type: "Machine", projection: ["Requirements"] }) : [];
  const slots = slotFile ? readAdFile(slotFile) : await gather(slotPages);
  const roots = [...new Set([...ALWAYS_SIGNIFICANT, ...slots.flatMap((slot) => attributesReadBy(slot).target)])];
  const shown = projection?.filter((name) => !OF_THE_ROW.test(name)) ?? [];
  return rowsBy(source, [...roots, ...shown], "AutoClusterId", (job) => recordOf(job, roots));
}

function uniqueOf(source: JobSource, projection: Projection): Promise<ClassAd[]> {
  const names = projection?.filter((name) => !OF_THE_ROW.test(name)) ?? [];
  if (names.length === 0)
    throw usageError(
      "there are no attributes to group the jobs by",
      "name them with -af, -attributes or -print-format",
    );
  return rowsBy(source, names, "Id", (job) => names.map((name) => printValue(job.evaluate(name))));
}

/** A row has those of the attributes on which all its jobs agree. */
async function rowsBy(
  source: JobSource,
  attributes: readonly string[],
  idAttribute: string,
  keyOf: (job: ClassAd) => object,
): Promise<ClassAd[]> {
  const rows = new Map<string, { ad: ClassAd; shared: string[]; count: number; last: string }>();
  const agree = (a: ClassAd, b: ClassAd, name: string): boolean =>
    printValue(a.evaluate(name)) === printValue(b.evaluate(name));
  for await (const jobs of source.jobs(unionOf([attributes, JOB_ID_ATTRIBUTES]))) {
    for (const ad of jobs) {
      const row = getOrAdd(rows, JSON.stringify(keyOf(ad)), () => ({
        ad,
        shared: [...attributes],
        count: 0,
        last: "",
      }));
      row.shared = row.shared.filter((name) => agree(row.ad, ad, name));
      row.count++;
      row.last = jobIdOf(ad);
    }
  }
  return Array.from(rows.values(), ({ ad, shared, count, last }, index) =>
    ClassAd.fromRecord({
      ...recordOf(ad, shared),
      [idAttribute]: index + 1,
      JobCount: count,
      JobIds: count === 1 ? last : `${jobIdOf(ad)}${count === 2 ? " " : " ... "}${last}`,
    }),
  );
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
