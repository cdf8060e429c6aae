import { connect, createServer, type Server, type Socket } from "node:net";
import { systemCodeOf, UserError } from "../base/errors.ts";
import type { Peer } from "../protocol/link.ts";
import { SocketLink } from "../protocol/socket-link.ts";
import { accountById, peerUid } from "./system.ts";

/** Node.js 20 pads an abstract name with NULs and later ones do not, so only a name of full length suits both. */
const PATH_BYTES = 108;
const BACKLOG = 4096;
/** A daemon may send more than a user, so that whatever it passes on for one fits. */
const MOST_MESSAGE_MIB = { trusted: 256, other: 32 };

type Trust = (uid: number) => boolean;

function pathOf(address: string): string {
  const name = `\0kuntur/${encodeURI(address)}`;
  if (name.length <= PATH_BYTES) return name.padEnd(PATH_BYTES, " ");
  const digest = process.getBuiltinModule("node:crypto").createHash("sha256").update(name).digest("hex");
  return name.slice(0, PATH_BYTES - digest.length) + digest;
}

function linkOver(socket: Socket, isTrusted: Trust): SocketLink<unknown> {
  const uid = peerUid(socket);
  const peer: Peer = { uid, account: accountById(uid)?.name ?? `uid${uid}` };
  return new SocketLink(socket, peer, MOST_MESSAGE_MIB[isTrusted(uid) ? "trusted" : "other"]);
}

/** Listens on an abstract Unix socket, where the kernel tells each end the other's account. */
export function listenLocally(
  address: string,
  isTrusted: Trust,
  accept: (link: SocketLink<unknown>) => void,
): Promise<Server> {
  return new Promise((resolve, reject) => {
    const server = createServer((socket) => accept(linkOver(socket, isTrusted)));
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
      const link = linkOver(socket, isTrusted);
      if (isTrusted(link.peer.uid)) return resolve(link);
      link.close();
      reject(
        new UserError({
          code: "untrusted-daemon",
          problem: `${address} is served by ${link.peer.account}, which is not the account of this pool`,
          cure: "if that is the pool's account, name it in CONDOR_IDS",
        }),
      );
    });
  });
}
