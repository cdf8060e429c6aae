import { lookup, lookupService } from "node:dns/promises";
import type { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { RemotePeer } from "../protocol/link.ts";

/** Finds a dead end of a connection that has no heartbeat, such as a transfer's. */
export const KEEP_ALIVE_MS = 30_000;
const DNS_TIMEOUT_MS = 3000;

export type FarEnd = Pick<RemotePeer, "address" | "isThisMachine" | "names">;

export function farEndOf(socket: Pick<Socket, "remoteAddress" | "localAddress">, usesDns: boolean): FarEnd {
  const address = plainAddress(socket.remoteAddress);
  const isLoopback = address === "::1" || address.startsWith("127.");
  return {
    address,
    isThisMachine: isLoopback || address === plainAddress(socket.localAddress),
    async names() {
      if (isLoopback) return ["localhost"];
      if (!usesDns) return [];
      return Promise.race([confirmedNames(address).catch(() => []), sleep(DNS_TIMEOUT_MS, [], { ref: false })]);
    },
  };
}

/** A listener on all interfaces sees IPv4 callers as IPv6 addresses. */
export function plainAddress(address = ""): string {
  return address.replace(/^::ffff:(?=\d+\.)/, "");
}

/** Whoever owns an address can give it any name, so the name must lead back to it. */
async function confirmedNames(address: string): Promise<string[]> {
  const { hostname } = await lookupService(address, 0);
  const addresses = await lookup(hostname, { all: true });
  return addresses.some((found) => found.address === address) ? [hostname] : [];
}
