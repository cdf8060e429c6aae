import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { afterEach, expect, test } from "vitest";
import { dialLocally, listenLocally } from "../../src/net/local-socket.ts";
import { SpareLinks } from "../../src/net/socket-link.ts";
import { TransferChannel } from "../../src/net/transfer-channel.ts";
import { exchange } from "../../src/protocol/link.ts";
import { until } from "../support/pool.ts";

const opened = [];

afterEach(() => {
  for (const thing of opened.splice(0)) thing.close();
});

/** A listener that answers a greeting and then gives `serve` a channel, and a way to open channels to it. */
async function listener(serve) {
  const [address, spares] = [randomUUID(), new SpareLinks()];
  const seen = { connections: 0, freed: 0 };
  const accept = (link) =>
    link.listen({
      message(greeting) {
        link.send(greeting);
        serve(link.toTransfer(accept), greeting);
      },
      closed() {},
    });
  opened.push(await listenLocally(address, () => true, accept));
  const open = async (greeting) => {
    const link = spares.take(address) ?? (seen.connections++, await dialLocally(address, () => true));
    opened.push({ close: () => link.socket.destroy() });
    expect(await exchange(link, greeting)).toBe(greeting);
    return new TransferChannel(link.detach(), () => {
      spares.keep(address, link);
      seen.freed++;
    });
  };
  return { open, seen };
}

async function take(channel, length) {
  const pieces = [];
  for await (const piece of channel) if (pieces.push(piece) && (length -= piece.length) <= 0) break;
  return Buffer.concat(pieces);
}

test("transfers of any size follow each other on one connection", async () => {
  const { open, seen } = await listener((channel) => channel.pipe(channel));
  for (const [index, size] of [1, 3, 4, 65_533, 3_000_000, 5].entries()) {
    const [channel, bytes] = [await open("echo"), randomBytes(size)];
    channel.write(bytes);
    const back = new Promise((resolve) => {
      const pieces = [];
      channel.on("data", (piece) => pieces.push(piece) && Buffer.concat(pieces).length === size && resolve(pieces));
    });
    expect(Buffer.concat(await back).equals(bytes)).toBe(true);
    channel.destroy();
    await until(() => seen.freed === index + 1, "the connection to be free");
  }
  expect(seen.connections).toBe(1);
});

test("what one transfer leaves unread never reaches the next", async () => {
  const { open, seen } = await listener((channel, word) => channel.resume().write(word.repeat(20_000)));
  const first = await open("a");
  await once(first, "readable");
  first.destroy();
  await until(() => seen.freed === 1, "the connection to be free");
  expect(String(await take(await open("b"), 20_000))).toBe("b".repeat(20_000));
  expect(seen.connections).toBe(1);
});

test("an end that aborts with bytes under way gives the connection up, and the other end hears of it", async () => {
  const served = [];
  const { open, seen } = await listener((channel) => served.push(channel));
  const channel = await open("deaf");
  channel.write(Buffer.alloc(8_000_000));
  channel.destroy();
  await once(served[0].resume(), "close");
  await open("again");
  expect(seen).toEqual({ connections: 2, freed: 0 });
});
