import { secondsOf } from "../../base/clock.ts";
import { type ClassAd, type Environment, realField } from "../../languages/classad/index.ts";
import { submitterOf } from "../queue/job.ts";

const COPIED_FROM_JOB = [
  "GlobalJobId",
  "AccountingGroup",
  "JobUniverse",
  "ImageSize",
  "DiskUsage",
  "MemoryUsage",
  "ResidentSetSize",
];

export type Activity = "Busy" | "Vacating";

/** Adds to a claim's ad who holds it and what the job is doing. */
export function showOccupant(slot: ClassAd, job: ClassAd, activity: Activity, sinceMs: number, env: Environment): void {
  const since = secondsOf(sinceMs);
  const user = job.string("User") ?? "";
  slot.assign({
    State: activity === "Busy" ? "Claimed" : "Preempting",
    Activity: activity,
    EnteredCurrentState: since,
    EnteredCurrentActivity: since,
    JobStart: since,
    TotalJobRunTime: env.nowSeconds() - since,
    JobId: `${job.number("ClusterId")}.${job.number("ProcId")}`,
    RemoteUser: user,
    RemoteOwner: user,
    CurrentRank: realField(slot.number("Rank", job, env) ?? 0),
  });
  for (const name of COPIED_FROM_JOB) {
    const value = name === "AccountingGroup" && job.has(name) ? submitterOf(job) : job.evaluate(name, undefined, env);
    if (typeof value === "string" || typeof value === "number") slot.setValue(name, value);
  }
}
