import { Readable } from "node:stream";
import { getOrAdd } from "../base/collections.ts";
import { eventParser, type ServerSentEvent } from "../base/server-sent-events.ts";
import type { PoolEvent as SentEvent } from "../protocol/http/index.ts";
import { KunturError } from "./errors.ts";
import { idsOf } from "./ids.ts";
import type { PoolEvent } from "./records.ts";
import type { EventOptions } from "./requests.ts";
import { onAbort, pause, type Transport } from "./transport.ts";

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
