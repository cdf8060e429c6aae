import { once } from "node:events";
import { connect, createServer } from "node:net";

/** A connection is left in TIME_WAIT on it, so for a minute the kernel gives it only to a server that names it. */
export async function freePort(): Promise<number> {
  const server = createServer((socket) => socket.end()).listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(connect(port, "127.0.0.1").resume(), "close");
  await once(server.close(), "close");
  return port;
}
