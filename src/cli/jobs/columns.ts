import { type ClassAd, SYSTEM_ENVIRONMENT } from "../../languages/classad/index.ts";
import { type AdColumn, dateColumn } from "../listing/columns.ts";
import { JOB_STATUS } from "./status.ts";

const STATUS_LETTERS = " IRXCH>S";
const OWNER_WIDTH = 14;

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
