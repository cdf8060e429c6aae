import { constants } from "node:os";
import { resolve } from "node:path";
import type { Connection } from "../../client/connection.ts";
import { Status } from "../../core/queue/job.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import type { JobId } from "../../languages/joblog/events.ts";
import type { QueueRequest, Selection } from "../../protocol/requests.ts";
import { queuedAndPastJobs } from "../jobs/search.ts";

export interface Failure extends JobId {
  readonly cause: string;
  /** Its standard error, if it has run and kept that. */
  readonly errorFile?: string;
  readonly isQueued: boolean;
  /** As a shell would give it, if the job ended by itself. */
  readonly exitStatus?: number;
}

const FAILED = "JobStatus != 4 || ExitBySignal =?= true || ExitCode =!= (JobSuccessExitCode ?: 0)";
const PROJECTION = "JobStatus ExitCode ExitSignal ExitBySignal HoldReason RemoveReason Iwd Err".split(" ");

/** The jobs that did not succeed, in order of id. */
export async function failuresOf(queue: Connection<QueueRequest>, selection: Selection): Promise<Failure[]> {
  return (await queuedAndPastJobs(queue, { ...selection, constraint: FAILED }, PROJECTION)).map(failureOf);
}

function failureOf(ad: ClassAd): Failure {
  const id = { cluster: ad.number("ClusterId") ?? 0, proc: ad.number("ProcId") ?? 0 };
  switch (ad.number("JobStatus")) {
    case Status.held:
      return { ...id, isQueued: true, cause: `is held: ${ad.string("HoldReason")}` };
    case Status.removed:
      return { ...id, isQueued: false, cause: `was removed: ${ad.string("RemoveReason")}` };
    case Status.completed:
      return { ...id, isQueued: false, ...exitOf(ad), errorFile: errorFileOf(ad) };
    default:
      return {
        ...id,
        isQueued: true,
        cause: `cannot start here; \`kuntur q -better-analyze ${id.cluster}.${id.proc}\` says why`,
      };
  }
}

function exitOf(ad: ClassAd): Pick<Failure, "cause" | "exitStatus"> {
  const [code = 1, signal = 0] = [ad.number("ExitCode"), ad.number("ExitSignal")];
  if (!ad.boolean("ExitBySignal")) return { cause: `exited with status ${code}`, exitStatus: code };
  const [name] = Object.entries(constants.signals).find(([, number]) => number === signal) ?? [];
  return { cause: `was killed by signal ${signal}${name ? ` (${name})` : ""}`, exitStatus: 128 + signal };
}

function errorFileOf(ad: ClassAd): string | undefined {
  const name = ad.string("Err") ?? "/dev/null";
  return name === "/dev/null" ? undefined : resolve(ad.string("Iwd") ?? ".", name);
}
