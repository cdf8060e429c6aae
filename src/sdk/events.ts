import { Readable } from "node:stream";
import { getOrAdd } from "../base/collections.ts";
import { eventParser, type ServerSentEvent } from "../base/server-sent-events.ts";
import type { Job, PoolEvent as SentEvent } from "../protocol/http/index.ts";
import { JobHeldError, KunturError } from "./errors.ts";
import { clusterOf, idsOf, jobPath } from "./ids.ts";
import { itemsOf } from "./reading.ts";
import type { JobStatus, PoolEvent } from "./records.ts";
import type { EventOptions, Jobs, WaitOptions } from "./requests.ts";
import { type Call, onAbort, pause, type Transport } from "./transport.ts";

/** Three of the stream's heartbeats. */
const SILENCE_MS = 45_000;
const REOPEN_MS = 100;
/** More would not fit in a URL, and are picked out here instead. */
const MAX_IDS_SENT = 200;

/** A stream that drops is taken up where it was. The pool says `reset` if it cannot do that. */
export async function* eventsOf(transport: Transport, options: EventOptions): AsyncGenerator<PoolEvent> {
  const { topics, owner, machine, signal } = options;
  const ids = options.jobs === undefined ? undefined : new Set(idsOf(options.jobs));
  const jobs = ids && ids.size > 0 && ids.size <= MAX_IDS_SENT ? [...ids] : undefined;
  const call = { path: "/events", query: { topics, jobs, owner, machine }, signal, silenceMs: SILENCE_MS };
  let lastId: string | undefined;
  let hasBegun = false;
  for (; ; await pause(REOPEN_MS, signal)) {
    const resumesAt = lastId;
    const headers = resumesAt === undefined ? undefined : { "last-event-id": resumesAt };
    const response = await transport.stream({ ...call, headers, patienceMs: Number.POSITIVE_INFINITY });
    for await (const { id, data } of messagesIn(response)) {
      signal?.throwIfAborted();
      lastId = id ?? lastId;
      if (data === undefined) continue;
      const event: SentEvent = JSON.parse(data);
      if (event.type === "ended") throw new KunturError(event.error);
      if (event.type !== "ready") {
        if (!ids || concerns(event, ids)) yield event;
      } else if (!hasBegun) yield event;
      else if (resumesAt === undefined) yield { ...event, type: "reset" };
      hasBegun = true;
    }
  }
}

function concerns(event: PoolEvent, ids: ReadonlySet<string>): boolean {
  if (event.type === "submitted") return [...ids].some((id) => `${id}.`.startsWith(`${event.cluster}.`));
  return !("job" in event) || ids.has(event.job.id) || ids.has(`${event.job.cluster}`);
}

/** They end with the connection, however that ends. */
async function* messagesIn(response: Readable): AsyncGenerator<ServerSentEvent> {
  const parse = eventParser();
  try {
    for await (const piece of response.setEncoding("utf8")) yield* parse(piece);
  } catch {
    // The caller opens another.
  }
}

/** The pool narrows these to their jobs. It gives a user only so many, and a program may have a wait for each job. */
const MAX_OWN_STREAMS = 4;

/** The streams behind a pool's waits. */
export class JobEvents {
  private ownStreams = 0;
  private shared: SharedStream | undefined;

  constructor(private readonly transport: Transport) {}

  /** Begins with `ready`, and tells of each change to these jobs and clusters from then on. */
  async *about(jobs: readonly string[], signal: AbortSignal | undefined): AsyncGenerator<PoolEvent> {
    if (this.ownStreams >= MAX_OWN_STREAMS) {
      if (!this.shared?.isOpen) this.shared = new SharedStream(this.transport);
      return yield* this.shared.about(jobs, signal);
    }
    this.ownStreams++;
    try {
      yield* eventsOf(this.transport, { topics: ["jobs"], jobs, signal });
    } finally {
      this.ownStreams--;
    }
  }
}

/** One stream of all jobs' events, which lasts while it has readers. */
class SharedStream {
  private readonly over = new AbortController();
  private readonly readers = new Set<Readable>();
  private readonly byId = new Map<string, Set<Readable>>();
  private ready: PoolEvent | undefined;

  constructor(transport: Transport) {
    this.distribute(eventsOf(transport, { topics: ["jobs"], signal: this.over.signal })).catch((error: Error) => {
      this.over.abort();
      for (const reader of this.readers) reader.destroy(error);
    });
  }

  get isOpen(): boolean {
    return !this.over.signal.aborted;
  }

  async *about(ids: readonly string[], signal: AbortSignal | undefined): AsyncGenerator<PoolEvent> {
    const reader = new Readable({ objectMode: true, read() {} });
    const listening = onAbort(signal, () => reader.destroy());
    this.readers.add(reader);
    for (const id of ids) getOrAdd(this.byId, id, () => new Set<Readable>()).add(reader);
    if (this.ready) reader.push(this.ready);
    try {
      yield* reader;
    } catch (error) {
      signal?.throwIfAborted();
      throw error;
    } finally {
      listening?.[Symbol.dispose]();
      for (const id of ids) if (this.byId.get(id)?.delete(reader) && !this.byId.get(id)?.size) this.byId.delete(id);
      this.readers.delete(reader);
      if (this.readers.size === 0) this.over.abort();
    }
  }

  private async distribute(events: AsyncIterable<PoolEvent>): Promise<void> {
    for await (const event of events) {
      if (event.type === "ready") this.ready = event;
      if (event.type === "submitted") continue;
      const ids = "job" in event ? [event.job.id, `${event.job.cluster}`] : undefined;
      for (const reader of ids?.flatMap((id) => [...(this.byId.get(id) ?? [])]) ?? this.readers) reader.push(event);
    }
  }
}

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
