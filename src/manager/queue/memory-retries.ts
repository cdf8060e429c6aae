import { TimeBudget } from "../../base/clock.ts";
import { causeIn, UserError } from "../../base/errors.ts";
import { judge } from "../../core/matching/eligibility.ts";
import { charactersIn, checkEdit, checkSize } from "../../core/queue/admission.ts";
import { type Cluster, claimOf, type Job, type Lesson, type Run, Status, stopOf } from "../../core/queue/job.ts";
import {
  evictionTransformsOf,
  learning,
  nextMemoryMiB,
  ownCeilingOf,
  raisedTo,
  requestAfter,
  withLesson,
  withoutLessonOf,
} from "../../core/queue/memory-requests.ts";
import { type Hold, isOutOfMemory, type Outcome, type Usage } from "../../core/queue/outcome.ts";
import type { Remedy } from "../../core/queue/run.ts";
import { plus, type Step } from "../../core/queue/transitions.ts";
import { type AdRecord, ClassAd } from "../../languages/classad/index.ts";
import type { Context } from "../context.ts";
import type { AccessPoints } from "../links/access-points.ts";
import type { Machines } from "../machines/machines.ts";

interface Ceiling {
  readonly mebibytes: number;
  readonly source: string;
}

/** Decides whether a job that has outgrown its slot runs again in a larger one, rather than being held. */
export class Resizer {
  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
    private readonly accessPoints: AccessPoints,
    private readonly lessons: Lessons,
  ) {}

  /** A manager that has just started must hear the access point's rules before it changes a request. */
  mustWaitForRules(job: Job, { ending }: Outcome): boolean {
    if (ending.kind !== "failed" || this.accessPoints.named(job.cluster.accessPoint).rules) return false;
    return job.ad.has("TransformOnEvict") || (isOutOfMemory(ending.hold) && this.lessons.isAutomatic(job));
  }

  remedyFor(job: Job, run: Run, { ending, usage }: Outcome): Remedy | undefined {
    if (ending.kind !== "failed" || stopOf(run)) return undefined;
    const { hold } = ending;
    const isAutomatic = isOutOfMemory(hold) && this.lessons.isAutomatic(job);
    try {
      return isAutomatic ? this.automatic(job, run, hold, usage) : this.stated(job, hold);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      return heldSince(hold, `its request cannot be raised: ${causeIn(error)}`);
    }
  }

  private stated(job: Job, hold: Hold): Remedy | undefined {
    const { ad } = job;
    if (!ad.has("TransformOnEvict")) return undefined;
    const larger = requestAfter(hold, ad, this.context.env);
    if (!larger) {
      const isSpent = isOutOfMemory(hold) && evictionTransformsOf(ad).includes("RequestMemory");
      return isSpent ? heldSince(hold, "retry_request_memory has no larger size") : undefined;
    }
    this.checkChange(job, larger.set);
    return retry(job, larger.set, `${causeOf(hold)}. It runs again with ${larger.summary}`);
  }

  private automatic(job: Job, run: Run, hold: Hold, usage: Usage): Remedy {
    const { ad, cluster } = job;
    const had = claimOf(run).resources.Memory ?? 0;
    const ceiling = this.ceilingOf(job, had);
    if (ceiling.mebibytes <= had) {
      this.lessons.revise(cluster, withoutLessonOf(cluster.lessons ?? [], job));
      return heldSince(hold, `it has reached the ceiling of ${ceiling.mebibytes} MiB, ${ceiling.source}`);
    }
    const edited = run.unedited ? (ad.number("RequestMemory", undefined, this.context.env) ?? 0) : 0;
    const mebibytes = Math.min(Math.max(edited, nextMemoryMiB(had, usage.peakResidentKiB / 1024)), ceiling.mebibytes);
    this.checkChange(job, { RequestMemory: mebibytes }, this.context.settings.autoMemory.isOn);
    this.lessons.revise(cluster, withLesson(cluster.lessons ?? [], job, mebibytes));
    return retry(job, raisedTo(ad, mebibytes), `${causeOf(hold)}. It runs again with RequestMemory = ${mebibytes}`);
  }

  /** A retry gives no right that `condor_qedit` would not, to the job's owner or, if it is the pool's wish, to a super user. */
  private checkChange({ ad, cluster }: Job, set: AdRecord, isPoolsWish = false): void {
    const { rules } = this.accessPoints.named(cluster.accessPoint);
    if (rules) checkEdit(set, rules.edits, isPoolsWish);
    checkSize(charactersIn({ ...ad.ownRecord(), ...set }));
    const objection = rules?.site.objectionToChange(ad, set);
    if (objection) throw new UserError({ code: "submit-requirement", problem: objection });
  }

  private ceilingOf({ ad }: Job, had: number): Ceiling {
    const { env, settings } = this.context;
    let largest = had;
    for (const { slots } of this.machines.all) {
      for (const slot of slots) {
        const memory = slot.offer.resources.Memory ?? 0;
        if (memory <= largest) continue;
        // A machine may take only jobs that ask for much, or only those that leave some over.
        const requests = [ad, ClassAd.fromRecord({ RequestMemory: memory }, ad)];
        if (requests.some((job) => judge(job, slot, {}, env, "empty").kind === "fits")) largest = memory;
      }
    }
    return [
      { mebibytes: ownCeilingOf(ad, env), source: "which auto_retry_memory_max sets" },
      { mebibytes: settings.autoMemory.maxMiB, source: "which KUNTUR_AUTO_RETRY_MEMORY_MAX sets" },
      { mebibytes: largest, source: "the most that any machine that suits it has" },
    ].reduce((lowest, ceiling) => (ceiling.mebibytes < lowest.mebibytes ? ceiling : lowest));
  }
}

function retry(job: Job, set: NonNullable<Step["set"]>, reason: string): Remedy {
  const counted = { ...set, NumRequestRetries: plus(job, "NumRequestRetries", 1), LastRetryReason: reason };
  return { kind: "retry", reason, set: counted, unset: ["MemoryLearnedFrom"] };
}

function heldSince(hold: Hold, why: string): Remedy {
  const reason = `${causeOf(hold)}. It is not retried, since ${why.replace(/\.$/, "")}`;
  return { kind: "hold", hold: { ...hold, reason } };
}

/** Without the agent's advice, which is for a job that is not retried at all. */
function causeOf({ reason }: Hold): string {
  return reason.replace(/\.?( To fix: .*)?$/s, "");
}

/** A retry follows its node's end closely, so a DAG need only remember the latest. */
const MAX_NODES_REMEMBERED = 1000;

interface JobUpdates {
  saveCluster(cluster: Cluster): void;
  requeue(job: Job): void;
}

/**
 * What clusters have learned of their jobs' memory. A lesson is stored once, with its cluster, and a job takes it up
 * whenever it becomes idle. So no sibling's row is written, and only a new lesson costs a walk over those that wait.
 */
export class Lessons {
  /** The next job to look at in each cluster that is being walked. */
  private readonly walks = new Map<Cluster, number>();

  constructor(
    private readonly context: Context,
    private readonly accessPoints: AccessPoints,
    private readonly jobs: JobUpdates,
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

  /** One step of the walks. It comes ahead of matching, and begins with the jobs that are first in line. */
  teach(): void {
    if (!this.isTeaching) return;
    const budget = new TimeBudget(this.context.clock);
    for (const [cluster, first] of this.walks) {
      for (let proc = first; proc < cluster.materialized; proc++) {
        const job = cluster.jobs[proc];
        if (job?.status !== Status.idle) continue;
        if (budget.isOver) return void this.walks.set(cluster, proc);
        if (this.stepFor(job)) this.jobs.requeue(job);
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
    dag.nodeLessons = [...others.slice(1 - MAX_NODES_REMEMBERED), [node, lessons]];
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
