import { getOrAdd } from "../base/collections.ts";
import type { Job } from "../protocol/http/index.ts";
import { JobHeldError, KunturError } from "./errors.ts";
import type { JobEvents } from "./events.ts";
import { clusterOf, idsOf, jobPath } from "./ids.ts";
import { itemsOf } from "./reading.ts";
import type { JobStatus, PoolEvent } from "./records.ts";
import type { Jobs, WaitOptions } from "./requests.ts";
import type { Call, Transport } from "./transport.ts";

interface ClusterSoFar {
  /** Those that are waited for. */
  readonly ids: string[];
  seen: number;
  size?: unknown;
}

const CLUSTER_ATTRIBUTES = ["TotalSubmitProcs", "JobMaterializeLimit"];
/** Past this many jobs of one cluster, it is cheaper to list the cluster. */
const MAX_ASKED_SINGLY = 10;

/**
 * Reads the jobs after the stream of events has opened, and again after each gap in it, so an end is either read or told.
 * The queue is read ahead of the history, since jobs move that way.
 */
export class Wait {
  private readonly wanted: ReadonlySet<string>;
  private readonly byCluster = new Map<number, ClusterSoFar>();
  private readonly latest = new Map<string, JobStatus>();
  private readonly pending = new Set<string>();
  private readonly untimed: Pick<Call, "signal" | "patienceMs">;

  constructor(
    private readonly transport: Transport,
    jobs: Jobs,
    private readonly options: WaitOptions,
  ) {
    this.wanted = new Set(idsOf(jobs));
    for (const id of this.wanted) getOrAdd(this.byCluster, clusterOf(id), () => ({ ids: [], seen: 0 })).ids.push(id);
    this.untimed = { signal: options.signal, patienceMs: Number.POSITIVE_INFINITY };
  }

  async run(events: JobEvents): Promise<JobStatus[]> {
    const { signal } = this.options;
    signal?.throwIfAborted();
    if (this.wanted.size === 0) return [];
    for await (const event of events.about([...this.wanted], signal)) {
      await this.heed(event);
      if (this.pending.size === 0 && !(await this.mayShowMore())) break;
    }
    return [...this.latest.values()].sort((a, b) => a.cluster - b.cluster || a.proc - b.proc);
  }

  private async heed(event: PoolEvent): Promise<void> {
    if (event.type === "ready" || event.type === "reset") return this.readAll();
    if (event.type !== "job" && event.type !== "archived") return;
    // The event may be older than what has been read, and the job released long since.
    if (event.job.state === "held" && this.options.onHold !== "wait") return this.readJob(event.job.id);
    this.note(event.job);
  }

  private async readAll(): Promise<void> {
    const unseen = new Set([...this.pending, ...this.wanted].filter((id) => id.includes(".")));
    for (const [cluster, known] of this.byCluster) {
      const isWhole = this.wanted.has(`${cluster}`);
      if (!isWhole && known.ids.length <= MAX_ASKED_SINGLY) continue;
      for (const path of ["/jobs", "/history"])
        for await (const { id } of this.readCluster(path, cluster, known)) unseen.delete(id);
      if (isWhole && known.seen === 0) throw noSuchCluster(cluster);
    }
    for (const id of unseen) await this.readJob(id);
  }

  /** A cluster with `max_idle` or `max_materialize` shows its jobs a few at a time, and drops the rest if it is removed. */
  private async mayShowMore(): Promise<boolean> {
    for (const [cluster, known] of this.byCluster) {
      if (!this.wanted.has(`${cluster}`) || known.seen === known.size) continue;
      // The first look at the queue may fall between one job's leaving and the next one's showing.
      for (const path of ["/jobs", "/jobs", "/history"]) {
        for await (const { inQueue, state, attributes } of this.readCluster(path, cluster, known)) {
          const holdsOthersBack = inQueue && state === "completed" && "JobMaterializeLimit" in attributes;
          if (this.pending.size > 0 || (holdsOthersBack && known.seen !== known.size)) return true;
        }
      }
    }
    return false;
  }

  private async *readCluster(path: string, cluster: number, known: ClusterSoFar): AsyncGenerator<Job> {
    const query = { cluster, attributes: CLUSTER_ATTRIBUTES };
    for await (const job of itemsOf<Job>(this.transport, { ...this.untimed, path, query })) {
      known.size = job.attributes.TotalSubmitProcs;
      this.note(job);
      yield job;
    }
  }

  private async readJob(id: string): Promise<void> {
    if (!isOver(this.latest.get(id))) this.note(await this.transport.json<Job>({ ...this.untimed, path: jobPath(id) }));
  }

  private note(job: JobStatus): void {
    const { id, cluster, state } = job;
    const { onHold = "throw" } = this.options;
    const [before, known] = [this.latest.get(id), this.byCluster.get(cluster)];
    if (!known || isOver(before) || !(this.wanted.has(id) || this.wanted.has(`${cluster}`))) return;
    if (state === "held" && onHold === "throw") throw new JobHeldError(statusOf(job));
    if (!before) known.seen++;
    this.latest.set(id, statusOf(job));
    if (isOver(job) || (state === "held" && onHold === "return")) this.pending.delete(id);
    else this.pending.add(id);
  }
}

function isOver(job: JobStatus | undefined): boolean {
  return job?.state === "completed" || job?.state === "removed";
}

/** The same, whether it was told or read. */
function statusOf({ id, cluster, proc, owner, state, machine, exitCode, exitSignal, hold }: JobStatus): JobStatus {
  const optional = Object.entries({ machine, exitCode, exitSignal, hold }).filter(([, value]) => value !== undefined);
  return { id, cluster, proc, owner, state, ...Object.fromEntries(optional) };
}

function noSuchCluster(id: number): KunturError {
  const problem = `there is no cluster ${id}, in the queue or in the history`;
  return new KunturError({ code: "no-such-job", problem, cure: "condor_q lists your jobs" });
}
