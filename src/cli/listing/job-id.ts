import type { ClassAd } from "../../languages/classad/index.ts";

export const JOB_ID_ATTRIBUTES = ["ClusterId", "ProcId"];

export function clusterOf(job: ClassAd): number {
  return job.number("ClusterId") ?? 0;
}

export function procOf(job: ClassAd): number {
  return job.number("ProcId") ?? 0;
}

export function jobIdOf(job: ClassAd): string {
  return `${clusterOf(job)}.${procOf(job)}`;
}

/** Padded so that the dots of a column line up. */
export function alignedJobIdOf(job: ClassAd): string {
  return `${String(clusterOf(job)).padStart(4)}.${String(procOf(job)).padEnd(3)}`;
}
