import type { Readable } from "node:stream";
import { eventParser, type ServerSentEvent } from "../base/server-sent-events.ts";
import type { PoolEvent as SentEvent } from "../protocol/http/index.ts";
import { KunturError } from "./errors.ts";
import { idsOf } from "./ids.ts";
import type { PoolEvent } from "./records.ts";
import type { EventOptions } from "./requests.ts";
import { pause, type Transport } from "./transport.ts";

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
