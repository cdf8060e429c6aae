import { useEffect, useEffectEvent, useState } from "react";
import type { Topic } from "../../protocol/http/index.ts";
import { asFailure, type Failure, get } from "./client.ts";
import { onChange } from "./live.ts";

/** After a failure, `data` is the last good answer, if there was one. */
export interface Reading<Data> {
  readonly data?: Data;
  readonly failure?: Failure;
  readonly retry: () => void;
}

export interface Freshness {
  /** The events after which to read again. */
  readonly topics?: readonly Topic[];
  /** For what changes with no event, such as usage. */
  readonly everyMs?: number;
  /** When it changes, the answer is read again, and the last one is shown meanwhile. */
  readonly version?: string;
}

const MIN_GAP_MS = 1000;
/** A reading rests this many times as long as it took, so that a slow answer is asked for less often. */
const REST_FACTOR = 8;
const MAX_GAP_MS = 30_000;

/** Runs `read` now and after changes, one at a time: any number of events in a gap make one request. */
function keepFresh(read: () => Promise<void>, { topics = [], everyMs = 15_000 }: Freshness, stop: AbortSignal): void {
  let timer: number | undefined;
  let isBusy = false;
  let isStale = false;
  let restedAtMs = 0;

  async function run(): Promise<void> {
    isBusy = true;
    isStale = false;
    const startMs = performance.now();
    await read();
    const endMs = performance.now();
    restedAtMs = endMs + Math.min(Math.max(MIN_GAP_MS, (endMs - startMs) * REST_FACTOR), MAX_GAP_MS);
    isBusy = false;
    runAt(isStale ? restedAtMs : Math.max(restedAtMs, endMs + everyMs));
  }

  function runAt(atMs: number): void {
    clearTimeout(timer);
    // A hidden tab catches up when its stream of events opens again.
    timer = window.setTimeout(() => stop.aborted || document.hidden || void run(), atMs - performance.now());
  }

  const unsubscribe = onChange((topic) => {
    if (topic && (isStale || !topics.includes(topic))) return;
    isStale = true;
    if (!topic) restedAtMs = 0;
    if (!isBusy) runAt(restedAtMs);
  });
  stop.addEventListener("abort", unsubscribe);
  void run();
}

/** What `load` gives, kept fresh. It starts afresh when `key` changes. */
export function useLoaded<Data>(
  key: string,
  load: (signal: AbortSignal) => Promise<Data>,
  freshness: Freshness = {},
): Reading<Data> {
  const [result, setResult] = useState<{ key: string; data?: Data; failure?: Failure }>({ key });
  const [attempt, setAttempt] = useState(0);
  const read = useEffectEvent(async (signal: AbortSignal) => {
    try {
      const data = await load(signal);
      if (!signal.aborted) setResult({ key, data });
    } catch (error) {
      if (signal.aborted) return;
      setResult((last) => ({ key, data: last.key === key ? last.data : undefined, failure: asFailure(error) }));
    }
  });
  useEffect(() => {
    const stop = new AbortController();
    keepFresh(() => read(stop.signal), freshness, stop.signal);
    return () => stop.abort();
  }, [key, attempt, freshness.everyMs, freshness.version]);
  return { ...(result.key === key && result), retry: () => setAttempt(attempt + 1) };
}

/** The answer of one route, kept fresh. */
export function useReading<Data>(path: string, freshness?: Freshness): Reading<Data> {
  return useLoaded(path, (signal) => get<Data>(path, signal), freshness);
}
