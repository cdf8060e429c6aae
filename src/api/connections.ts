import { isIP, type Socket } from "node:net";
import type { FastifyRequest } from "fastify";
import { UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";
import { farEndOf, plainAddress } from "../net/far-end.ts";
import { managersOf, networkAddressOf, ownNamesOf } from "../protocol/addresses.ts";
import { Limit, STRANGER } from "../protocol/limits.ts";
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
  const limit = new Limit(`HTTP from ${peer?.account ?? plainAddress(socket.remoteAddress)}`, STRANGER);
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
