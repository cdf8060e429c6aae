import { ClassAd } from "../../languages/classad/index.ts";
import type { StatusCounts } from "../../protocol/requests.ts";
import { JOB_STATUS } from "../jobs/status.ts";
import type { WholeQueue } from "./sources.ts";

export interface JobCounts {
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

export function countJobs(sum: StatusCounts, jobs: readonly ClassAd[]): void {
  for (const job of jobs) {
    const status = job.number("JobStatus") ?? 0;
    const index = status in sum ? status : 0;
    sum[index] = (sum[index] ?? 0) + 1;
  }
}

export function totalsText(selected: StatusCounts, wholeQueue: WholeQueue | undefined): string {
  const lines = [totalsLine("query", selected)];
  if (wholeQueue?.user !== undefined) lines.push(totalsLine(wholeQueue.user, wholeQueue.mine));
  if (wholeQueue) lines.push(totalsLine("all users", wholeQueue.all));
  return `${lines.join(" \n")}\n\n`;
}

/** The totals as scripts get them from `-totals -af` or `-totals -json`. */
export function totalsAd(selected: StatusCounts, wholeQueue: WholeQueue | undefined): ClassAd {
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
