/**
 * Connections that tell whether the server closed them on purpose. A body with neither a length nor chunks is whole
 * only then (RFC 9112, sections 8 and 9.8), and Node.js's HTTP client takes any end of the connection for its end.
 */
import { connect, isIP, type Socket } from "node:net";
import { Duplex } from "node:stream";
import { connect as connectSecurely } from "node:tls";
import { urlToHttpOptions } from "node:url";
import { systemCodeOf } from "../../base/errors.ts";

export interface Connection {
  readonly socket: Socket;
  readonly isClosedOnPurpose: Promise<boolean>;
}

export function openConnection(url: URL, ca: Buffer | undefined): Connection {
  const host = urlToHttpOptions(url).hostname ?? "";
  const isSecure = url.protocol === "https:";
  const tcp = connect({ host, port: Number(url.port) || (isSecure ? 443 : 80), allowHalfOpen: true });
  return isSecure ? secure(tcp, host, ca) : plain(tcp);
}

function plain(socket: Socket): Connection {
  const isClosedOnPurpose = new Promise<boolean>((resolve) => {
    // libuv reports a reset that comes with the last data as an ordinary end. A write of nothing brings the error out;
    // it is EPIPE if the reset only followed a proper close.
    socket.once("end", () => socket.write("", (error) => resolve(!error || systemCodeOf(error) === "EPIPE")));
    socket.once("close", () => resolve(false));
  });
  return { socket, isClosedOnPurpose };
}

/** Node.js has no event for close_notify. But only that ends the plain text while the stream below is still open. */
function secure(tcp: Socket, host: string, ca: Buffer | undefined): Connection {
  const below = Duplex.from({ readable: tcp, writable: tcp });
  const socket = connectSecurely({ socket: below, host, servername: isIP(host) ? undefined : host, ca });
  const isClosedOnPurpose = new Promise<boolean>((resolve) => {
    const push = socket.push.bind(socket);
    socket.push = (piece: Buffer | null): boolean => {
      if (piece === null) resolve(!below.readableEnded);
      return push(piece);
    };
    socket.once("close", () => {
      tcp.destroy();
      resolve(false);
    });
  });
  return { socket, isClosedOnPurpose };
}
