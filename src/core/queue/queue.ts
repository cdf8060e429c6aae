import { getOrAdd } from "../../base/maps.ts";
import type { JobId } from "../../languages/joblog/events.ts";
import { type Cluster, emptyTally, type Job, Status, type Tally } from "./job.ts";

/** The pool's clusters in order of id, with their jobs counted by status. */
export class Queue {
  private readonly clusters: Cluster[] = [];
  /** By access point, and within it by owner. */
  private readonly tallies = new Map<string, { readonly all: Tally; readonly owners: Map<string, Tally> }>();

  cluster(id: number): Cluster | undefined {
    const cluster = this.clusters[this.indexFrom(id)];
    return cluster?.id === id ? cluster : undefined;
  }

  job({ cluster: id, proc }: JobId): Job | undefined {
    const cluster = this.cluster(id);
    return cluster && proc < cluster.revealed ? cluster.jobs[proc] : undefined;
  }

  /** Safe to go on with after the queue has changed. */
  *clustersFrom(id: number): Generator<Cluster> {
    for (
      let cluster = this.clusters[this.indexFrom(id)];
      cluster;
      cluster = this.clusters[this.indexFrom(cluster.id + 1)]
    ) {
      yield cluster;
    }
  }

  tally(accessPoint: string, owner?: string): Tally {
    const tallies = this.tallies.get(accessPoint);
    return [...((owner === undefined ? tallies?.all : tallies?.owners.get(owner)) ?? emptyTally())];
  }

  /** Of all access points together. */
  poolTally(): Tally {
    const tallies = [...this.tallies.values()];
    return emptyTally().map((_, status) => tallies.reduce((sum, { all }) => sum + (all[status] ?? 0), 0));
  }

  add(cluster: Cluster): void {
    this.clusters.splice(this.indexFrom(cluster.id), 0, cluster);
  }

  /** Lets the cluster's next job into the queue. */
  reveal(cluster: Cluster): Job | undefined {
    const job = cluster.jobs[cluster.revealed++];
    if (!job) return undefined;
    job.status = (job.ad.number("JobStatus") ?? Status.idle) as Status;
    this.count(job, 1);
    return job;
  }

  setStatus(job: Job, status: Status): void {
    this.count(job, -1);
    job.status = status;
    this.count(job, 1);
  }

  removeJob(job: Job): void {
    this.count(job, -1);
    job.cluster.jobs[job.proc] = undefined;
  }

  remove({ id }: Cluster): void {
    if (this.cluster(id)) this.clusters.splice(this.indexFrom(id), 1);
  }

  private count({ cluster, status }: Job, change: number): void {
    const { all, owners } = getOrAdd(this.tallies, cluster.accessPoint, () => ({
      all: emptyTally(),
      owners: new Map(),
    }));
    for (const tally of [cluster.tally, all, getOrAdd(owners, cluster.owner, emptyTally)]) {
      tally[status] = (tally[status] ?? 0) + change;
    }
  }

  /** Where the first cluster with this id or a higher one stands. */
  private indexFrom(id: number): number {
    let [low, high] = [0, this.clusters.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.clusters[middle]?.id ?? id) < id) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

export function sumOf(tally: Tally): number {
  return tally.reduce((sum, count) => sum + count, 0);
}
