import { getOrAdd } from "../../base/maps.ts";
import { isInPartition, takesUp } from "../../core/matching/judge.ts";
import { type Job, Status } from "../../core/queue/job.ts";
import type { Context } from "../context.ts";
import type { Machines, PoolMachine } from "../machines/machines.ts";
import type { Attempt } from "../queue/runs.ts";
import type { Negotiator } from "./negotiators.ts";

interface Interruption {
  readonly kind: "preemption" | "holdBack";
  readonly job: Job;
  readonly machine: PoolMachine;
  readonly slotId: number;
  readonly victims: readonly Attempt[];
}

type Resumed = Interruption & { readonly negotiator: Negotiator; readonly slot: PoolMachine["slots"][number] };

/** Long enough for agents and access points to find a restarted manager. */
const PATIENCE_MS = 60_000;

export function isWaiting(job: Job): boolean {
  return job.status === Status.idle && !job.run;
}

/**
 * Reservations whose slot or negotiator has gone, for a reconfig, a restart or a lost link. They are taken up again when
 * those are back, or the room would go to others and the job would evict a second set of victims.
 */
export class Interruptions {
  private readonly byJob = new Map<Job, Interruption & { readonly sinceMs: number }>();

  constructor(
    private readonly context: Context,
    private readonly spare: (victims: readonly Attempt[]) => void,
  ) {}

  of(job: Job): Interruption | undefined {
    return this.byJob.get(job);
  }

  add({ kind, job, machine, slotId, victims }: Interruption): void {
    this.byJob.set(job, { kind, job, machine, slotId, victims, sinceMs: this.context.clock.monotonicMs() });
  }

  end(job: Job): void {
    this.spare(this.byJob.get(job)?.victims ?? []);
    this.byJob.delete(job);
  }

  /** Finds the preemptions that an earlier manager began. */
  recall(attempts: Iterable<Attempt>, machines: Machines): void {
    const victimsFor = new Map<Job, Attempt[]>();
    for (const attempt of attempts) {
      const { notice, publishing } = attempt.run;
      if (notice?.cause !== "preemption" || publishing) continue;
      const job = notice.for && this.context.queue.job(notice.for);
      if (!job) this.spare([attempt]);
      else if (!this.byJob.has(job)) getOrAdd(victimsFor, job, () => []).push(attempt);
    }
    for (const [job, victims] of victimsFor) {
      const run = victims[0]?.run;
      if (run)
        this.add({ kind: "preemption", job, machine: machines.named(run.machine), slotId: run.claim.slotId, victims });
    }
  }

  /** Hands over those that can go on. A preemption that can still be called off is, to be decided by the new settings. */
  *resume(mayStart: (job: Job) => boolean): Generator<Resumed> {
    const { negotiators, clock, env } = this.context;
    for (const interruption of this.byJob.values()) {
      const { job, machine, slotId, sinceMs } = interruption;
      const victims = interruption.victims.filter(({ run }) => machine.claims.has(run.id));
      const isRevocable = victims.length > 0 && victims.every(({ run }) => run.activity?.activity === "Retiring");
      if (isRevocable || !isWaiting(job) || clock.monotonicMs() - sinceMs > PATIENCE_MS) {
        this.end(job);
        continue;
      }
      const slot = machine.slots.find(({ offer }) => offer.id === slotId);
      if (!slot || !machine.link || !mayStart(job)) continue;
      const negotiator = negotiators.all.find(
        ({ settings: { matching } }) => isInPartition(slot.ad, matching, env) && takesUp(job.ad, matching, env),
      );
      if (negotiator && this.byJob.delete(job)) yield { ...interruption, victims, slot, negotiator };
      else this.end(job);
    }
  }
}
