import { TimeBudget } from "../../base/clock.ts";
import type { Autocluster } from "../../core/matching/autocluster.ts";
import { accepts, isInPartition, takesUp } from "../../core/matching/eligibility.ts";
import { sizeShortageOf } from "../../core/matching/prospect.ts";
import type { Job } from "../../core/queue/job.ts";
import type { Slot } from "../../core/slots/slot.ts";
import type { Context } from "../context.ts";
import type { Machines, PoolMachine } from "../machines/machines.ts";
import { reused } from "./reused.ts";

/** Waiting jobs of one shape that no slot of the pool would take, even if it were empty and under no order. */
export interface HopelessJobs {
  readonly shape: Autocluster;
  readonly example: Job;
  readonly count: number;
}

const PATIENCE_MS = 100;

/** Finds the jobs that can never run. It judges one job of each shape, and only while somebody asks. */
export class Hopeless {
  private readonly shapes = new WeakSet<Autocluster>();
  /** Where a shape was last found to fit, which is where to look first. */
  private readonly homes = new WeakMap<Autocluster, PoolMachine>();
  private readonly review: () => Promise<void>;

  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
  ) {
    this.review = reused(context.clock, () => this.judgeAll());
  }

  /** The most numerous first. A long review goes on behind the answer, which then has the verdicts so far. */
  async list(): Promise<HopelessJobs[]> {
    const { clock, log, negotiators } = this.context;
    await new Promise<void>((resolve) => {
      const cancel = clock.after(PATIENCE_MS, resolve);
      void this.review()
        .catch((error: unknown) => log.error({ err: error }, "the search for jobs that can never run failed"))
        .then(cancel)
        .then(resolve);
    });
    const lineups = negotiators.all.map(({ matchmaker }) => matchmaker.lineup);
    const found = lineups.flatMap((lineup) =>
      [...lineup.shapes.values()].flatMap((shape) => {
        const example = this.has(shape) && exampleOf(shape);
        // A job that several negotiators take up is counted with the first.
        if (!example || lineups.find((other) => other.has(example)) !== lineup) return [];
        return { shape, example, count: [...shape.lanes].reduce((sum, { tickets }) => sum + tickets.all.length, 0) };
      }),
    );
    return found.sort((a, b) => b.count - a.count);
  }

  has(shape: Autocluster): boolean {
    return this.shapes.has(shape);
  }

  private async judgeAll(): Promise<void> {
    const slice = new TimeBudget(this.context.clock);
    const machines = [...this.machines.all].filter(({ slots }) => slots.length > 0);
    const shapes = this.context.negotiators.all.flatMap(({ matchmaker }) => [...matchmaker.lineup.shapes.values()]);
    for (const shape of shapes) {
      const job = exampleOf(shape);
      // A pool without machines says nothing about any job.
      const isHopeless = job && machines.length > 0 && !(await this.findsHome(shape, job, machines, slice));
      if (isHopeless) this.shapes.add(shape);
      else this.shapes.delete(shape);
    }
  }

  private async findsHome(
    shape: Autocluster,
    job: Job,
    machines: readonly PoolMachine[],
    slice: TimeBudget,
  ): Promise<boolean> {
    const suits = ({ slots }: PoolMachine): boolean => slots.some((slot) => this.wouldTake(slot, job));
    if (slice.isOver) await slice.next();
    const home = this.homes.get(shape);
    if (home && suits(home)) return true;
    for (const machine of machines) {
      if (suits(machine)) {
        this.homes.set(shape, machine);
        return true;
      }
      if (slice.isOver) await slice.next();
    }
    return false;
  }

  private wouldTake(slot: Slot, { ad }: Job): boolean {
    const { env, negotiators } = this.context;
    return (
      !sizeShortageOf(ad, slot, env) &&
      accepts(ad, slot.offeredAd, env) &&
      accepts(slot.offeredAd, ad, env) &&
      negotiators.all.some(
        ({ settings: { matching } }) => isInPartition(slot.offeredAd, matching, env) && takesUp(ad, matching, env),
      )
    );
  }
}

function exampleOf({ lanes: [lane] }: Autocluster): Job | undefined {
  return lane?.tickets.first?.job;
}
