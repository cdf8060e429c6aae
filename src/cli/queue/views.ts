import { getOrAdd } from "../../base/collections.ts";
import { usageError } from "../../client/command.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import { COMMAND, nowOf, OWNER, STATUS, SUBMITTED } from "../jobs/columns.ts";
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

const UNIVERSES: Readonly<Record<number, string>> = {
  5: "Vanilla",
  7: "Scheduler",
  9: "Grid",
  10: "Java",
  11: "Parallel",
  12: "Local",
  13: "VM",
};
const RUNNING_STATUSES: readonly number[] = [JOB_STATUS.running, JOB_STATUS.transferringOutput, JOB_STATUS.suspended];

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

/** Undefined if no option chooses one of the special tables. */
export function specialViewOf(args: QueueArguments): JobView | undefined {
  const who = [ID, ownerColumn(args)];
  const universe = (heading: string): AdColumn => ({
    heading,
    projection: ["JobUniverse"],
    cell: (job) => UNIVERSES[job.number("JobUniverse") ?? 0] ?? "Unknown",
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
  return {
    heading: "    RUN_TIME",
    align: "right",
    projection: ["JobStatus", "ShadowBday", "ServerTime", "RemoteWallClockTime", "LastRemoteWallClockTime"],
    cell(job) {
      const start = RUNNING_STATUSES.includes(job.number("JobStatus") ?? 0) ? job.number("ShadowBday") : undefined;
      const current = start ? nowOf(job) - start : undefined;
      const earlier = job.number("RemoteWallClockTime") ?? 0;
      if (isCumulative) return duration(earlier + (current ?? 0));
      return duration(current ?? job.number("LastRemoteWallClockTime") ?? earlier);
    },
  };
}
