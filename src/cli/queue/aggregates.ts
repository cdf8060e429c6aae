// The views and queries of listings whose rows stand for several jobs.
import { usageError } from "../../client/command.ts";
import type { Session } from "../../client/connection.ts";
import { autoclusterRows, factoryRows, IS_LATE, isOfTheRow, uniqueRows } from "../../core/queue/job-rows.ts";
import { type ClassAd, conjuncts, parseExpr, printExpr } from "../../languages/classad/index.ts";
import { OWNER, SUBMITTED, universeName } from "../jobs/columns.ts";
import { readAdFile } from "../listing/ad-files.ts";
import { numberColumn, valueColumn } from "../listing/columns.ts";
import { allOf, type Projection, projectionOf, satisfies } from "../listing/expressions.ts";
import { clusterOf } from "../listing/job-id.ts";
import { gather } from "../listing/listing.ts";
import { attributesReadBy } from "./analysis/matches.ts";
import type { QueueArguments } from "./options.ts";
import type { JobQuery, JobSource } from "./sources.ts";
import type { AggregateKind, JobView } from "./views.ts";

export interface Aggregate {
  /** The jobs to ask for. */
  readonly query: JobQuery;
  readonly view: JobView;
  /** Gives the rows in place of the jobs. */
  over(source: JobSource): JobSource;
}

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

const JOB_SET_VIEW: JobView = {
  columns: [
    numberColumn("JOBSETID", "JobSetId"),
    valueColumn("NAME", "JobSetName"),
    OWNER,
    numberColumn("COMPLETE", "NumCompleted"),
    numberColumn("REMOVED", "NumRemoved"),
    numberColumn("   IDLE", "NumIdle"),
    numberColumn("RUNNING", "NumRunning"),
    numberColumn("   HELD", "NumHeld"),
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
  if (kind === "jobset") return { query, view: JOB_SET_VIEW, over: jobSetsOf };
  const { selection, limit } = query;
  const clauses = selection.constraint === undefined ? [] : conjuncts(parseExpr(selection.constraint));
  const ofRows = clauses.filter(
    (clause) => kind === "factory" || projectionOf(clause)?.some((name) => isOfTheRow(name, kind)),
  );
  const ofJobs = clauses.filter((clause) => !ofRows.includes(clause)).map((clause) => printExpr(clause));
  const isWanted = satisfies(allOf(ofRows.map((clause) => printExpr(clause))), session.environment);
  const rowsOf = (source: JobSource, projection: Projection): Promise<ClassAd[]> => {
    if (kind === "factory") return factoryRows(source.groups(undefined));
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

function jobSetsOf(source: JobSource): JobSource {
  const jobs = source.jobSets?.bind(source);
  if (!jobs) throw usageError("a file of jobs has no job sets", "leave out -jobset, or ask an access point");
  return { title: source.title, jobs, groups: (projection) => source.groups(projection) };
}

/** With `-slotads`, jobs are grouped as those slots would have them, and not as their queue does. */
async function autoclustersOf(
  source: JobSource,
  projection: Projection,
  args: QueueArguments,
  session: Session,
): Promise<ClassAd[]> {
  const slotFile = args.all("slotads").at(-1);
  const slotPages = source.queue ? session.poolAds({ type: "Machine", projection: ["Requirements"] }) : [];
  const slots = slotFile ? readAdFile(slotFile) : await gather(slotPages);
  const readBySlots = slots.flatMap((slot) => attributesReadBy(slot).target);
  const terms = { readBySlots, ignoresIds: slotFile !== undefined };
  return autoclusterRows((attributes) => source.jobs(attributes), projection ?? [], terms);
}

function uniqueOf(source: JobSource, projection: Projection): Promise<ClassAd[]> {
  const names = projection?.filter((name) => !isOfTheRow(name, "unique")) ?? [];
  if (names.length === 0)
    throw usageError(
      "there are no attributes to group the jobs by",
      "name them with -af, -attributes or -print-format",
    );
  return uniqueRows((attributes) => source.jobs(attributes), names);
}
