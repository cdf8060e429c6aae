import { eventParser, type ServerSentEvent } from "../../base/server-sent-events.ts";
import type { PoolEvent, Topic } from "../../protocol/http/index.ts";
import { send } from "./client.ts";
import { Store } from "./store.ts";

export const connection = new Store<"connecting" | "live" | "lost">("connecting");

/** The manager sends a comment every 15 s. */
const MAX_SILENCE_MS = 40_000;
const MAX_RETRY_MS = 5000;

const TOPIC_OF: Partial<Record<string, Topic>> = {
  submitted: "jobs",
  job: "jobs",
  archived: "jobs",
  machine: "machines",
  order: "orders",
} satisfies Partial<Record<PoolEvent["type"], Topic>>;

/** Without a topic, anything may have changed. */
type Listener = (topic?: Topic) => void;
const listeners = new Set<Listener>();

export function onChange(listener: Listener): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function announceChange(topic?: Topic): void {
  for (const listener of listeners) listener(topic);
}

/** Pages read again what they show, so only the events' types matter, and a busy pool costs no parsing of JSON. */
function announceEvents(events: readonly ServerSentEvent[]): void {
  const types = new Set(events.flatMap(({ event }) => event ?? []));
  if (types.has("ready")) connection.set("live");
  for (const type of types) announceChange(TOPIC_OF[type]);
}

async function readEvents(stop: AbortSignal): Promise<void> {
  const silence = new AbortController();
  const watch = (): number => window.setTimeout(() => silence.abort(), MAX_SILENCE_MS);
  let watchdog = watch();
  try {
    const { body } = await send("/events", { signal: AbortSignal.any([stop, silence.signal]) });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    const parse = eventParser();
    for (let piece = await reader?.read(); piece?.value !== undefined; piece = await reader?.read()) {
      clearTimeout(watchdog);
      watchdog = watch();
      announceEvents(parse(piece.value));
    }
  } finally {
    clearTimeout(watchdog);
  }
}

async function keepReading(stop: AbortSignal): Promise<void> {
  for (let failures = 0; !stop.aborted; failures++) {
    await readEvents(stop).catch(() => {});
    if (stop.aborted) return;
    if (connection.get() === "live") failures = 0;
    connection.set(failures === 0 ? "connecting" : "lost");
    await new Promise((resolve) => setTimeout(resolve, Math.min(250 * 2 ** failures, MAX_RETRY_MS)));
  }
}

/** Follows the pool while the tab is seen: a browser has only six connections for all its tabs of one origin. */
export function followPool(): () => void {
  let reading = new AbortController();
  const restart = (): void => {
    reading.abort();
    reading = new AbortController();
    if (!document.hidden) void keepReading(reading.signal);
  };
  restart();
  document.addEventListener("visibilitychange", restart);
  return () => {
    document.removeEventListener("visibilitychange", restart);
    reading.abort();
    connection.set("connecting");
  };
}
