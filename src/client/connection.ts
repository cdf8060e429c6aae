import { messageOf, UserError } from "../base/errors.ts";
import type { CommandLink } from "../net/command-link.ts";
import type { SocketLink } from "../net/socket-link.ts";
import { exchange, greet } from "../protocol/dialling.ts";
import { MANAGER_AWAY, PROTOCOL_VERSION, type Welcome } from "../protocol/greeting.ts";
import type { AnswerTo, Request } from "../protocol/requests.ts";

/** An idle connection does not keep the process alive. */
export interface Connection<R extends Request> {
  /** The daemon's name and address, and the caller's account as the daemon knows it. */
  readonly about: Welcome;
  /** Waits out a restart. A refusal is thrown as a `UserError`. */
  call<Sent extends R>(request: Sent): Promise<AnswerTo<Sent>>;
}

type DaemonLink = CommandLink | SocketLink<unknown>;

export interface Dialled {
  readonly link: DaemonLink;
  /** How to greet, if the link is to a supervisor that will pass it on. */
  readonly as?: { readonly role: "reader"; readonly accessPoint?: string };
}

export interface Route {
  dial(): Promise<Dialled>;
  /** How long to go on trying. */
  patienceMs(wasConnected: boolean): number;
  unreachable(cause: string): UserError;
  /** If given, a daemon that is silent for this long is given up at once. */
  readonly silenceLimitMs?: number;
}

const RETRY_MS = { least: 50, most: 1000 };
/** A daemon that accepts a connection and then says nothing is frozen or overloaded. */
const LONGEST_SILENCE_MS = 120_000;
const SILENCE = "it does not answer, and may be frozen";

export async function openConnection<R extends Request>(route: Route): Promise<Connection<R>> {
  let link: DaemonLink | undefined;
  let lastCall: Promise<unknown> = Promise.resolve();
  let lastId = 0;

  const connect = async (): Promise<[DaemonLink, Welcome]> => {
    const { link: dialled, as = { role: "client" as const } } = await route.dial();
    const welcome = await whileWaiting(route, dialled, greet(dialled, { protocol: PROTOCOL_VERSION, ...as }));
    link = dialled;
    return [dialled, welcome];
  };

  const attempt = async (request: R): Promise<unknown> => {
    const current = link ?? (await connect())[0];
    link = undefined;
    const { answer, complaint } = await whileWaiting(route, current, exchange(current, { id: ++lastId, request }));
    link = current;
    if (complaint) throw complaint.code === MANAGER_AWAY ? new Error(complaint.problem) : new UserError(complaint);
    return answer;
  };

  const [, about] = await patiently(route, false, connect);
  return {
    about,
    call<Sent extends R>(request: Sent): Promise<AnswerTo<Sent>> {
      const answer = lastCall.then(() => patiently(route, true, () => attempt(request)));
      lastCall = answer.catch(() => {});
      return answer as Promise<AnswerTo<Sent>>;
    },
  };
}

async function whileWaiting<Result>(route: Route, link: DaemonLink, answer: Promise<Result>): Promise<Result> {
  let wasSilent = false;
  const timer = setTimeout(() => {
    wasSilent = true;
    if ("socket" in link) link.socket.destroy(new Error(SILENCE));
    else link.cutOff(SILENCE);
  }, route.silenceLimitMs ?? LONGEST_SILENCE_MS);
  if ("socket" in link) link.socket.unref();
  try {
    return await answer;
  } catch (error) {
    throw wasSilent && route.silenceLimitMs !== undefined ? route.unreachable(SILENCE) : error;
  } finally {
    clearTimeout(timer);
  }
}

/** Tries again after anything but a refusal, until the route's patience ends. */
async function patiently<Result>(route: Route, wasConnected: boolean, attempt: () => Promise<Result>): Promise<Result> {
  let failingSinceMs: number | undefined;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (error instanceof UserError) throw error;
      failingSinceMs ??= performance.now();
      if (performance.now() - failingSinceMs >= route.patienceMs(wasConnected))
        throw route.unreachable(messageOf(error));
      // A crowd of waiting commands must not take the cores from the daemon that they wait for.
      const pauseMs = Math.min(RETRY_MS.most, RETRY_MS.least + (performance.now() - failingSinceMs) / 10);
      await new Promise((resolve) => setTimeout(resolve, pauseMs));
    }
  }
}
