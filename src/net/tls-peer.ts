import type { TLSSocket } from "node:tls";
import type { RemotePeer } from "../protocol/link.ts";
import { farEndOf } from "./far-end.ts";

export const TLS_SETTINGS = { minVersion: "TLSv1.3" as const, ALPNProtocols: ["kuntur"] };

/** Asks for HTTP/1.1 under the pool's own certificate, even where a site has given the manager another for browsers. */
export const PINNED_HTTP = "kuntur-http/1.1";

const BINDING_BYTES = 32;

export function peerOf(socket: TLSSocket, usesDns: boolean): RemotePeer {
  return {
    ...farEndOf(socket, usesDns),
    // The channel binding of RFC 9266.
    binding: socket
      .exportKeyingMaterial(BINDING_BYTES, "EXPORTER-Channel-Binding", Buffer.alloc(0))
      .toString("base64url"),
    cutOff: (reason) => void socket.destroy(new Error(reason)),
    whenGone: (action) => (socket.destroyed ? action() : void socket.once("close", action)),
  };
}
