import { getOrAdd } from "../../base/collections.ts";
import { usageError } from "../../client/command.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { COMMAND, OWNER, RUNNING_STATUSES, runTimeColumn, STATUS, SUBMITTED, universeName } from "../jobs/columns.ts";
import { JOB_STATUS } from "../jobs/status.ts";
import { type AdColumn, dateColumn, numberColumn, valueColumn } from "../listing/columns.ts";
import { unionOf } from "../listing/expressions.ts";
import { alignedJobIdOf, clusterOf, JOB_ID_ATTRIBUTES, jobIdOf } from "../listing/job-id.ts";
import type { Listing } from "../listing/listing.ts";
import { type Column, tableText } from "../listing/table.ts";
import { duration, readableSize } from "../listing/text.ts";
import type { QueueArguments } from "./options.ts";

/** A table with one line per job. */
export interface JobView {
  /** Which jobs it is about, if not all. */
  readonly constraint?: string;
  readonly columns: readonly AdColumn[];
  readonly hasTotals: boolean;
}

export type AggregateKind = "factory" | "jobset" | "autocluster" | "unique";

/** The options that choose a table, each of which a site may replace with a print format. */
const TABLE_OPTIONS = ["autocluster", "factory", "totals", "hold-codes", "hold", "run", "idle", "io"] as const;

const ID: AdColumn = { heading: " ID", width: 8, projection: JOB_ID_ATTRIBUTES, cell: alignedJobIdOf };
const HELD_SINCE = dateColumn("HELD_SINCE", "EnteredCurrentStatus");
const HOLD_REASON = valueColumn("HOLD_REASON", "HoldReason", { yields: "text" });

const HOLD_CODE: AdColumn = {
  heading: "CODE/SUB",
  projection: ["HoldReasonCode", "HoldReasonSubCode"],
  cell(job) {
    const subcode = job.number("HoldReasonSubCode");
    return String(job.number("HoldReasonCode") ?? "").padStart(4) + (subcode === undefined ? "" : `/${subcode}`);
  },
};

const SIZE: AdColumn = {
  heading: "SIZE",
  align: "right",
  projection: ["MemoryUsage", "ImageSize"],
  cell: (job) => (job.number("MemoryUsage") ?? (job.number("ImageSize") ?? 0) / 1024).toFixed(1),
};

const TRANSFER_RATE: AdColumn = {
  heading: " RATE    ",
  align: "right",
  projection: ["BytesRecvd", "BytesSent", "RemoteWallClockTime"],
  cell(job) {
    const bytes = (job.number("BytesRecvd") ?? 0) + (job.number("BytesSent") ?? 0);
    return `${readableSize(bytes / Math.max(1, job.number("RemoteWallClockTime") ?? 0))}/s`;
  },
};

/** Whether the jobs are listed in batches, unless a print format or a form for scripts is chosen. */
export function showsBatches(args: QueueArguments, config: Config): boolean {
  const choice = args.given.findLast(({ name }) => name === "batch" || name === "nobatch");
  if (choice) return choice.name === "batch";
  return !specialViewOf(args) && !args.has("unmatchable") && config.boolean("CONDOR_Q_DASH_BATCH_IS_DEFAULT", true);
}

/** The knob that names the site's print format for the chosen table. The table of batches has none. */
export function formatKnobOf(args: QueueArguments, config: Config): string | undefined {
  const table = TABLE_OPTIONS.find((name) => args.has(name));
  if (args.has("batch") || (!table && showsBatches(args, config))) return undefined;
  const tag = table ?? (args.has("dag") ? "dag" : undefined);
  return tag ? `Q_DEFAULT_${tag.replace("-", "").toUpperCase()}_PRINT_FORMAT_FILE` : "Q_DEFAULT_PRINT_FORMAT_FILE";
}

/** Undefined if no option chooses one of the special tables. */
export function specialViewOf(args: QueueArguments): JobView | undefined {
  const who = [ID, ownerColumn(args)];
  const universe = (heading: string): AdColumn => ({
    heading,
    projection: ["JobUniverse"],
    cell: (job) => universeName(job.number("JobUniverse") ?? 0),
  });
  if (args.has("hold") || args.has("hold-codes")) {
    const columns = [...who, HELD_SINCE, HOLD_CODE, HOLD_REASON];
    return { constraint: `JobStatus == ${JOB_STATUS.held}`, columns, hasTotals: !args.has("hold-codes") };
  }
  if (args.has("run")) {
    const constraint = RUNNING_STATUSES.map((status) => `JobStatus == ${status}`).join(" || ");
    const columns = [...who, SUBMITTED, timeColumn(args), valueColumn("HOST(S)", "RemoteHost")];
    return { constraint, columns, hasTotals: false };
  }
  if (args.has("idle")) {
    const requests = [numberColumn("CPUS", "RequestCpus"), numberColumn("MEMORY", "RequestMemory")];
    const past = [numberColumn("STARTS", "NumJobStarts"), valueColumn("LAST_HOST", "LastRemoteHost")];
    const columns = [...who, universe("UNIVERSE "), ...requests, ...past];
    return { constraint: `JobStatus == ${JOB_STATUS.idle}`, columns, hasTotals: false };
  }
  if (!args.has("io")) return undefined;
  const bytes = [
    numberColumn(" INPUT ", "BytesRecvd", readableSize),
    numberColumn("OUTPUT", "BytesSent", readableSize),
  ];
  const columns = [...who, numberColumn("RUNS", "NumJobStarts"), STATUS, ...bytes, TRANSFER_RATE, universe("MISC")];
  return { constraint: "BytesRecvd > 0 || BytesSent > 0", columns, hasTotals: true };
}

export function standardViewOf(args: QueueArguments): JobView {
  const priority = valueColumn("PRI", "JobPrio");
  const columns = [ID, ownerColumn(args), SUBMITTED, timeColumn(args), STATUS, priority, SIZE, COMMAND];
  return { columns, hasTotals: true };
}

export function holdCodesListing(screenWidth: number | undefined): Listing {
  interface Kind {
    readonly first: ClassAd;
    count: number;
  }
  const ofFirst = (column: AdColumn): Column<Kind> => ({ ...column, cell: ({ first }) => column.cell(first) });
  const columns: Column<Kind>[] = [
    ofFirst(OWNER),
    ofFirst(HOLD_CODE),
    { heading: "   COUNT ", align: "right", cell: ({ count }) => String(count) },
    { heading: "OLDEST_JOB_ID", cell: ({ first }) => jobIdOf(first) },
    ofFirst(HELD_SINCE),
    ofFirst(HOLD_REASON),
  ];
  const kinds = new Map<string, Kind>();
  return {
    projection: unionOf([ID, OWNER, HOLD_CODE, HELD_SINCE, HOLD_REASON].map(({ projection }) => projection)),
    page(jobs) {
      for (const job of jobs) {
        getOrAdd(kinds, `${job.string("Owner")} ${HOLD_CODE.cell(job)}`, () => ({ first: job, count: 0 })).count++;
      }
      return "";
    },
    end: () => tableText(columns, [...kinds.values()], screenWidth),
  };
}

/** With `-dag`, a node is indented below the listed DAG that it belongs to. */
function ownerColumn(args: QueueArguments): AdColumn {
  if (!args.has("dag")) return OWNER;
  const depths = new Map<number | undefined, number>();
  return {
    heading: "OWNER/NODENAME",
    width: 17,
    projection: ["Owner", "DAGManJobId", "DAGNodeName"],
    cell(job) {
      const node = job.string("DAGNodeName");
      const depth = node === undefined ? 0 : (depths.get(job.number("DAGManJobId")) ?? 0) + 1;
      depths.set(clusterOf(job), depth);
      return node === undefined ? OWNER.cell(job) : `${" ".repeat(depth)}|-${node}`;
    },
  };
}

function timeColumn(args: QueueArguments): AdColumn {
  if (args.has("cputime")) return numberColumn("    CPU_TIME", "RemoteUserCpu", duration);
  const isCumulative = args.has("cumulative-time");
  if (isCumulative && args.has("currentrun")) throw usageError("-currentrun and -cumulative-time exclude each other");
  return runTimeColumn(isCumulative);
}
