import { getOrAdd } from "../../base/maps.ts";
import { type Job, Status } from "../../core/queue/job.ts";
import { HoldCode } from "../../core/queue/outcome.ts";

export type HoldCause = keyof typeof HoldCode | "other";

const CAUSES = new Map<number | undefined, HoldCause>(
  Object.entries(HoldCode).map(([cause, code]) => [code, cause as HoldCause]),
);

/** The held jobs by cause, kept as they come and go, so that counting them takes no walk through the queue. */
export class Holds {
  readonly byCause = new Map<HoldCause, Set<Job>>();

  note(job: Job): void {
    const cause = job.status === Status.held ? (CAUSES.get(job.ad.number("HoldReasonCode")) ?? "other") : undefined;
    for (const [known, jobs] of this.byCause)
      if (known !== cause && jobs.delete(job) && jobs.size === 0) this.byCause.delete(known);
    if (cause) getOrAdd(this.byCause, cause, () => new Set()).add(job);
  }
}
