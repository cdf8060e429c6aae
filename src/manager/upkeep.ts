import { isFinished, type Job } from "../core/queue/job.ts";
import { periodicStep } from "../core/queue/policy.ts";
import type { Context } from "./context.ts";
import type { AccessPoints } from "./links/access-points.ts";
import type { Jobs } from "./queue/jobs.ts";
import { Slice } from "./slice.ts";

/** A chore rests this many times as long as it took, so that a large queue costs a bounded share of the time. */
const REST_RATIO = 20;

/** Repeats a chore until the manager's clock is stopped. */
export function repeat({ clock, log }: Context, leastRestMs: number, chore: () => void | Promise<void>): void {
  const run = async (): Promise<void> => {
    const startMs = clock.monotonicMs();
    try {
      await chore();
    } catch (error) {
      log.error({ err: error }, "a chore failed");
    }
    const restMs = Math.min(60 * leastRestMs, Math.max(leastRestMs, REST_RATIO * (clock.monotonicMs() - startMs)));
    clock.after(restMs, () => void run());
  };
  clock.after(leastRestMs, () => void run());
}

/** Evaluates the periodic expressions of jobs and of their access points. */
export async function applyPeriodicPolicy(context: Context, jobs: Jobs, accessPoints: AccessPoints): Promise<void> {
  const slice = new Slice(context.clock);
  for (const job of jobsUnderPolicy(context, jobs, accessPoints)) {
    const step = periodicStep(
      job,
      accessPoints.named(job.cluster.accessPoint).systemRules,
      context.env,
      context.settings.maxRetryPauseSeconds,
    );
    if (step) jobs.apply(job, step);
    else if (isFinished(job)) jobs.settle(job);
    if (slice.isOver) await slice.next();
  }
}

function* jobsUnderPolicy({ queue }: Context, jobs: Jobs, accessPoints: AccessPoints): Generator<Job> {
  const ruled = new Set(
    [...accessPoints.all].filter(({ systemRules }) => systemRules.length > 0).map(({ name }) => name),
  );
  for (const job of jobs.watched) if (!ruled.has(job.cluster.accessPoint)) yield job;
  for (const cluster of ruled.size > 0 ? queue.clustersFrom(0) : []) {
    for (let proc = 0; ruled.has(cluster.accessPoint) && proc < cluster.revealed; proc++) {
      const job = cluster.jobs[proc];
      if (job) yield job;
    }
  }
}
