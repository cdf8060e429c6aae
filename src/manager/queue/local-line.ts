import { getOrAdd } from "../../base/maps.ts";
import type { Cluster, Job } from "../../core/queue/job.ts";

/** Idle jobs that are to run on their access points. */
export class LocalLine {
  readonly byCluster = new Map<Cluster, Set<Job>>();
  /** Counts the arrivals and edits. */
  changes = 0;

  add(job: Job): void {
    getOrAdd(this.byCluster, job.cluster, () => new Set<Job>()).add(job);
    this.changes++;
  }

  delete(job: Job): void {
    const jobs = this.byCluster.get(job.cluster);
    if (jobs?.delete(job) && jobs.size === 0) this.byCluster.delete(job.cluster);
  }
}
