import { connect, createServer, type Server } from "node:net";
import { systemCodeOf, UserError } from "../base/errors.ts";
import { CallerLink } from "../protocol/caller-link.ts";
import { SocketLink } from "../protocol/socket-link.ts";
import { localPeer, nothingAnswers, socketPathOf, type Trust, untrustedDaemon } from "./local-address.ts";
import { peerUid } from "./system.ts";

const BACKLOG = 4096;

/** Listens on an abstract Unix socket, where the kernel tells each end the other's account. */
export function listenLocally(address: string, isTrusted: Trust, accept: (link: CallerLink) => void): Promise<Server> {
  return new Promise((resolve, reject) => {
    const server = createServer((socket) => {
      const peer = localPeer(peerUid(socket));
      try {
        accept(new CallerLink(socket, peer, isTrusted(peer.uid)));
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

export function dialLocally(address: string, isTrusted: Trust): Promise<SocketLink<unknown>> {
  return new Promise((resolve, reject) => {
    const socket = connect({ path: socketPathOf(address) });
    socket.once("error", (error) => reject(nothingAnswers(address, systemCodeOf(error))));
    socket.once("connect", () => {
      const peer = localPeer(peerUid(socket));
      if (isTrusted(peer.uid)) return resolve(new SocketLink(socket, peer));
      socket.destroy();
      reject(untrustedDaemon(address, peer));
    });
  });
}
