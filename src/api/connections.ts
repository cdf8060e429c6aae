import { isIP, type Socket } from "node:net";
import type { FastifyReply, FastifyRequest, RouteOptions } from "fastify";
import { getOrAdd } from "../base/collections.ts";
import { UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";
import { farEndOf, plainAddress } from "../net/far-end.ts";
import { managersOf, networkAddressOf, ownNamesOf } from "../protocol/addresses.ts";
import { Limit, type Terms, UNAUTHENTICATED, USER } from "../protocol/limits.ts";
import type { LocalPeer } from "../protocol/link.ts";

/** Where a request has come from. */
export interface Origin {
  readonly address: string;
  readonly isThisMachine: boolean;
  /** Nobody on a network can have read it. */
  readonly isPrivate: boolean;
  names(): Promise<string[]>;
}

const localPeers = new WeakMap<Socket, LocalPeer>();
const lookups = new WeakMap<Socket, { readonly address: string; readonly names: Promise<string[]> }>();

/** Throws if its address has too many. A proxy's connections are those of all its callers, and it must bound them. */
export function limitConnection(config: Config, socket: Socket, peer?: LocalPeer): void {
  if (peer) localPeers.set(socket, peer);
  if (isProxy(config, socket)) return;
  const limit = new Limit(`HTTP from ${peer?.account ?? plainAddress(socket.remoteAddress)}`, UNAUTHENTICATED);
  socket.once("close", () => limit.giveBack());
}

/** What the kernel reports of a caller who came by the local socket, which no web page can reach. */
export function localPeerOf({ socket }: FastifyRequest): LocalPeer | undefined {
  return localPeers.get(socket);
}

/** A proxy's own address would give each of its callers the rights of its machine, so it must say who they are. */
export function originOf(config: Config, { socket, headers }: FastifyRequest): Origin {
  const forwarded =
    String(headers["x-forwarded-for"] ?? "")
      .split(",")
      .at(-1)
      ?.trim() ?? "";
  const isProxied = forwarded !== "" && isProxy(config, socket);
  if (isProxied && !isIP(forwarded))
    throw new UserError({ code: "bad-request", problem: "X-Forwarded-For does not end in an address" });
  const ends = { remoteAddress: isProxied ? forwarded : socket.remoteAddress, localAddress: socket.localAddress };
  const { address, isThisMachine, names } = farEndOf(ends, !config.boolean("NO_DNS"));
  const isRelayed = !isProxied && forwarded !== "";
  return {
    address,
    isThisMachine: isThisMachine && !isRelayed,
    isPrivate: isProxied || (isThisMachine ? !isRelayed : "encrypted" in socket),
    names() {
      const known = lookups.get(socket);
      const lookup = known?.address === address ? known : { address, names: names() };
      lookups.set(socket, lookup);
      return lookup.names;
    },
  };
}

export function requirePrivacy({ isPrivate, address }: Origin): void {
  if (isPrivate) return;
  throw new UserError({
    code: "needs-tls",
    problem: `a credential came from or through ${address} without HTTPS to the manager, so others may have read it`,
    cure: "revoke it, and use https://; if a TLS proxy stands in front, list its address in KUNTUR_HTTP_PROXIES",
  });
}

/**
 * Another site can point its own name at the manager, and its page may then read what needs no token. Browsers always
 * state a language and scrapers do not, so those may use any alias.
 */
export function mayBeRebound(config: Config, { headers }: FastifyRequest): boolean {
  if (headers["accept-language"] === undefined) return false;
  const { host } = networkAddressOf(headers.host?.toLowerCase() ?? "");
  const published = config.get("KUNTUR_HTTP_URL") ?? "";
  const names = [
    "localhost",
    ...ownNamesOf(config),
    ...managersOf(config).map((manager) => networkAddressOf(manager).host),
    URL.canParse(published) ? new URL(published).hostname : undefined,
  ];
  return !isIP(host) && !names.some((name) => name?.toLowerCase() === host);
}

function isProxy(config: Config, { remoteAddress }: Socket): boolean {
  return config.list("KUNTUR_HTTP_PROXIES").includes(plainAddress(remoteAddress));
}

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
