import { isDeepStrictEqual } from "node:util";
import { invariant } from "../base/errors.ts";
import { getOrAdd } from "../base/maps.ts";
import { closureOf } from "../core/closure.ts";
import { judge } from "../core/matching/judge.ts";
import { idOf, type Job, Status } from "../core/queue/job.ts";
import { STANDARD_RESOURCES } from "../core/slots/offer.ts";
import type { LogEvent } from "../languages/joblog/events.ts";
import type { Manager } from "../manager/manager.ts";
import type { Batch } from "../store/store.ts";
import { type Computer, exitCodeOf } from "./computer.ts";
import type { Disk } from "./disk.ts";
import type { MemoryStore } from "./memory-store.ts";

interface World {
  readonly manager: Manager | undefined;
  readonly store: MemoryStore;
  readonly disk: Disk;
  readonly computers: ReadonlyMap<string, Computer>;
}

/** What must hold of a pool at every moment, whatever has crashed. See docs/architecture.md. */
export class Invariants {
  /** By log, every event that was ever committed, and how many of them have been found in the file. */
  private readonly logs = new Map<string, { readonly committed: LogEvent[]; verified: number }>();
  /** By job id, the last kind of event in its log. */
  private readonly lastLogged = new Map<string, LogEvent["kind"]>();
  private readonly archived = new Set<string>();
  private readonly clusterSizes = new Map<number, number>();
  private storeHasChanged = false;

  constructor(private readonly world: World) {}

  acknowledged(cluster: number, size: number): void {
    invariant(this.clusterSizes.has(cluster), `cluster ${cluster} was committed before it was acknowledged`);
    invariant((this.clusterSizes.get(cluster) ?? 0) <= size, `cluster ${cluster} has no more jobs than were submitted`);
  }

  committing({ changes, history }: Batch): void {
    this.storeHasChanged = true;
    for (const change of changes) {
      if (change.table === "clusters" && change.body) this.clusterSizes.set(change.key[0], change.body.size);
      if (change.table !== "events" || !change.body) continue;
      const { path, event, jobCount } = change.body;
      const { committed } = getOrAdd(this.logs, path, () => ({ committed: [], verified: 0 }));
      for (let index = 0; index < jobCount; index++) committed.push({ ...event, proc: event.proc + index });
    }
    for (const { cluster, proc, template } of history) {
      const id = `${cluster}.${proc}`;
      invariant(!this.archived.has(id), `job ${id} enters the history once`);
      invariant(
        !template.UserLog || isLast(this.lastLogged.get(id)),
        `job ${id} leaves the queue after its last event is written`,
      );
      this.archived.add(id);
    }
  }

  check(): void {
    this.checkLogs();
    if (this.storeHasChanged) this.checkNoJobIsLost();
    this.storeHasChanged = false;
    for (const [name, computer] of this.world.computers) checkNotOverbooked(name, computer);
    const { manager } = this.world;
    if (!manager) return;
    const jobs = [...manager.context.queue.clustersFrom(0)].flatMap(({ jobs, revealed }) =>
      jobs.slice(0, revealed).filter((job) => job !== undefined),
    );
    checkUsage(manager, jobs);
    if (manager.context.journal.isResting) checkNothingWaitsInVain(manager, jobs);
  }

  private checkNoJobIsLost(): void {
    const { store } = this.world;
    for (const [cluster, size] of this.clusterSizes) {
      const isQueued = store.has("clusters", [cluster]);
      for (let proc = 0; proc < size; proc++) {
        const inQueue = isQueued && store.has("jobs", [cluster, proc]);
        invariant(
          inQueue !== this.archived.has(`${cluster}.${proc}`),
          `job ${cluster}.${proc} is in the queue or the history`,
        );
      }
    }
  }

  /** A log is always the start of what was committed for it: nothing twice, nothing skipped, nothing uncommitted. */
  private checkLogs(): void {
    for (const [path, written] of this.world.disk.logs) {
      const log = this.logs.get(path);
      invariant(log, `${path} has only committed events`);
      for (const event of written.slice(log.verified)) {
        invariant(
          isDeepStrictEqual(event, log.committed[log.verified++]),
          `${path} has each committed event once, in order`,
        );
        this.checkStory(event);
      }
    }
  }

  private checkStory(event: LogEvent): void {
    const id = `${event.cluster}.${event.proc}`;
    const previous = this.lastLogged.get(id);
    invariant((previous === undefined) === (event.kind === "submit"), `job ${id} has one submit event, its first`);
    invariant(!isLast(previous), `job ${id} has no event after it has ended`);
    invariant(
      event.kind !== "terminated" || previous === "execute" || previous === "unsuspended",
      `job ${id} ran just before it terminated`,
    );
    this.lastLogged.set(id, event.kind);
    const output = this.world.disk.outputOf(event.cluster, event.proc);
    if (event.kind !== "terminated" || output === undefined) return;
    invariant(
      isDeepStrictEqual(event.exit, { kind: "code", code: exitCodeOf(output) }),
      `job ${id} has the output of the run that counted`,
    );
  }
}

function isLast(kind: LogEvent["kind"] | undefined): boolean {
  return kind === "terminated" || kind === "aborted";
}

/** Judged by the processes that exist, against the machine's size when the last of them started. */
function checkNotOverbooked(name: string, { living }: Computer): void {
  const newest = living.at(-1)?.order.slot;
  for (const resource of STANDARD_RESOURCES) {
    const held = living.reduce((sum, { order }) => sum + (order.slot.number(resource) ?? 0), 0);
    invariant(
      held <= (newest?.number(`Total${resource}`) ?? 0),
      `${name} has not given out more ${resource} than it has`,
    );
  }
}

function checkUsage({ context, parts: { machines } }: Manager, jobs: readonly Job[]): void {
  const usage = new Map<string, number>();
  for (const job of jobs) {
    const { run } = job;
    invariant(job.status !== Status.running || run, `running job ${idOf(job)} has a run`);
    if (!run) continue;
    invariant(
      machines.named(run.machine).claims.has(run.id) === !run.publishing,
      `run ${run.id} holds a claim until it ends`,
    );
    usage.set(run.submitter, (usage.get(run.submitter) ?? 0) + (run.publishing ? 0 : run.weight));
  }
  for (const [submitter, weight] of usage) {
    invariant(context.matchmaker.lineup.usageOf(submitter) === weight, `the usage of ${submitter} equals their claims`);
  }
}

/** The scheduler looks only at what has changed. A sweep over every pair must find nothing that it has missed. */
function checkNothingWaitsInVain({ context, parts: { machines, accessPoints } }: Manager, jobs: readonly Job[]): void {
  const { matchmaker, settings, env, queue } = context;
  const slots = [...machines.all]
    .filter((machine) => !machine.obstacle)
    .flatMap((machine) => machine.slots.filter((slot) => slot.hasRoom && !matchmaker.isWary(slot)));
  for (const job of slots.length > 0 ? jobs : []) {
    const { accessPoint } = job.cluster;
    if (job.status !== Status.idle || job.run || closureOf(job.ad, ["requirements"]).volatile) continue;
    if ((queue.tally(accessPoint)[Status.running] ?? 0) >= (accessPoints.named(accessPoint).settings?.mostRunning ?? 0))
      continue;
    const slot = slots.find((slot) => judge(job.ad, slot, settings.matchPolicy, env).kind === "fits");
    invariant(!slot, `job ${idOf(job)} does not wait while ${slot?.name} would take it`);
  }
}
