import { Readable } from "node:stream";
import { getOrAdd } from "../base/collections.ts";
import { eventsOf } from "./events.ts";
import type { PoolEvent } from "./records.ts";
import { onAbort, type Transport } from "./transport.ts";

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
