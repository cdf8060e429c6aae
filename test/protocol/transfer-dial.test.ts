import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { afterEach, expect, test } from "vitest";
import { silentLog } from "../../src/base/log.ts";
import { transferDial } from "../../src/main/roles/agent.ts";
import { certify, createAuthority } from "../../src/net/certificates.ts";
import { TlsReception } from "../../src/net/tls-reception.ts";
import { accessPointSubject } from "../../src/protocol/addresses.ts";
import { Limit, UNAUTHENTICATED } from "../../src/protocol/limits.ts";
import { receive } from "../../src/protocol/serving.ts";
import { converse } from "../../src/transfer/conversation.ts";
import { until } from "../support/pool.ts";

const closers = [];

afterEach(() => {
  for (const close of closers.splice(0)) close();
});

/** An access point on TLS that concludes every transfer, and an agent's way to make one. */
async function accessPoint() {
  const sockets = [];
  const conclude = (peer) => peer.expect("end").then(() => peer.conclude(undefined));
  const accept = (link) =>
    receive(link, silentLog, () => ({
      welcome: {},
      callerKind: { kind: "transfer" },
      serve: () => void converse(link.toTransfer(accept), conclude),
    }));
  const authority = await createAuthority();
  const reception = new TlsReception(false, silentLog, (link) => {
    sockets.push(link.socket);
    accept(link);
  });
  reception.present(await certify(authority, accessPointSubject("ap")));
  const server = createServer({ noDelay: true }, (socket) => reception.take(socket)).listen(0, "127.0.0.1");
  await once(server, "listening");
  closers.push(() => [server.close(), ...sockets.map((socket) => socket.destroy())]);

  const network = { address: { host: "127.0.0.1", port: server.address().port }, authority: authority.certificate };
  const dial = transferDial(randomUUID(), { take: (_name, use) => use({ ticket: "ticket", network }) }, () => true);
  const transfer = async () => {
    const channel = await dial("ap", "1-1", "outputs");
    await converse(channel, (peer) => peer.send({ kind: "end" }).then(() => peer.expect("done")));
    await until(() => channel.hasHeardEnd, "both ends to finish");
  };
  return { transfer, sockets };
}

test("a TLS connection serves one transfer after another", async () => {
  const { transfer, sockets } = await accessPoint();
  for (let count = 0; count < 5; count++) await transfer();
  expect(sockets).toHaveLength(1);
});

test("a kept connection that the access point has just closed costs the transfer no try", async () => {
  const { transfer, sockets } = await accessPoint();
  await transfer();
  sockets[0].destroy();
  await transfer();
  expect(sockets).toHaveLength(2);
});

test("kept connections leave room for new callers from the same address", async () => {
  const { transfer, sockets } = await accessPoint();
  await transfer();
  for (let count = 0; count < UNAUTHENTICATED.maxLinks; count++) {
    const limit = new Limit("an unauthenticated caller from 127.0.0.1", UNAUTHENTICATED);
    closers.push(() => limit.giveBack());
  }
  await transfer();
  expect(sockets).toHaveLength(1);
});
