import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { getOrAdd } from "../../src/base/collections.ts";
import { Status } from "../../src/core/queue/job.ts";
import { REAL_TIMING } from "../../src/protocol/timing.ts";
import { Random } from "../../src/simulation/random.ts";
import { Site, until } from "./site.ts";
import type { StandIn } from "./stand-in.ts";
import { accountOf, clusterOf, JOBS_PER_CLUSTER, JOBS_PER_MACHINE, machineOf } from "./workload.ts";

const MACHINES_PER_USER = 10;
const SUBMITS_AT_ONCE = 4;
/** With 10,000 machines, 200 jobs end in a second. */
const MS_BETWEEN_ENDS_ON_A_MACHINE = 50_000;
/** How often an agent reports the usage of a job that has run for some minutes. */
const USAGE_INTERVAL_MS = 120_000;
const SIGNAL_MS = 100;

/** A pool with twice as many jobs waiting as running, through its life: each method is a stage, which proves its work. */
export class LargePool {
  readonly site: Site;
  readonly machineCount: number;
  readonly runningCount: number;
  private readonly random = new Random(1);
  /** By cluster and ProcId, whether the job has started. */
  private readonly started = new Map<number, Uint8Array>();
  /** By user. Its last job is far back in line. */
  private readonly lastClusters: number[] = [];
  private readonly freedAtMs = new Map<StandIn, number[]>();
  private readonly refillsMs: number[] = [];
  private counts = { submitted: 0, started: 0, ended: 0 };

  constructor(
    folder: string,
    readonly userCount: number,
  ) {
    this.machineCount = MACHINES_PER_USER * userCount;
    this.runningCount = JOBS_PER_MACHINE * this.machineCount;
    this.site = new Site(folder);
    this.site.onStart = ({ cluster, attributes }, machine) => {
      const marks = getOrAdd(this.started, cluster, () => new Uint8Array(JOBS_PER_CLUSTER));
      assert(!marks[Number(attributes.ProcId)], "a job started twice");
      marks[Number(attributes.ProcId)] = 1;
      this.counts.started++;
      const freedAtMs = this.freedAtMs.get(machine)?.shift();
      if (freedAtMs !== undefined) this.refillsMs.push(performance.now() - freedAtMs);
    };
  }

  async open(machineCount = this.machineCount): Promise<void> {
    for (let index = 0; index < machineCount; index++) this.site.add(...machineOf(index));
    await this.site.joined();
  }

  /** Each user submits this many clusters. One of each user's fills the pool. Returns how many jobs that is. */
  async queue(clusters: number): Promise<number> {
    const users = Array.from({ length: this.userCount }).keys();
    const submitInTurn = async () => {
      for (const user of users) {
        const draft = clusterOf(user);
        for (let count = 0; count < clusters; count++)
          this.lastClusters[user] = await this.site.submit(accountOf(user), draft);
      }
    };
    await Promise.all(Array.from({ length: SUBMITS_AT_ONCE }, submitInTurn));
    const count = this.userCount * clusters * JOBS_PER_CLUSTER;
    this.counts.submitted += count;
    await this.prove(JOBS_PER_MACHINE * this.site.machines.length);
    return count;
  }

  /** Jobs end at random, and as many are submitted. Machines report as agents do, and a user asks `why` every second. */
  async churn(seconds: number): Promise<{ refillsMs: number[]; whysMs: number[] }> {
    const { site, random, counts } = this;
    const stops = [
      site.goRound(REAL_TIMING.readingsMs, (machine) => machine.sendReadings()),
      site.goRound(USAGE_INTERVAL_MS / JOBS_PER_MACHINE, (machine) => machine.sendUsage()),
      site.goRound(MS_BETWEEN_ENDS_ON_A_MACHINE, (other) => this.endJobOn(random.pick(site.machines) ?? other)),
    ];
    const [whys, submits] = [[] as Promise<number>[], [] as Promise<unknown>[]];
    for (let second = 0, replaced = counts.ended; second < seconds || counts.ended === 0; second++) {
      whys.push(this.askWhy(random.between(0, this.userCount - 1)));
      await sleep(1000);
      const [user, count] = [
        random.between(0, this.userCount - 1),
        Math.min(JOBS_PER_CLUSTER, counts.ended - replaced),
      ];
      if (count > 0) submits.push(site.submit(accountOf(user), clusterOf(user, count)));
      replaced += count;
      counts.submitted += count;
    }
    for (const stop of stops) stop();
    await Promise.all(submits);
    await this.prove(this.runningCount);
    assert.equal(this.refillsMs.length, counts.ended);
    return { refillsMs: [...this.refillsMs], whysMs: await Promise.all(whys) };
  }

  /** Ends a job once the manager has begun on a reconfig. Returns how long it was silent, and how long the slot stood empty. */
  async reconfigure(): Promise<{ silentSeconds: number; refillSeconds: number }> {
    const { site } = this;
    const startMs = performance.now();
    const elapsed = () => (performance.now() - startMs) / 1000;
    site.manager.reconfigure();
    await sleep(SIGNAL_MS);
    for (const machine of site.machines.slice(0, 1)) this.endJobOn(machine);
    await site.queueOf(accountOf(0)).call({ kind: "reserveCluster" });
    const silentSeconds = elapsed();
    await until(() => this.counts.started - this.counts.ended === this.runningCount);
    return { silentSeconds, refillSeconds: elapsed() };
  }

  /** Kills the manager, and ends a job on one machine in a hundred while it is away. */
  async restart(): Promise<{ firstStartSeconds: number; recoverySeconds: number }> {
    const { site, counts } = this;
    const [startMs, startedBefore] = [performance.now(), counts.started];
    const elapsed = () => (performance.now() - startMs) / 1000;
    await site.manager.kill();
    site.manager.start();
    await until(() => !site.machines.some(({ hasJoined }) => hasJoined));
    for (const [index, machine] of site.machines.entries()) if (index % 100 === 0) this.endJobOn(machine);
    await until(() => counts.started > startedBefore);
    const firstStartSeconds = elapsed();
    await site.joined();
    await until(() => counts.started - counts.ended === this.runningCount);
    const recoverySeconds = elapsed();
    await this.prove(this.runningCount);
    return { firstStartSeconds, recoverySeconds };
  }

  private endJobOn(machine: StandIn): void {
    if (machine.running.size === 0) return;
    getOrAdd(this.freedAtMs, machine, () => []).push(performance.now());
    this.counts.ended++;
    machine.endOldestJob();
  }

  /** Returns how long the answer took. */
  private async askWhy(user: number): Promise<number> {
    const startMs = performance.now();
    const job = { cluster: this.lastClusters[user] ?? 0, proc: JOBS_PER_CLUSTER - 1 };
    const { state, machines } = await this.site.queueOf(accountOf(user)).call({ kind: "whyJob", ...job });
    assert.deepEqual({ state, machines }, { state: "waiting", machines: this.machineCount });
    return performance.now() - startMs;
  }

  /** Waits for the machines, the job logs and the manager's queue to agree. */
  private async prove(running: number): Promise<void> {
    const { site, counts } = this;
    const { logged } = site;
    await until(() => counts.started - counts.ended >= running);
    await until(() => (logged.execute ?? 0) >= counts.started && (logged.terminated ?? 0) >= counts.ended);
    const { totals } = await site.queueOf(accountOf(0)).call({ kind: "queryJobs", selection: {}, limit: 1 });
    assert.deepEqual(
      { running: totals.all[Status.running], idle: totals.all[Status.idle], evicted: logged.evicted },
      { running, idle: counts.submitted - counts.ended - running, evicted: undefined },
    );
  }
}
