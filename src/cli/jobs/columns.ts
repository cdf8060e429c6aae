import { type ClassAd, SYSTEM_ENVIRONMENT } from "../../languages/classad/index.ts";
import { type AdColumn, dateColumn } from "../listing/columns.ts";
import { duration } from "../listing/text.ts";
import { JOB_STATUS } from "./status.ts";

const STATUS_LETTERS = " IRXCH>S";
const OWNER_WIDTH = 14;
const UNIVERSES: Readonly<Record<number, string>> = {
  5: "Vanilla",
  7: "Scheduler",
  9: "Grid",
  10: "Java",
  11: "Parallel",
  12: "Local",
  13: "VM",
};
export const RUNNING_STATUSES: readonly number[] = [
  JOB_STATUS.running,
  JOB_STATUS.transferringOutput,
  JOB_STATUS.suspended,
];

export const OWNER: AdColumn = {
  heading: "OWNER",
  width: OWNER_WIDTH,
  projection: ["Owner"],
  cell: (job) => (job.string("Owner") ?? "").slice(0, OWNER_WIDTH),
};

export const SUBMITTED = dateColumn("  SUBMITTED", "QDate");

export const STATUS: AdColumn = {
  heading: "ST",
  projection: [
    "JobStatus",
    "TransferringInput",
    "TransferringOutput",
    "TransferQueued",
    "JobCoolDownExpiration",
    "ServerTime",
  ],
  cell: statusLetters,
};

export const COMMAND: AdColumn = {
  heading: "CMD",
  yields: "text",
  projection: ["Cmd", "Args", "Arguments", "JobDescription", "MATCH_EXP_JobDescription"],
  cell(job) {
    const description = job.string("MATCH_EXP_JobDescription") ?? job.string("JobDescription");
    if (description) return `(${description})`;
    return `${programOf(job)} ${job.string("Arguments") || job.string("Args") || ""}`;
  },
};

export function runTimeColumn(isCumulative: boolean): AdColumn {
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

export function universeName(universe: number): string {
  return UNIVERSES[universe] ?? "Unknown";
}

export function programOf(job: ClassAd): string {
  const path = job.string("Cmd") ?? "";
  return path.slice(path.lastIndexOf("/") + 1);
}

/** The access point's clock, if the ad carries it. */
export function nowOf(job: ClassAd): number {
  return job.number("ServerTime") ?? SYSTEM_ENVIRONMENT.nowSeconds();
}

function statusLetters(job: ClassAd): string {
  const status = job.number("JobStatus") ?? 0;
  const isRunning = status === JOB_STATUS.running;
  const queued = job.boolean("TransferQueued") ? "q" : " ";
  if (status === JOB_STATUS.transferringOutput || (isRunning && job.boolean("TransferringOutput"))) return `${queued}>`;
  if (isRunning && job.boolean("TransferringInput")) return `<${queued}`;
  if (status === JOB_STATUS.idle && (job.number("JobCoolDownExpiration") ?? 0) > nowOf(job)) return "Ic";
  return STATUS_LETTERS[status] ?? "?";
}
