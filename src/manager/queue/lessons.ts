import { evictionTransformsOf } from "../../core/queue/eviction-transforms.ts";
import { type Cluster, type Job, type Lesson, Status } from "../../core/queue/job.ts";
import { learning } from "../../core/queue/memory-lessons.ts";
import type { Step } from "../../core/queue/transitions.ts";
import type { Context } from "../context.ts";
import type { AccessPoints } from "../links/access-points.ts";
import { Slice } from "../slice.ts";

/** A retry follows its node's end closely, so a DAG need only remember the latest. */
const MOST_NODES_REMEMBERED = 1000;

interface Classroom {
  saveCluster(cluster: Cluster): void;
  lineUp(job: Job): void;
}

/**
 * What clusters have learned of their jobs' memory. A lesson is stored once, with its cluster, and a job takes it up
 * whenever it gets in line. So no sibling's row is written, and only a new lesson costs a walk over those that wait.
 */
export class Lessons {
  /** The next job to look at in each cluster that is being walked. */
  private readonly walks = new Map<Cluster, number>();

  constructor(
    private readonly context: Context,
    private readonly accessPoints: AccessPoints,
    private readonly jobs: Classroom,
  ) {}

  get isTeaching(): boolean {
    return this.walks.size > 0;
  }

  /** By the job's own word, else by its DAG's, else by the pool's. Sizes that the job lists itself come first. */
  isAutomatic(job: Job): boolean {
    if (evictionTransformsOf(job.ad).includes("RequestMemory")) return false;
    let choice = job.ad.boolean("AutoRetryMemory");
    for (let dag = this.dagOf(job.cluster); dag && choice === undefined; dag = this.dagOf(dag))
      choice = dag.template.boolean("AutoRetryMemory");
    return choice ?? this.context.settings.autoMemory.isOn;
  }

  revise(cluster: Cluster, lessons: readonly Lesson[]): void {
    if (lessons === cluster.lessons || lessons.length + (cluster.lessons?.length ?? 0) === 0) return;
    cluster.lessons = lessons;
    this.jobs.saveCluster(cluster);
    this.walks.set(cluster, 0);
  }

  stepFor(job: Job): Step | undefined {
    if (!job.cluster.lessons || !this.isAutomatic(job)) return undefined;
    const step = learning(job, this.context.env);
    const site = this.accessPoints.named(job.cluster.accessPoint).rules?.site;
    return step?.set && site?.objectionToChange(job.ad, step.set) ? undefined : step;
  }

  /** One slice of the walks. It comes ahead of matching, and begins with the jobs that are first in line. */
  teach(): void {
    if (!this.isTeaching) return;
    const slice = new Slice(this.context.clock);
    for (const [cluster, first] of this.walks) {
      for (let proc = first; proc < cluster.revealed; proc++) {
        const job = cluster.jobs[proc];
        if (job?.status !== Status.idle) continue;
        if (slice.isOver) return void this.walks.set(cluster, proc);
        if (this.stepFor(job)) this.jobs.lineUp(job);
      }
      this.walks.delete(cluster);
    }
  }

  /** Leaves the lessons of a DAG's node with the DAG, for the cluster that retries it. */
  bequeath(cluster: Cluster): void {
    const { lessons, template } = cluster;
    const [dag, node] = [this.dagOf(cluster), template.string("DAGNodeName")];
    if (!lessons || !dag || node === undefined || dag.nodeLessons?.some(([, kept]) => kept === lessons)) return;
    const others = dag.nodeLessons?.filter(([name]) => name !== node) ?? [];
    dag.nodeLessons = [...others.slice(1 - MOST_NODES_REMEMBERED), [node, lessons]];
    this.jobs.saveCluster(dag);
  }

  inherit(cluster: Cluster): void {
    const node = cluster.template.string("DAGNodeName");
    const left = this.dagOf(cluster)?.nodeLessons?.find(([name]) => name === node);
    if (left) cluster.lessons = left[1];
  }

  private dagOf({ id, owner, accessPoint, template }: Cluster): Cluster | undefined {
    const dagId = template.number("DAGManJobId") ?? id;
    const dag = dagId < id ? this.context.queue.cluster(dagId) : undefined;
    return dag?.owner === owner && dag.accessPoint === accessPoint ? dag : undefined;
  }
}
