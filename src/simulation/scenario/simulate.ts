import { type ErrorInfo, UserError } from "../../base/errors.ts";
import { Status } from "../../core/queue/job.ts";
import type { QueueTotals } from "../../protocol/requests.ts";
import { CENTRE, FastPool } from "./fast-pool.ts";
import { Ledger } from "./ledger.ts";
import { planOrders } from "./orders.ts";
import type { Account, Capacity, Queued, Report, Result } from "./report.ts";
import type { MachineKind, Scenario, User, Variant } from "./scenario.ts";
import { ADMINISTRATOR, SiteConfig } from "./site-config.ts";
import { rounded, STEPS, type Tally } from "./tally.ts";
import { Timeline } from "./timeline.ts";
import { type Stage, Workload } from "./workload.ts";

/** Runs each variant of the scenario. The same scenario always gives the same report. */
export async function simulate(scenario: Scenario, onProgress: (fraction: number) => void = () => {}): Promise<Report> {
  const { title, seconds, tickSeconds, seed, variants } = scenario;
  const results: Result[] = [];
  for (const variant of variants) {
    const progress = (fraction: number): void => onProgress((results.length + fraction) / variants.length);
    results.push(await new Simulation(scenario, variant).run(progress));
  }
  const orders = scenario.orders.map(({ atSeconds, action: { kind }, target }) => ({ atSeconds, kind, target }));
  return { title, seconds, tickSeconds, seed, stepSeconds: seconds / STEPS, orders, results };
}

class Simulation implements Stage {
  readonly timeline = new Timeline();
  readonly pool: FastPool;
  readonly ledger: Ledger;
  private readonly machines = new Map<MachineKind, Tally>();
  private readonly warnings = new Map<string, ErrorInfo>();

  constructor(
    private readonly scenario: Scenario,
    private readonly variant: Variant,
  ) {
    this.pool = new FastPool(scenario, variant, this.timeline);
    this.ledger = new Ledger(this.timeline, scenario.seconds);
  }

  warn(complaint: ErrorInfo): void {
    this.warnings.set(complaint.problem, complaint);
  }

  async run(onProgress: (fraction: number) => void): Promise<Result> {
    const { timeline, scenario } = this;
    await this.start();
    const cores = await timeline.outcomeOf(this.coresByMachine());
    const idleJobs: number[] = [];
    for (let step = 1; step <= STEPS; step++) {
      await timeline.runUntil(((step - 0.5) * scenario.seconds) / STEPS);
      idleJobs.push((await timeline.outcomeOf(this.totalsFor(ADMINISTRATOR))).all[Status.idle] ?? 0);
      onProgress(step / STEPS);
    }
    await timeline.runUntil(scenario.seconds);
    return timeline.outcomeOf(this.result(cores, idleJobs));
  }

  /** Orders come before the jobs that arrive at the same moment. */
  private async start(): Promise<void> {
    const { timeline, pool, ledger, scenario } = this;
    await pool.startCentre();
    for (const kind of scenario.machines) {
      const tally = ledger.newTally(kind.name);
      this.machines.set(kind, tally);
      await pool.startMachines(kind, ledger, tally);
    }
    const config = await new SiteConfig(scenario, this.variant).use(CENTRE, "SUBMIT", (read) => read);
    const workload = new Workload(this, scenario, config);
    await timeline.outcomeOf(workload.openAccounts());
    planOrders(this, scenario.orders);
    await timeline.runUntil(0);
    workload.begin();
  }

  private async coresByMachine(): Promise<Map<string, number>> {
    const cores = new Map<string, number>();
    for (const slot of await this.pool.ads("Machine", ["Machine", "TotalSlotCpus", "DynamicSlot"])) {
      const host = slot.string("Machine") ?? "";
      if (!slot.boolean("DynamicSlot")) cores.set(host, (cores.get(host) ?? 0) + (slot.number("TotalSlotCpus") ?? 0));
    }
    return cores;
  }

  private async totalsFor(account: string): Promise<QueueTotals> {
    return (await this.pool.askQueue(account, { kind: "queryJobs", selection: { targets: [{ cluster: 0 }] } })).totals;
  }

  private async result(cores: ReadonlyMap<string, number>, idleJobs: readonly number[]): Promise<Result> {
    const { ledger, scenario } = this;
    ledger.close();
    await this.explainUnserved();
    const { coreSeconds } = ledger.pool;
    const capacityOf = (tally: Tally, hosts: Iterable<string>): Capacity => {
      const total = [...hosts].reduce((sum, host) => sum + (cores.get(host) ?? 0), 0);
      return { cores: total, utilisation: rounded(tally.coreSeconds / (total * scenario.seconds)) };
    };
    const users = scenario.users.map(async ({ name }) => ({
      ...ledger.user(name).figures(coreSeconds),
      ...queuedOf(ledger.user(name), (await this.totalsFor(name)).mine),
    }));
    return {
      name: this.variant.name,
      users: await Promise.all(users),
      pool: {
        ...ledger.pool.figures(coreSeconds),
        ...capacityOf(ledger.pool, cores.keys()),
        ...queuedOf(ledger.pool, (await this.totalsFor(ADMINISTRATOR)).all),
      },
      groups: [...ledger.groups.values()].map((tally) => tally.figures(coreSeconds)),
      machines: [...this.machines].map(([{ hosts }, tally]) => ({
        ...tally.figures(coreSeconds),
        ...capacityOf(tally, hosts),
      })),
      accounts: await this.accounts(),
      idleJobs,
      warnings: [...this.warnings.values()],
    };
  }

  /** A slip in a requirement would otherwise show only as a low share. Once for each user is enough. */
  private async explainUnserved(): Promise<void> {
    const told = new Set<User>();
    for (const [{ user, submit }, cluster] of this.ledger.unserved) {
      if (told.has(user)) continue;
      told.add(user);
      const { summary } = await this.pool
        .askQueue(user.name, { kind: "whyJob", cluster, proc: 0 })
        .catch((error: unknown) => {
          // A policy has removed the job, and no history is kept.
          if (error instanceof UserError) return { summary: "" };
          throw error;
        });
      const problem = `none of these jobs of ${user.name} started. ${summary}`.trim();
      this.warn({ code: "never-started", problem, at: submit.at });
    }
  }

  private async accounts(): Promise<Account[]> {
    const names = [
      "Name",
      "NegotiatorName",
      "IsAccountingGroup",
      "Priority",
      "PriorityFactor",
      "WeightedResourcesUsed",
    ];
    const ads = await this.pool.ads("Accounting", names);
    return ads
      .filter((ad) => !ad.boolean("IsAccountingGroup"))
      .map((ad) => ({
        negotiator: ad.string("NegotiatorName") ?? "",
        name: ad.string("Name") ?? "",
        effectivePriority: rounded(ad.number("Priority") ?? 0),
        factor: ad.number("PriorityFactor") ?? 0,
        weightInUse: ad.number("WeightedResourcesUsed") ?? 0,
      }));
  }
}

function queuedOf({ submitted }: Tally, counts: readonly number[]): Queued {
  const count = (status: Status): number => counts[status] ?? 0;
  return {
    submitted,
    running: count(Status.running) + count(Status.suspended),
    idle: count(Status.idle),
    held: count(Status.held),
  };
}
