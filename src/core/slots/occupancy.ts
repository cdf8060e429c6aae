import { secondsOf } from "../../base/clock.ts";
import { type ClassAd, type Environment, realField } from "../../languages/classad/index.ts";
import { submitterOf } from "../queue/job.ts";
import { amountOf } from "../queue/numbers.ts";
import { publicAd } from "../queue/secrets.ts";
import { ranMs, type Tenancy } from "./tenancy.ts";

const COPIED_FROM_JOB = [
  "GlobalJobId",
  "JobUniverse",
  "NiceUser",
  "ImageSize",
  "DiskUsage",
  "MemoryUsage",
  "ResidentSetSize",
];

/** Adds to a claim's ad who holds it and what the job is doing. */
export function showOccupant(slot: ClassAd, job: ClassAd, tenancy: Tenancy, env: Environment): void {
  const { activity, sinceMs, startedMs } = tenancy;
  const nowMs = 1000 * env.nowSeconds();
  const isPreempting = activity === "Vacating" || activity === "Killing";
  const ranSeconds = Math.max(0, Math.ceil(ranMs(tenancy, nowMs) / 1000));
  const user = job.string("User") ?? "";
  const load = amountOf(job.number("CpusUsage"));
  slot.assign({
    State: isPreempting ? "Preempting" : "Claimed",
    Activity: activity,
    JobState: activity === "Suspended" ? "Suspended" : "Running",
    EnteredCurrentState: secondsOf(isPreempting ? sinceMs : startedMs),
    EnteredCurrentActivity: secondsOf(sinceMs),
    JobStart: secondsOf(startedMs),
    TotalJobRunTime: ranSeconds,
    TotalClaimRunTime: ranSeconds,
    TotalJobSuspendTime: Math.max(0, secondsOf(nowMs - startedMs) - ranSeconds),
    JobId: `${job.number("ClusterId")}.${job.number("ProcId")}`,
    RemoteUser: user,
    RemoteOwner: user,
    ClientMachine: job.string("GlobalJobId")?.split("#")[0] ?? "",
    CurrentRank: realField(slot.number("Rank", job, env) || 0),
    CondorLoadAvg: realField(load),
    LoadAvg: realField(load + (slot.number("LoadAvg") ?? 0)),
  });
  if (job.has("AccountingGroup")) slot.setValue("AccountingGroup", submitterOf(job));
  if (!slot.has("CpusUsage")) slot.assign({ CpusUsage: realField(load) });
  copy(COPIED_FROM_JOB, job, slot, env);
  const wanted = slot.string("StartdJobAttrs")?.match(/\w+/g);
  // Anyone may read a slot's ad.
  if (wanted) copy(wanted, publicAd(job), slot, env);
}

function copy(names: readonly string[], job: ClassAd, slot: ClassAd, env: Environment): void {
  for (const name of names) {
    const value = job.evaluate(name, undefined, env);
    if (value !== undefined) slot.setValue(name, value);
  }
}
