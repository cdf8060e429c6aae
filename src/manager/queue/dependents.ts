import { type Dependents, dependentsOf } from "../../core/queue/dependents.ts";
import { type Cluster, isFinished, type Job } from "../../core/queue/job.ts";
import { removeJob } from "../../core/queue/transitions.ts";
import { type ClassAd, evaluate, isTrue } from "../../languages/classad/index.ts";
import type { Context } from "../context.ts";
import type { Jobs } from "./jobs.ts";

/** Removes the jobs that go with a removed one, such as a DAG's nodes, in the same commit. Only its owner's can. */
export class DependentRemover {
  /** Those of sub-DAGs wait their turn here, so that no depth of them can overflow the stack. */
  private readonly due: [Cluster, Dependents][] = [];

  constructor(
    private readonly context: Context,
    private readonly jobs: Pick<Jobs, "apply" | "dropUnrevealed">,
  ) {}

  follow(removed: Job): void {
    const dependents = dependentsOf(removed);
    if (!dependents || this.due.push([removed.cluster, dependents]) > 1) return;
    for (const [cluster, next] of this.due) this.remove(cluster, next);
    this.due.length = 0;
  }

  private remove({ owner, accessPoint }: Cluster, { requirements, reason }: Dependents): void {
    const { queue, env } = this.context;
    const goes = (ad: ClassAd): boolean => isTrue(evaluate(requirements, ad, undefined, env));
    for (const cluster of queue.clustersFrom(0)) {
      if (cluster.owner !== owner || cluster.accessPoint !== accessPoint) continue;
      if (cluster.revealed < cluster.jobs.length && goes(cluster.template)) this.jobs.dropUnrevealed(cluster);
      for (const job of cluster.jobs.slice(0, cluster.revealed)) {
        if (!job || isFinished(job) || !goes(job.ad)) continue;
        const step = removeJob(job, reason);
        if (typeof step !== "string") this.jobs.apply(job, step);
      }
    }
  }
}
