import { getOrAdd } from "../base/maps.ts";
import { AUTOMATIC } from "../core/orders/order.ts";
import { type Result, START_UP_MS, Watchdog } from "../core/orders/watchdog.ts";
import type { Cluster } from "../core/queue/job.ts";
import type { Context } from "./context.ts";
import type { Machines, PoolMachine } from "./machines.ts";
import type { Orders } from "./orders.ts";
import type { Runs } from "./runs.ts";

const DAY_MS = 86_400_000;
/** Failures older than this no longer accuse a machine. */
const EVIDENCE_LIFETIME_MS = 600_000;
const MOST_DOUBLINGS = 5;

/** Quarantines sick machines for a while, within limits that keep a mistake, or a user, from emptying the pool. */
export class AutoQuarantine {
  private readonly watchdog = new Watchdog();
  /** For each owner, the machine that their jobs alone have had quarantined. */
  private readonly accusedBy = new Map<string, PoolMachine>();

  constructor(
    private readonly context: Context,
    private readonly machines: Machines,
    private readonly orders: Orders,
    private readonly runs: Runs,
  ) {}

  note(result: Result): void {
    const { failures } = this.context.settings.autoQuarantine;
    // A black hole swallows hundreds of jobs a second, so the next tick would be too late.
    if (failures > 0 && this.watchdog.note(result, failures)) this.context.clock.soon(() => this.review());
  }

  review(): void {
    const { clock, settings } = this.context;
    let running: Map<Cluster, Set<string>> | undefined;
    const runningOn = (cluster: Cluster): Set<string> => (running ??= this.pastStartUp()).get(cluster) ?? new Set();
    const sinceMs = clock.nowMs() - EVIDENCE_LIFETIME_MS;
    for (const { machine: name, owners, evidence } of this.watchdog.accusations(
      settings.autoQuarantine.failures,
      sinceMs,
      runningOn,
    )) {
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
    const { mostFraction, seconds } = settings.autoQuarantine;
    this.watchdog.pardon(machine.name);
    if (machine.orders.quarantine || mostFraction <= 0) return false;
    const present = [...this.machines.all].filter(({ slots }) => slots.length > 0);
    const imposed = present.filter(({ orders }) => orders.quarantine?.author === AUTOMATIC.watchdog).length;
    const isTheLast = !present.some((other) => other !== machine && !other.orders.quarantine);
    if (isTheLast || imposed >= Math.max(1, Math.floor(mostFraction * present.length))) {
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

  private pastStartUp(): Map<Cluster, Set<string>> {
    const running = new Map<Cluster, Set<string>>();
    const sinceMs = this.context.clock.nowMs() - START_UP_MS;
    for (const { job, run } of this.runs.all) {
      if ((run.executingSinceMs ?? Number.POSITIVE_INFINITY) <= sinceMs)
        getOrAdd(running, job.cluster, () => new Set()).add(run.machine);
    }
    return running;
  }
}
