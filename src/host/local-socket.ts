import { connect, createServer, type Server, type Socket } from "node:net";
import { systemCodeOf, UserError } from "../base/errors.ts";
import { CallerLink } from "../protocol/caller-link.ts";
import type { LocalPeer } from "../protocol/link.ts";
import { SocketLink } from "../protocol/socket-link.ts";
import { accountById, peerUid } from "./system.ts";

/** Node.js 20 pads an abstract name with NULs and later ones do not, so only a name of full length suits both. */
const PATH_BYTES = 108;
const BACKLOG = 4096;

type Trust = (uid: number) => boolean;

function pathOf(address: string): string {
  const name = `\0kuntur/${encodeURI(address)}`;
  if (name.length <= PATH_BYTES) return name.padEnd(PATH_BYTES, " ");
  const digest = process.getBuiltinModule("node:crypto").createHash("sha256").update(name).digest("hex");
  return name.slice(0, PATH_BYTES - digest.length) + digest;
}

function peerOf(socket: Socket): LocalPeer {
  const uid = peerUid(socket);
  return { uid, account: accountById(uid)?.name ?? `uid${uid}` };
}

/** Listens on an abstract Unix socket, where the kernel tells each end the other's account. */
export function listenLocally(address: string, isTrusted: Trust, accept: (link: CallerLink) => void): Promise<Server> {
  return new Promise((resolve, reject) => {
    const server = createServer((socket) => {
      const peer = peerOf(socket);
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
    server.listen({ path: pathOf(address), backlog: BACKLOG }, () => resolve(server));
  });
}

/** Anyone can listen on an abstract name, so nothing is said to a listener whose account is not trusted. */
export function dialLocally(address: string, isTrusted: Trust): Promise<SocketLink<unknown>> {
  return new Promise((resolve, reject) => {
    const socket = connect({ path: pathOf(address) });
    socket.once("error", (error) => reject(new Error(`nothing answers at ${address} (${systemCodeOf(error)})`)));
    socket.once("connect", () => {
      const peer = peerOf(socket);
      if (isTrusted(peer.uid)) return resolve(new SocketLink(socket, peer));
      socket.destroy();
      reject(
        new UserError({
          code: "untrusted-daemon",
          problem: `${address} is served by ${peer.account}, which is not the account of this pool`,
          cure: "if that is the pool's account, name it in CONDOR_IDS",
        }),
      );
    });
  });
}
