import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { findAndDial } from "../../src/client/connection.ts";
import { dialManagerWith } from "../../src/net/reach.ts";
import { networkAddressOf } from "../../src/protocol/addresses.ts";
import { exchange, greet, PROTOCOL_VERSION } from "../../src/protocol/link.ts";
import { closingOf, startSite } from "../support/site.ts";

const CLIENT = { protocol: PROTOCOL_VERSION, role: "client" };
const QUERY = { kind: "queryAds", type: "Collector" };

let site, head, rude, polite, pids, slowOnes;
const rolePids = () => ["manager", "access"].map(head.pidOf);
const managerLog = () => readFileSync(join(head.home, "state/log/CollectorLog"), "utf8");
const dial = (token = rude) => dialManagerWith([token, "it"], [site.address]);
const plainSocket = () =>
  connect(networkAddressOf(site.address))
    .on("error", () => {})
    .resume();
const endOf = (socket) => new Promise((resolve) => socket.once("close", resolve));
const firstMessageOf = (link) => new Promise((resolve) => link.listen({ message: resolve, closed: resolve }));

async function queueLink(token) {
  const link = await findAndDial([token, "it"], [site.address], "head.pool.test");
  await greet(link, CLIENT);
  return link;
}

async function expectNoHarm() {
  expect(await exchange(await site.link(polite, CLIENT), { id: 1, request: QUERY })).toMatchObject({
    answer: { rows: [{}] },
  });
  expect(rolePids()).toEqual(pids);
}

beforeAll(async () => {
  site = await startSite();
  ({ head } = site);
  [rude, polite] = [(await site.token("--user", "bin")).token, (await site.token("--user", "daemon")).token];
  await head.submit("executable = /bin/true\nhold = true\nqueue 2000", { env: { KUNTUR_TOKEN: rude } });
  pids = rolePids();
  const dawdler = await dial();
  dawdler.socket.write('{"protocol":');
  slowOnes = [endOf(plainSocket()), closingOf(dawdler), closingOf(await dial())];
});
afterAll(() => site.stop());

test("what is in no protocol that the port serves is dropped", async () => {
  await endOf(plainSocket().end("?\r\n"));
  const garbled = plainSocket();
  garbled.write("\x16 is how TLS begins");
  await endOf(garbled);
  await expectNoHarm();
  expect(managerLog()).toMatch(/neither TLS nor[^]*no TLS handshake/);
});

test("a stranger may say little, and a user not too much", async () => {
  const [stranger, user] = [await dial(), await site.link(rude, CLIENT)];
  stranger.socket.write("x".repeat(20_000));
  user.socket.write("x".repeat(33 * 2 ** 20));
  await Promise.all([stranger, user].map(closingOf));
  await expectNoHarm();
  expect(managerLog()).toMatch(/a message is over 16384 bytes[^]*a message is over 33554432 bytes/);
});

test("another version of the protocol is refused before its token is looked at", async () => {
  await expect(greet(await dial(), { ...CLIENT, protocol: 1 })).rejects.toThrow(
    "use the same release of Kuntur at both ends",
  );
});

test("one user's connections are bounded, and leave room for another's", async () => {
  const { token } = await site.token("--user", "sys");
  for (let count = 0; count < 128; count++) await site.link(token, CLIENT);
  await expect(site.link(token, CLIENT)).rejects.toThrow("sys@pool.test has 128 connections open");
  await expectNoHarm();
});

test.each([
  ["queries", { kind: "queryJobs", selection: { constraint: 'regexp(strcat("x", ProcId), Cmd)' } }],
  ["edits", { kind: "editJobs", selection: { mine: true }, set: { A: 1 } }],
])("a flood of %s waits behind itself, and another user's call goes ahead of most of it", async (_what, request) => {
  const [other, ...flood] = await Promise.all([polite, ...Array(40).fill(rude)].map(queueLink));
  let answered = 0;
  const calls = flood.map((link) => exchange(link, { id: 1, request }).then((reply) => [answered++, reply.complaint]));
  expect(await exchange(other, { id: 1, request })).toHaveProperty("answer");
  expect(answered).toBeLessThan(20);
  expect((await Promise.all(calls)).filter(([, complaint]) => complaint)).toEqual([]);
  for (const link of [other, ...flood]) link.close();
});

const NESTED = JSON.parse(`${"[".repeat(2000)}${"]".repeat(2000)}`);
const ODD = [
  null,
  -1,
  0,
  1e308,
  2 ** 53 - 1,
  0.5,
  "",
  "\0",
  "__proto__",
  "(",
  [],
  {},
  { expr: "(" },
  { expr: "A" },
  NESTED,
];

/** The message with one of its parts replaced. */
function spoiled(message) {
  const paths = (value) =>
    typeof value === "object"
      ? Object.keys(value).flatMap((key) => [[key], ...paths(value[key]).map((path) => [key, ...path])])
      : [];
  return fc.tuple(fc.constantFrom(...paths(message)), fc.constantFrom(...ODD)).map(([path, odd]) => {
    const copy = structuredClone(message);
    path.slice(0, -1).reduce((part, key) => part[key], copy)[path.at(-1)] = odd;
    return copy;
  });
}

test("a spoiled request gets an answer or a complaint that names the fault", async () => {
  const link = await queueLink(rude);
  const selection = { targets: [{ cluster: 1, proc: 0 }], constraint: "true" };
  const requests = [
    { kind: "queryJobs", selection, projection: ["Owner"], limit: 1, after: "1.0" },
    { kind: "queryHistory", selection, since: "false", after: "1", limit: 1 },
    { kind: "editJobs", selection, set: { RequestCpus: 1, Requirements: true } },
    { kind: "actOnJobs", action: "hold", selection, reason: "why", subcode: 1 },
    {
      kind: "submit",
      clusters: [{ id: 2, template: { Cmd: "/bin/true" }, stagedCount: 0, jobs: [{ RequestCpus: 1 }] }],
    },
    { kind: "whyJob", cluster: 1, proc: 0 },
  ];
  const isHandled = async (request) => {
    expect((await exchange(link, { id: 1, request })).complaint?.code).not.toBe("internal");
  };
  await fc.assert(fc.asyncProperty(fc.oneof(...requests.map(spoiled)), isHandled), { seed: 6, numRuns: 400 });
  link.close();
  await expectNoHarm();
});

test("a number that JSON cannot pass on does not cost the access point its link", async () => {
  const link = await queueLink(rude);
  link.socket.write('{"id":1,"request":{"kind":"editJobs","selection":{},"set":{"A":1e999}}}\n');
  expect(await firstMessageOf(link)).toMatchObject({ complaint: { code: "malformed-message" } });
  link.close();
  expect(managerLog()).not.toContain("lost the link to an access point");
});

test.each(["\0", "\ud800"])("a role's name cannot have %j, which certificates and stores cannot hold", async (odd) => {
  const { token } = await site.token("--machine", "named", "--access");
  await expect(site.link(token, { role: "access", name: `${odd}@named` })).rejects.toThrow("expected printable text");
  await expectNoHarm();
});

test("a reading that cannot be parsed is refused with the cause, and does not keep its machine out", async () => {
  const { token } = await site.token("--machine", "reader");
  const answerTo = async (shared) => {
    const link = await site.link(token, { role: "agent", name: "reader" });
    const slot = { id: 1, partitionable: false, resources: {}, assets: {}, rounding: {}, ad: { Start: false } };
    link.send({ kind: "hello", slots: [slot], readings: { shared, bySlot: {} }, runs: [] });
    return firstMessageOf(link);
  };
  expect(await answerTo({ A: { expr: "(" } })).toHaveProperty("farewell");
  expect(await answerTo({ A: 1 })).toEqual({ kind: "pong" });
});

test("a machine's spoiled reports cost at most its own link", async () => {
  const { token } = await site.token("--machine", "odd*");
  const resources = { Cpus: 1, Memory: 1, Disk: 1 };
  const hello = {
    kind: "hello",
    slots: [
      {
        id: 1,
        partitionable: true,
        resources,
        assets: { GPUs: ["a"] },
        rounding: { Cpus: 1 },
        ad: { Start: true, Rank: 0 },
      },
    ],
    readings: { shared: { LoadAvg: 0 }, bySlot: { 1: { A: 1 } } },
    runs: [{ run: "1-1", claim: { slotId: 1, dynamicId: 1, resources, assets: {} }, needsAd: false }],
  };
  let count = 0;
  const survives = async (message) => {
    const link = await site.link(token, { role: "agent", name: `odd${count++}` });
    link.send(message);
    await firstMessageOf(link);
    link.close();
  };
  await fc.assert(fc.asyncProperty(spoiled(hello), survives), { seed: 6, numRuns: 250, endOnFailure: true });
  await expectNoHarm();
  expect((await head.run(["status"])).stderr).toBe("");
});

test("whoever is slow to shake hands or to greet is dropped", async () => {
  await Promise.all(slowOnes);
  await expectNoHarm();
  expect(managerLog()).toContain("a message took over 10 s");
});
