import { once } from "node:events";
import { connect, createServer } from "node:net";
import { loadConfig } from "../../src/os/config.ts";
import { socketPathOf } from "../../src/os/pool-account.ts";
import { httpAddress, poolAddress } from "../../src/protocol/addresses.ts";

export async function all(items) {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

/** A port on loopback that leads to a personal pool's API, by a way that a test can break. */
export async function relayTo({ env }) {
  const path = socketPathOf(httpAddress(poolAddress(loadConfig({ env }))));
  const clients = new Set();
  let [isCut, doomed] = [false, ""];
  const server = createServer((client) => {
    if (isCut) return client.destroy();
    const manager = connect({ path });
    let losesAnswer = false;
    clients.add(client);
    client.on("error", () => {}).on("close", () => manager.destroy());
    manager.on("error", () => {}).on("close", () => client.end());
    client.on("data", (bytes) => {
      if (doomed && bytes.includes(doomed)) [losesAnswer, doomed] = [true, ""];
      manager.write(bytes);
    });
    manager.on("data", (bytes) => {
      relay.heard += bytes;
      if (!losesAnswer) return client.write(bytes);
      relay.lost++;
      return client.destroy();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const relay = {
    url: `http://127.0.0.1:${server.address().port}`,
    /** All that the manager has answered. */
    heard: "",
    lost: 0,
    loseAnswerTo: (words) => (doomed = words),
    cut() {
      isCut = true;
      for (const client of clients) client.destroy();
    },
    mend: () => (isCut = false),
    stop() {
      relay.cut();
      server.close();
    },
  };
  return relay;
}
