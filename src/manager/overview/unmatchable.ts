import { TimeBudget } from "../../base/clock.ts";
import type { Autocluster } from "../../core/matching/autocluster.ts";
import { judge, takesUp } from "../../core/matching/eligibility.ts";
import type { Job } from "../../core/queue/job.ts";
import type { Slot } from "../../core/slots/slot.ts";
import type { Context } from "../context.ts";
import type { Machines, PoolMachine } from "../machines/machines.ts";
import { reused } from "./reused.ts";

/** Waiting jobs of one autocluster that no slot of the pool would take, even if it were empty and under no order. */
export interface UnmatchableJobs {
  readonly autocluster: Autocluster;
  readonly example: Job;
  readonly count: number;
}

const TIMEOUT_MS = 100;

/** Finds the jobs that can never run. It judges one job of each autocluster, and only while somebody asks. */
export class Unmatchable {
  private readonly autoclusters = new WeakSet<Autocluster>();
  /** Where an autocluster was last found to fit, which is where to look first. */
  private readonly homes = new WeakMap<Autocluster, PoolMachine>();
  private readonly review: () => Promise<void>;

  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
  ) {
    this.review = reused(context.clock, () => this.judgeAll());
  }

  /** The most numerous first. A long review goes on behind the answer, which then has the verdicts so far. */
  async list(): Promise<UnmatchableJobs[]> {
    const { clock, log, negotiators } = this.context;
    await new Promise<void>((resolve) => {
      const cancel = clock.after(TIMEOUT_MS, resolve);
      void this.review()
        .catch((error: unknown) => log.error({ err: error }, "the search for jobs that can never run failed"))
        .then(cancel)
        .then(resolve);
    });
    const idleQueues = negotiators.all.map(({ matchmaker }) => matchmaker.idleQueue);
    const found = idleQueues.flatMap((idleQueue) =>
      [...idleQueue.autoclusters.values()].flatMap((autocluster) => {
        const example = this.has(autocluster) && exampleOf(autocluster);
        // A job that several negotiators take up is counted with the first.
        if (!example || idleQueues.find((other) => other.has(example)) !== idleQueue) return [];
        return {
          autocluster,
          example,
          count: [...autocluster.submitterQueues].reduce((sum, { tickets }) => sum + tickets.all.length, 0),
        };
      }),
    );
    return found.sort((a, b) => b.count - a.count);
  }

  has(autocluster: Autocluster): boolean {
    return this.autoclusters.has(autocluster);
  }

  private async judgeAll(): Promise<void> {
    const budget = new TimeBudget(this.context.clock);
    const machines = [...this.machines.all].filter(({ slots }) => slots.length > 0);
    const autoclusters = this.context.negotiators.all.flatMap(({ matchmaker }) => [
      ...matchmaker.idleQueue.autoclusters.values(),
    ]);
    for (const autocluster of autoclusters) {
      const job = exampleOf(autocluster);
      // A pool without machines says nothing about any job.
      const isUnmatchable = job && machines.length > 0 && !(await this.findsHome(autocluster, job, machines, budget));
      if (isUnmatchable) this.autoclusters.add(autocluster);
      else this.autoclusters.delete(autocluster);
    }
  }

  private async findsHome(
    autocluster: Autocluster,
    job: Job,
    machines: readonly PoolMachine[],
    budget: TimeBudget,
  ): Promise<boolean> {
    const suits = ({ slots }: PoolMachine): boolean => slots.some((slot) => this.wouldTake(slot, job));
    if (budget.isOver) await budget.next();
    const home = this.homes.get(autocluster);
    if (home && suits(home)) return true;
    for (const machine of machines) {
      if (suits(machine)) {
        this.homes.set(autocluster, machine);
        return true;
      }
      if (budget.isOver) await budget.next();
    }
    return false;
  }

  private wouldTake(slot: Slot, { ad }: Job): boolean {
    const { env, negotiators } = this.context;
    return negotiators.all.some(
      ({ settings: { matching } }) =>
        takesUp(ad, matching, env) && judge(ad, slot, matching, env, "empty").kind === "fits",
    );
  }
}

function exampleOf({ submitterQueues: [submitterQueue] }: Autocluster): Job | undefined {
  return submitterQueue?.tickets.first?.job;
}
