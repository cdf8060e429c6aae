import { type Clock, secondsOf } from "../base/clock.ts";
import { UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { Matchmaker } from "../core/matching/matchmaker.ts";
import { Queue } from "../core/queue/queue.ts";
import type { Environment } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import type { Greeting } from "../protocol/greeting.ts";
import type { Link, Peer } from "../protocol/link.ts";
import { type Answers, poolRequest, type QueueRequest } from "../protocol/requests.ts";
import { type Admission, receive, serveCalls } from "../protocol/serving.ts";
import type { Store } from "../store/store.ts";
import { AccessPoints, type Asker } from "./access-points.ts";
import { AccessSessions } from "./access-sessions.ts";
import { AgentSessions } from "./agent-sessions.ts";
import type { Context } from "./context.ts";
import { JobActions } from "./job-actions.ts";
import { groupJobs, queryHistory, queryJobs } from "./job-queries.ts";
import { Jobs } from "./jobs.ts";
import { Journal } from "./journal.ts";
import { Machines } from "./machines.ts";
import { Outbox } from "./outbox.ts";
import { PoolAds } from "./pool-ads.ts";
import { Runs } from "./runs.ts";
import { Scheduler } from "./scheduler.ts";
import { managerSettingsOf } from "./settings.ts";
import { Submissions } from "./submissions.ts";
import { applyPeriodicPolicy, pruneHistory, repeat } from "./upkeep.ts";

export interface ManagerOptions {
  readonly config: Config;
  readonly clock: Clock;
  readonly env: Environment;
  readonly log: Log;
  readonly store: Store;
  /** Whether a caller runs as the manager's own account, or as root. Its daemons need no `ALLOW_*` entry. */
  isOwnAccount(peer: Peer): boolean;
  /** A commit has failed. The manager has gone quiet, and must be replaced by one that loads the store afresh. */
  failed(error: unknown): void;
}

/** The pool's one durable truth: jobs, claims and machines. This class only wires the parts together. */
export class Manager {
  readonly context: Context;
  readonly machines: Machines;
  readonly accessPoints: AccessPoints;
  private readonly outbox: Outbox;
  private readonly jobs: Jobs;
  private readonly runs: Runs;
  private readonly scheduler: Scheduler;
  private readonly submissions: Submissions;
  private readonly actions: JobActions;
  private readonly ads: PoolAds;
  private readonly agentSessions: AgentSessions;
  private readonly accessSessions: AccessSessions;

  static async start(options: ManagerOptions): Promise<Manager> {
    const manager = new Manager(options);
    await manager.load();
    manager.beginChores();
    return manager;
  }

  private constructor(private readonly options: ManagerOptions) {
    const { clock, env, log, store } = options;
    const settings = managerSettingsOf(options.config);
    const journal = new Journal(store, clock, {
      beforeCommit: () => this.scheduler.pass(),
      failed: (error) => options.failed(error),
    });
    const context = {
      clock,
      env,
      log,
      store,
      journal,
      settings,
      queue: new Queue(),
      matchmaker: new Matchmaker(settings.matchPolicy),
    };
    const machines = new Machines(context);
    const accessPoints = new AccessPoints(context);
    const outbox = new Outbox(context, accessPoints);
    const jobs = new Jobs(context, machines, outbox);
    const runs = new Runs(context, jobs, machines, accessPoints, outbox);
    [this.context, this.machines, this.accessPoints, this.outbox, this.jobs, this.runs] = [
      context,
      machines,
      accessPoints,
      outbox,
      jobs,
      runs,
    ];
    this.scheduler = new Scheduler(context, jobs, runs, accessPoints);
    this.submissions = new Submissions(context, jobs, machines, outbox);
    this.actions = new JobActions(context, jobs, runs);
    this.ads = new PoolAds(context, machines, accessPoints, runs);
    this.agentSessions = new AgentSessions(context, machines, runs);
    this.accessSessions = new AccessSessions(context, {
      accessPoints,
      jobs,
      runs,
      outbox,
      answer: (asker, request) => this.answer(asker, request),
    });
  }

  accept(link: Link<unknown>): void {
    receive(link, this.context.log, (greeting) => this.admit(link, greeting));
  }

  /** Throws, and changes nothing, if the configuration is faulty. */
  reconfigure(config: Config): void {
    this.context.settings = managerSettingsOf(config);
    this.context.matchmaker.setPolicy(this.context.settings.matchPolicy);
    for (const machine of this.machines.all) this.machines.reoffer(machine);
  }

  /** Commits what is left, and then does nothing more. */
  async stop(): Promise<void> {
    await this.context.journal.committed();
    this.context.journal.close();
  }

  private async load(): Promise<void> {
    const { store, journal, clock } = this.context;
    const counters = new Map<string, number>();
    await store.scan("counters", ([name], value) => counters.set(name, value));
    // Taken from the clock, so that run ids stay unique even if the store is lost or restored from a backup.
    const epoch = Math.max((counters.get("epoch") ?? 0) + 1, secondsOf(clock.nowMs()));
    await this.submissions.load(counters.get("cluster") ?? 0);
    const jobs = await this.jobs.load();
    await this.runs.load(epoch);
    await this.outbox.load();
    for (const job of jobs) this.jobs.settle(job);
    journal.save("epoch", () => ({ table: "counters", key: ["epoch"], body: epoch }));
    journal.open();
    await journal.committed();
  }

  private beginChores(): void {
    const { context } = this;
    repeat(context, 1000, () => this.scheduler.timePassed());
    repeat(context, 1000, () => applyPeriodicPolicy(context, this.jobs, this.accessPoints));
    // What arrived while this process stood still is read first, lest the agents be blamed for its own silence.
    repeat(context, 1000, () => context.clock.soon(() => this.agentSessions.checkSilences()));
    repeat(context, 5000, () => pruneHistory(context));
    repeat(context, 60_000, () => {
      this.submissions.dropOldReservations();
      this.outbox.dropOldCursors();
    });
  }

  private admit(link: Link<unknown>, greeting: Greeting): Admission {
    const { authorization, host, address } = this.context.settings;
    const welcome = { name: host, address: `<${address}>` };
    const requireOfDaemon = (level: "ADVERTISE_STARTD" | "ADVERTISE_SCHEDD"): void => {
      if (!this.options.isOwnAccount(link.peer)) authorization.require(link.peer.account, level);
    };
    switch (greeting.role) {
      case "client":
        authorization.require(link.peer.account, "READ");
        return {
          welcome,
          serve: () => serveCalls(link, poolRequest, this.context.log, async (request) => this.ads.query(request)),
        };
      case "agent":
        requireOfDaemon("ADVERTISE_STARTD");
        return { welcome, serve: () => this.agentSessions.serve(greeting.name, link) };
      case "access":
        requireOfDaemon("ADVERTISE_SCHEDD");
        return { welcome, serve: () => this.accessSessions.serve(greeting.name, link) };
      case "transfer":
        throw new UserError({ code: "wrong-daemon", problem: "files go to an access point, not to the manager" });
    }
  }

  private answer(
    asker: Asker,
    request: QueueRequest,
  ): Answers[QueueRequest["kind"]] | Promise<Answers[QueueRequest["kind"]]> {
    switch (request.kind) {
      case "reserveCluster":
        return this.submissions.reserve(asker);
      case "stageJobs":
        return this.submissions.stage(asker, request);
      case "submit":
        return this.submissions.submit(asker, request);
      case "queryJobs":
        return queryJobs(this.context, asker, request);
      case "groupJobs":
        return groupJobs(this.context, asker, request);
      case "queryHistory":
        return queryHistory(this.context, asker, request);
      case "actOnJobs":
        return this.actions.act(asker, request);
      case "editJobs":
        return this.actions.edit(asker, request);
    }
  }
}
