import { submitterOf } from "../../../core/accounting/charge.ts";
import { closureOf } from "../../../core/closure.ts";
import type { ClassAd } from "../../../languages/classad/index.ts";
import { attributesReadBy } from "./matches.ts";

/** Jobs of one submitter that every slot treats alike, so that the first can stand for them all. */
export type Kind = readonly [ClassAd, ...ClassAd[]];

export function kindsOf(jobs: readonly ClassAd[], slots: readonly ClassAd[]): Kind[] {
  const readBySlots = new Set(slots.flatMap((slot) => attributesReadBy(slot).target));
  const slotsAreOpaque = slots.some((slot) => closureOf(slot, ["requirements"]).opaque);
  return groupJobs(jobs, (job) => {
    const { names, opaque } = closureOf(job, ["requirements", ...readBySlots]);
    return opaque || slotsAreOpaque ? undefined : JSON.stringify([submitterOf(job), job.toRecord(names)]);
  });
}

/** A file's jobs are grouped as the queue that they came from grouped them, or not at all. */
export function autoclustersOf(jobs: readonly ClassAd[]): Kind[] {
  return groupJobs(jobs, (job) => job.number("AutoClusterId"));
}

/** A job without a key stays alone. */
function groupJobs(jobs: readonly ClassAd[], keyOf: (job: ClassAd) => string | number | undefined): Kind[] {
  const kinds = new Map<unknown, [ClassAd, ...ClassAd[]]>();
  for (const job of jobs) {
    const key = keyOf(job) ?? job;
    const kind = kinds.get(key);
    if (kind) kind.push(job);
    else kinds.set(key, [job]);
  }
  return [...kinds.values()];
}
