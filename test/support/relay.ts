import { connect, createServer } from "node:net";

/** A way to a database on loopback that a test can cut, as a network would: without a word to either end. */
export async function startRelay(databaseUrl) {
  const url = new URL(databaseUrl);
  const port = Number(url.port);
  const sockets = new Set();
  const server = createServer({ noDelay: true }, (client) => {
    const database = connect({ host: "127.0.0.1", port, noDelay: true });
    let isCut = false;
    for (const [from, to] of [
      [client, database],
      [database, client],
    ]) {
      sockets.add(from);
      from.on("error", () => {}).on("close", () => isCut || relay.isCut || to.destroy());
      from.on("data", (bytes) => {
        isCut ||= relay.isCut;
        if (!isCut) to.write(relay.tamper?.(bytes, from === client, client) ?? bytes);
      });
    }
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  url.port = server.address().port;
  const relay = {
    url: url.href,
    isCut: false,
    /** Takes the bytes, whether they go to the database, and the client's socket. It may return others to send. */
    tamper: undefined,
    stop() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
  return relay;
}
