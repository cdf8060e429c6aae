import { addAbortListener, setMaxListeners } from "node:events";
import { Agent, type IncomingMessage, request } from "node:http";
import type { Socket } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { Turns } from "../base/collections.ts";
import { messageOf, UserError } from "../base/errors.ts";
import type { ErrorBody } from "../protocol/http/index.ts";
import { KunturError } from "./errors.ts";

/** One way to a manager. */
export interface Route {
  readonly url: URL;
  readonly token?: string;
  /** A `UserError` says that trying again is no use. */
  dial(): Promise<Socket>;
}

export interface Call {
  readonly path: string;
  /** Lists are joined with commas. */
  readonly query?: Readonly<Record<string, string | number | boolean | readonly string[] | undefined>>;
  /** Makes it a POST. */
  readonly body?: object;
  readonly method?: "DELETE";
  readonly headers?: Readonly<Record<string, string>>;
  /** It is not sent again once it may have arrived. */
  readonly onlyOnce?: boolean;
  readonly signal?: AbortSignal;
  readonly patienceMs?: number;
  readonly silenceMs?: number;
}

const SILENCE_MS = 120_000;
/** A program may start thousands of calls together, and a pool takes only so many of one user's. */
const MAX_AT_ONCE = 16;
const IDLE_MS = 5000;
const RETRY_MS = { least: 50, most: 2000 };

/** HTTP calls that wait out a restart or a takeover. */
export class Transport {
  private readonly turns = new Turns(MAX_AT_ONCE);
  private ways: { route: Route; shared: Agent; fresh: Agent }[];

  constructor(
    routes: readonly Route[],
    private readonly patienceMs: number,
  ) {
    this.ways = routes.map((route) => ({ route, shared: agentFor(route, true), fresh: agentFor(route, false) }));
  }

  json<Answer>(call: Call): Promise<Answer> {
    return this.withRetries(call, async (response) => {
      const body = await text(response);
      if (response.headers["content-type"]?.includes("json")) return JSON.parse(body);
      throw strangeAnswer(response);
    });
  }

  stream(call: Call): Promise<IncomingMessage> {
    return this.withRetries(call, async (response) => response);
  }

  private async withRetries<Answer>(call: Call, read: (response: IncomingMessage) => Promise<Answer>): Promise<Answer> {
    const { signal, patienceMs = this.patienceMs } = call;
    let failingSinceMs: number | undefined;
    for (;;) {
      let failure: unknown;
      for (const way of this.ways) {
        try {
          const answer = await this.inTurn(signal, async () => {
            // A kept connection may prove dead only after the request has gone into it.
            const response = await send(way.route, call.onlyOnce ? way.fresh : way.shared, call);
            if ((response.statusCode ?? 0) >= 300) throw await refusalIn(response);
            return read(response);
          });
          this.ways = [way, ...this.ways.filter((other) => other !== way)];
          return answer;
        } catch (error) {
          signal?.throwIfAborted();
          throwIfFinal(error, call.onlyOnce);
          failure = error;
        }
      }
      failingSinceMs ??= performance.now();
      const failingMs = performance.now() - failingSinceMs;
      if (failingMs >= patienceMs) throw unreachable(failure);
      await pause(Math.min(RETRY_MS.most, RETRY_MS.least + failingMs / 5) * (0.5 + Math.random() / 2), signal);
    }
  }

  /** An abort waits neither for the turn nor for a connection. */
  private inTurn<Answer>(signal: AbortSignal | undefined, attempt: () => Promise<Answer>): Promise<Answer> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const listening = onAbort(signal, () => reject(signal?.reason));
      void this.turns
        .take("", () => (signal?.aborted ? Promise.reject(signal.reason) : attempt()))
        .then(resolve, reject)
        .finally(() => listening?.[Symbol.dispose]());
    });
  }
}

export function onAbort(signal: AbortSignal | undefined, listener: () => void): Disposable | undefined {
  if (!signal) return undefined;
  // One signal may serve many calls, which Node.js would warn of as a leak.
  setMaxListeners(0, signal);
  return addAbortListener(signal, listener);
}

export async function pause(ms: number, signal: AbortSignal | undefined): Promise<void> {
  await setTimeout(ms, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

function agentFor(route: Route, keepAlive: boolean): Agent {
  return Object.assign(new Agent({ keepAlive, timeout: IDLE_MS }), {
    createConnection(_options: unknown, done: (error: unknown, socket?: Socket) => void): void {
      route.dial().then(
        (socket) => done(null, socket),
        (cause) => done(cause instanceof UserError ? asKunturError(cause) : new NotDone(messageOf(cause), { cause })),
      );
    },
  });
}

function send({ url, token }: Route, agent: Agent, call: Call): Promise<IncomingMessage> {
  const { query = {}, body, signal, silenceMs = SILENCE_MS } = call;
  const given = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
  const search = given.length > 0 ? `?${new URLSearchParams(Object.fromEntries(given)).toString()}` : "";
  const headers = {
    host: url.host,
    ...(token && { authorization: `Bearer ${token}` }),
    ...(body && { "content-type": "application/json" }),
    ...call.headers,
  };
  const path = `${url.pathname.replace(/\/(api\/v1\/?)?$/, "")}/api/v1${call.path}${search}`;
  return new Promise((resolve, reject) => {
    const outgoing = request({ agent, method: call.method ?? (body ? "POST" : "GET"), path, headers, signal }, resolve);
    outgoing.setTimeout(silenceMs, () => outgoing.destroy(new Error("it does not answer, and may be frozen")));
    outgoing.on("error", reject).end(body && JSON.stringify(body));
  });
}

/** From the pool or from a proxy before it. */
const PASSING_STATUSES: readonly unknown[] = [429, 502, 503, 504];
const LEFT_UNDONE = /^(too-many-(links|bytes)|store-full|access-point-away)$/;

/** A failure after which the request is known to have had no effect. */
class NotDone extends Error {}

export function asKunturError(error: unknown): unknown {
  return error instanceof UserError ? new KunturError(error.complaint) : error;
}

async function refusalIn(response: IncomingMessage): Promise<KunturError> {
  const body = await text(response);
  try {
    const { error }: ErrorBody = JSON.parse(body);
    if (error.code && error.problem) return new KunturError({ ...error, status: response.statusCode });
  } catch {
    // It is a proxy's page.
  }
  return strangeAnswer(response);
}

function strangeAnswer({ statusCode: status, statusMessage }: IncomingMessage): KunturError {
  const problem = `what answers with ${status} ${statusMessage} is not Kuntur's API`;
  return new KunturError({ code: "bad-answer", problem, cure: "check the URL, and any proxy on the way", status });
}

function throwIfFinal(error: unknown, onlyOnce = false): void {
  const isRefusal = error instanceof KunturError;
  if (isRefusal ? !PASSING_STATUSES.includes(error.status) : error instanceof TypeError) throw error;
  if (!onlyOnce || error instanceof NotDone || (isRefusal && LEFT_UNDONE.test(error.code))) return;
  throw new KunturError({
    code: "outcome-unknown",
    problem: `the request was sent, but its answer was lost: ${messageOf(error)}`,
    cure: "see whether it has taken effect before you send it again",
    cause: error,
  });
}

function unreachable(failure: unknown): KunturError {
  if (failure instanceof KunturError) return failure;
  return new KunturError({
    code: "no-pool",
    problem: `cannot reach the pool's manager: ${messageOf(failure)}`,
    cure: "see that the pool is running, as `kuntur up` or condor_master start it, and check the URL if you gave one",
    cause: failure instanceof NotDone ? failure.cause : failure,
  });
}
