import { lookup, lookupService } from "node:dns/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { TLSSocket } from "node:tls";
import type { RemotePeer } from "../../protocol/link.ts";

export const TLS_SETTINGS = { minVersion: "TLSv1.3" as const, ALPNProtocols: ["kuntur"] };
/** Finds a dead end of a connection that has no heartbeat, such as a transfer's. */
export const KEEP_ALIVE_MS = 30_000;

const BINDING_BYTES = 32;
const DNS_PATIENCE_MS = 3000;

export function peerOf(socket: TLSSocket, usesDns: boolean): RemotePeer {
  const address = plainAddress(socket.remoteAddress);
  const isLoopback = address === "::1" || address.startsWith("127.");
  return {
    address,
    isThisMachine: isLoopback || address === plainAddress(socket.localAddress),
    // The channel binding of RFC 9266.
    binding: socket
      .exportKeyingMaterial(BINDING_BYTES, "EXPORTER-Channel-Binding", Buffer.alloc(0))
      .toString("base64url"),
    async names() {
      if (isLoopback) return ["localhost"];
      if (!usesDns) return [];
      return Promise.race([confirmedNames(address).catch(() => []), sleep(DNS_PATIENCE_MS, [], { ref: false })]);
    },
    cutOff: (reason) => void socket.destroy(new Error(reason)),
    whenGone: (action) => (socket.destroyed ? action() : void socket.once("close", action)),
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
