import type { Socket } from "node:net";
import type { FastifyReply, FastifyRequest, RouteOptions } from "fastify";
import { getOrAdd } from "../base/collections.ts";
import { UserError } from "../base/errors.ts";
import { Limit, type Terms, USER } from "../protocol/limits.ts";

/** Whoever waits on a stream must also read, and so streams may not take all of a user's links. */
const STREAMS: Terms = { ...USER, maxLinks: 96 };

const endings = new WeakMap<Socket, Set<() => void>>();
const works = new WeakMap<FastifyRequest, unknown>();

/** Until it is over, a request counts as one of its user's links, and its body as bytes that they hold. */
export function limitRequest(name: string, request: FastifyRequest, reply: FastifyReply): void {
  const { headers, routeOptions } = request;
  const limit = lend(name, USER, request, reply);
  const stated = headers["transfer-encoding"] ? Number.POSITIVE_INFINITY : Number(headers["content-length"] ?? 0);
  if (limit.hold(Math.min(stated, routeOptions.bodyLimit))) return;
  const problem = `${name} is sending over ${USER.maxHeldBytes / 2 ** 20} MiB at once`;
  throw new UserError({ code: "too-many-bytes", problem, cure: "send fewer requests at a time" });
}

export function limitStream(name: string, request: FastifyRequest, reply: FastifyReply): void {
  lend(`${name}, for events,`, STREAMS, request, reply);
}

/** Hanging up does not stop a request's work, so it must not make room for more. */
export function limitWork(route: RouteOptions): void {
  const { handler } = route;
  route.handler = function (request, reply) {
    requireCaller(request);
    const work = handler.call(this, request, reply);
    works.set(request, work);
    return work;
  };
}

function lend(name: string, terms: Terms, request: FastifyRequest, reply: FastifyReply): Limit {
  requireCaller(request);
  const limit = new Limit(name, terms);
  const own = endingsOf(request.socket);
  const end = (): void => {
    own.delete(end);
    void Promise.allSettled([works.get(request)]).then(() => limit.giveBack());
  };
  own.add(end);
  reply.raw.once("close", end);
  return limit;
}

/** An answer that waits behind another on its connection is not told when that closes. */
function endingsOf(socket: Socket): Set<() => void> {
  return getOrAdd(endings, socket, () => {
    const own = new Set<() => void>();
    socket.once("close", () => {
      for (const end of own) end();
    });
    return own;
  });
}

function requireCaller({ socket }: FastifyRequest): void {
  if (socket.destroyed) throw new UserError({ code: "hung-up", problem: "the caller has hung up" });
}
