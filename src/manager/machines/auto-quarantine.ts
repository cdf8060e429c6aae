import { getOrAdd } from "../../base/maps.ts";
import { AUTOMATIC } from "../../core/orders/order.ts";
import { type Result, type Trial, Watchdog } from "../../core/orders/watchdog.ts";
import type { Cluster } from "../../core/queue/job.ts";
import type { Context } from "../context.ts";
import type { Runs } from "../queue/runs.ts";
import type { Machines, PoolMachine } from "./machines.ts";
import type { Orders } from "./orders.ts";

const DAY_MS = 86_400_000;
const MOST_DOUBLINGS = 5;

/** Quarantines sick machines for a while, within limits that keep a mistake, or a user, from emptying the pool. */
export class AutoQuarantine {
  private readonly watchdog = new Watchdog();
  /** For each owner, the machine that their jobs alone have had quarantined. */
  private readonly accusedBy = new Map<string, PoolMachine>();
  private suspects = new Set<string>();
  private isReviewDue = false;

  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
    private readonly orders: Orders,
    readonly runs?: Runs,
  ) {}

  note(result: Result): void {
    const { failures } = this.context.settings.autoQuarantine;
    // A black hole swallows hundreds of jobs a second, so the next tick would be too late.
    const isNews = failures > 0 && (this.watchdog.note(result, failures) || this.suspects.size > 0);
    if (!isNews || this.isReviewDue) return;
    this.isReviewDue = true;
    this.context.clock.soon(() => this.review());
  }

  review(): void {
    const { clock, settings } = this.context;
    this.isReviewDue = false;
    const trials = new Map<Cluster, Trial[]>();
    const trialsOf = (cluster: Cluster): Trial[] => getOrAdd(trials, cluster, () => trialsIn(cluster));
    const { accusations, suspects } = this.watchdog.review(settings.autoQuarantine.failures, clock.nowMs(), trialsOf);
    this.suspect(suspects.size > 0 ? new Set([...suspects].slice(0, this.ceiling)) : suspects);
    for (const { machine: name, owners, evidence } of accusations) {
      const [owner, another] = owners;
      const isAlone = owner !== undefined && another === undefined;
      if (isAlone && this.accusedBy.get(owner)?.orders.quarantine?.author === AUTOMATIC.watchdog) continue;
      const machine = this.machines.named(name);
      if (this.impose(machine, evidence) && isAlone) this.accusedBy.set(owner, machine);
    }
  }

  /** Says whether it did. Each quarantine of a machine within a day lasts twice as long as the one before. */
  impose(machine: PoolMachine, evidence: string): boolean {
    const { clock, settings, log } = this.context;
    const { seconds } = settings.autoQuarantine;
    this.watchdog.pardon(machine.name);
    if (machine.orders.quarantine || this.ceiling === 0) return false;
    const { present } = this;
    const imposed = present.filter(({ orders }) => orders.quarantine?.author === AUTOMATIC.watchdog).length;
    const isTheLast = !present.some((other) => other !== machine && !other.orders.quarantine);
    if (isTheLast || imposed >= this.ceiling) {
      log.warn({ machine: machine.name, evidence }, "a machine looks sick, but too many are quarantined already");
      return false;
    }
    const nowMs = clock.nowMs();
    const lately = this.orders
      .of(machine)
      .filter(({ author, atMs }) => author === AUTOMATIC.watchdog && nowMs - atMs < DAY_MS);
    const untilMs = nowMs + 1000 * seconds * 2 ** Math.min(lately.length, MOST_DOUBLINGS);
    this.orders.give(machine, { kind: "quarantine" }, { author: AUTOMATIC.watchdog, reason: evidence, untilMs });
    return true;
  }

  private get present(): PoolMachine[] {
    return [...this.machines.all].filter(({ slots }) => slots.length > 0);
  }

  private get ceiling(): number {
    const { mostFraction } = this.context.settings.autoQuarantine;
    return mostFraction > 0 ? Math.max(1, Math.floor(mostFraction * this.present.length)) : 0;
  }

  /** A suspect starts nothing for the few seconds that it takes to know, or it would swallow the whole queue meanwhile. */
  private suspect(suspects: Set<string>): void {
    for (const name of new Set([...this.suspects, ...suspects])) {
      const machine = this.machines.named(name);
      if (machine.isSuspected === suspects.has(name)) continue;
      machine.isSuspected = suspects.has(name);
      this.machines.reoffer(machine);
    }
    this.suspects = suspects;
  }
}

function trialsIn({ jobs }: Cluster): Trial[] {
  const trials: Trial[] = [];
  for (const job of jobs) {
    const run = job?.run;
    if (run?.executingSinceMs !== undefined && !run.publishing)
      trials.push({ machine: run.machine, sinceMs: run.executingSinceMs });
  }
  return trials;
}
