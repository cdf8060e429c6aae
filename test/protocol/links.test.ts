import { randomUUID } from "node:crypto";
import { afterEach, expect, test } from "vitest";
import { z } from "zod";
import { silentLog } from "../../src/base/log.ts";
import { dialAsCommand } from "../../src/net/command-link.ts";
import { dialLocally, listenLocally } from "../../src/net/local-socket.ts";
import { exchange, greet, PROTOCOL_VERSION } from "../../src/protocol/link.ts";
import { receive, serveCalls } from "../../src/protocol/serving.ts";

const CLIENT = { protocol: PROTOCOL_VERSION, role: "client" };
const opened = [];

afterEach(() => {
  for (const thing of opened.splice(0)) thing.close();
});

/** A daemon that answers a text with its length, and trusts nobody. Returns a way to dial it. */
async function serve(address = randomUUID()) {
  const accept = (link) =>
    receive(link, silentLog, () => ({
      welcome: { name: "test", address, account: link.peer.account },
      callerKind: { kind: "user", name: link.peer.account },
      serve: () => serveCalls(link, z.string(), silentLog, async (text) => text.length),
    }));
  opened.push(await listenLocally(address, () => false, accept));
  return async (isTrusted = () => true) => {
    const link = await dialLocally(address, isTrusted);
    opened.push(link);
    return link;
  };
}

const closing = (link) => new Promise((closed) => link.listen({ message() {}, closed }));

test("both ends learn the other's account from the kernel", async () => {
  const link = await (await serve())();
  expect(link.peer.uid).toBe(process.getuid());
  expect((await greet(link, CLIENT)).account).toBe(link.peer.account);
});

test("nothing is said to a listener whose account is not trusted", async () => {
  await expect((await serve())(() => false)).rejects.toThrow("not the account of this pool");
});

test("a message may span many reads, and split a character between two", async () => {
  const link = await (await serve("long/".repeat(40) + randomUUID()))();
  await greet(link, CLIENT);
  expect(await exchange(link, { id: 7, request: "€\n".repeat(500_000) })).toEqual({ id: 7, answer: 1_000_000 });
});

test("another version of the protocol is refused with both numbers", async () => {
  const link = await (await serve())();
  await expect(greet(link, { protocol: 999, role: "novel" })).rejects.toThrow(
    `version 999 of Kuntur's protocol, and the daemon version ${PROTOCOL_VERSION}`,
  );
});

test("a malformed request gets a complaint, and the link goes on", async () => {
  const link = await (await serve())();
  await greet(link, CLIENT);
  expect(await exchange(link, { id: 1, request: 5 })).toMatchObject({ complaint: { code: "malformed-message" } });
  expect(await exchange(link, { id: 2, request: "ok" })).toEqual({ id: 2, answer: 2 });
});

test.each([
  ["is not JSON", "GET / HTTP/1.1\r\n"],
  ["never ends", "x".repeat(33 * 2 ** 20)],
])("a message that %s costs its sender the link, and nobody else", async (_what, bytes) => {
  const dial = await serve();
  const [rude, polite] = [await dial(), await dial()];
  rude.socket.write(bytes);
  await closing(rude);
  expect(await greet(polite, CLIENT)).toMatchObject({ name: "test" });
});

test("a second listener at an address is told what to change", async () => {
  const address = randomUUID();
  await serve(address);
  await expect(serve(address)).rejects.toThrow("COLLECTOR_HOST");
});

test("a command's link carries long messages both ways, and says when its daemon is absent, untrusted or gone", async () => {
  const address = randomUUID();
  await expect(dialAsCommand(address, () => true)).rejects.toThrow("nothing answers at");
  const echo = (link) => link.listen({ message: (text) => (text ? link.send(text) : link.close()), closed() {} });
  opened.push(await listenLocally(address, () => true, echo));
  await expect(dialAsCommand(address, () => false)).rejects.toThrow("not the account of this pool");

  const link = await dialAsCommand(address, () => true);
  const long = "€\n".repeat(500_000);
  expect(await exchange(link, long)).toBe(long);
  expect(await exchange(link, "short")).toBe("short");
  await expect(exchange(link, "")).rejects.toThrow("the other end closed the connection");
});
