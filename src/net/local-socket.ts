import { connect, createServer, type Server, type Socket } from "node:net";
import { systemCodeOf, UserError } from "../base/errors.ts";
import { localPeer, nothingAnswers, socketPathOf, type Trust, untrustedDaemon } from "../os/pool-account.ts";
import { peerUid } from "../os/system.ts";
import type { LocalPeer } from "../protocol/link.ts";
import { SocketLink } from "./socket-link.ts";
import { CallerLink } from "./transfer-channel.ts";

const BACKLOG = 4096;

/** Listens on an abstract Unix socket, where the kernel tells each end the other's account. */
export function listenLocally(address: string, isTrusted: Trust, accept: (link: CallerLink) => void): Promise<Server> {
  return serveLocally(address, (socket, peer) => accept(new CallerLink(socket, peer, isTrusted(peer.uid))));
}

/** The same for any protocol. `accept` refuses by throwing a `UserError`. */
export function serveLocally(address: string, accept: (socket: Socket, peer: LocalPeer) => void): Promise<Server> {
  return new Promise((resolve, reject) => {
    const server = createServer((socket) => {
      try {
        accept(socket, localPeer(peerUid(socket)));
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        socket.destroy();
      }
    });
    server.on("error", (error) => {
      if (systemCodeOf(error) !== "EADDRINUSE") return reject(error);
      const cure = "stop it, or give this pool another COLLECTOR_HOST";
      reject(new UserError({ code: "address-in-use", problem: `another process already serves ${address}`, cure }));
    });
    server.listen({ path: socketPathOf(address), backlog: BACKLOG }, () => resolve(server));
  });
}

export async function dialLocally(address: string, isTrusted: Trust): Promise<SocketLink<unknown>> {
  const { socket, peer } = await connectLocally(address, isTrusted);
  return new SocketLink(socket, peer);
}

export function connectLocally(address: string, isTrusted: Trust): Promise<{ socket: Socket; peer: LocalPeer }> {
  return new Promise((resolve, reject) => {
    const socket = connect({ path: socketPathOf(address) });
    socket.once("error", (error) => reject(nothingAnswers(address, systemCodeOf(error))));
    socket.once("connect", () => {
      const peer = localPeer(peerUid(socket));
      if (isTrusted(peer.uid)) return resolve({ socket, peer });
      socket.destroy();
      reject(untrustedDaemon(address, peer));
    });
  });
}
