import { isIP, type Socket } from "node:net";
import type { FastifyReply, FastifyRequest } from "fastify";
import { UserError } from "../base/errors.ts";
import { getOrAdd } from "../base/maps.ts";
import { farEndOf, plainAddress } from "../host/network/far-end.ts";
import type { Config } from "../languages/config/index.ts";
import type { LocalPeer } from "../protocol/link.ts";
import { Ration, STRANGER, USER } from "../protocol/rations.ts";

/** Where a request has come from. */
export interface Origin {
  readonly address: string;
  readonly isThisMachine: boolean;
  /** Nobody on a network can have read it. */
  readonly isPrivate: boolean;
  names(): Promise<string[]>;
}

const rations = new WeakMap<Socket, Set<Ration>>();
const localPeers = new WeakMap<Socket, LocalPeer>();
const lookups = new WeakMap<Socket, { readonly address: string; readonly names: Promise<string[]> }>();

/** Throws if its address has too many. A proxy's connections are those of all its callers, and it must bound them. */
export function rationConnection(config: Config, socket: Socket, peer?: LocalPeer): void {
  const own = new Set<Ration>();
  const from = peer?.account ?? plainAddress(socket.remoteAddress);
  if (!isProxy(config, socket)) own.add(new Ration(`HTTP from ${from}`, STRANGER));
  if (peer) localPeers.set(socket, peer);
  rations.set(socket, own);
  socket.once("close", () => {
    for (const ration of own) ration.giveBack();
  });
}

/** The kernel's word on a caller who came by the local socket, which no web page can reach. */
export function localPeerOf({ socket }: FastifyRequest): LocalPeer | undefined {
  return localPeers.get(socket);
}

/** Until it is answered, a request counts as one of its user's links, and its body as bytes that they hold. */
export function rationRequest(
  name: string,
  { socket, headers, routeOptions }: FastifyRequest,
  reply: FastifyReply,
): void {
  if (socket.destroyed) throw new UserError({ code: "hung-up", problem: "the caller has hung up" });
  const ration = new Ration(name, USER);
  const own = getOrAdd(rations, socket, () => new Set<Ration>()).add(ration);
  reply.raw.once("close", () => {
    ration.giveBack();
    own.delete(ration);
  });
  const stated = headers["transfer-encoding"] ? Number.POSITIVE_INFINITY : Number(headers["content-length"] ?? 0);
  if (ration.hold(Math.min(stated, routeOptions.bodyLimit))) return;
  const problem = `${name} is sending over ${USER.mostHeldBytes / 2 ** 20} MiB at once`;
  throw new UserError({ code: "too-many-bytes", problem, cure: "send fewer requests at a time" });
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

function isProxy(config: Config, { remoteAddress }: Socket): boolean {
  return config.list("KUNTUR_HTTP_PROXIES").includes(plainAddress(remoteAddress));
}
