import { Duplex } from "node:stream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { UserError } from "../../src/base/errors.ts";
import { Channel, Disconnected } from "../../src/cedar/channel.ts";
import { expandFactory } from "../../src/cedar/factory.ts";
import { encode, Incoming } from "../../src/cedar/values.ts";
import { diskFiles } from "../../src/client/submission.ts";
import { configFromText } from "../../src/languages/config/index.ts";
import { Limit, USER } from "../../src/protocol/limits.ts";

const KEY = Buffer.alloc(32, 7);
const AD = {
  Name: 'say "hi" C:\\dir\nnext',
  Wide: "é".repeat(70_000),
  Count: -5,
  Share: 0.5,
  Next: { expr: "Count + 1" },
};
let serial = 0;

/** A channel that has been sent these bytes, and the bytes that it sends. */
function channelOver(bytes, key) {
  const sent = [];
  const socket = new Duplex({ read() {}, write: (chunk, _encoding, done) => done(null, sent.push(chunk)) });
  for (let at = 0; at < bytes.length; at += 4099) socket.push(bytes.subarray(at, at + 4099));
  socket.push(null);
  const channel = new Channel(socket, new Limit(`test ${serial++}`, USER));
  if (key) channel.encrypt(key);
  return { channel, sent: () => Buffer.concat(sent) };
}

async function packetsOf(key, ...messages) {
  const { channel, sent } = channelOver(Buffer.alloc(0), key);
  for (const values of messages) await channel.send(...values);
  return sent();
}

test("values are laid out as the protocol says", () => {
  expect(encode([-2, "a", { B: true }], false).toString("hex")).toBe(
    `fffffffffffffffe6100${"01".padStart(16, "0")}${Buffer.from("B = true\0\0\0").toString("hex")}`,
  );
  expect(encode(["a\0b"], true).toString("hex")).toBe(`${"06".padStart(16, "0")}61efbfbd6200`);
});

test.each([undefined, KEY])("messages come back as they were sent, across packets and reads", async (key) => {
  const { channel } = channelOver(await packetsOf(key, [7, AD], [], ["last"]), key);
  const first = await channel.receive();
  expect([first.integer(), first.ad()]).toEqual([7, AD]);
  expect([(await channel.receive()).size, (await channel.receive()).string()]).toEqual([0, "last"]);
});

test("any change to an encrypted packet is noticed, and so is one that is sent again", async () => {
  const bytes = await packetsOf(KEY, [1, "text"]);
  for (let at = 0; at < bytes.length; at++) {
    const changed = Buffer.from(bytes);
    changed[at] ^= 1;
    await expect(channelOver(changed, KEY).channel.receive()).rejects.toThrow(/malformed|closed/);
  }
  const { channel } = channelOver(Buffer.concat([bytes, bytes]), KEY);
  await channel.receive();
  await expect(channel.receive()).rejects.toThrow("has been altered");
});

test("spoiled bytes are read, or refused as the client's fault", async () => {
  const valid = await packetsOf(undefined, [
    60010,
    { Command: 5, Methods: "FS", Test: { expr: "a.b[1] ?: {2}" } },
    "tail",
  ]);
  const edits = fc.array(fc.tuple(fc.nat(valid.length - 1), fc.oneof(fc.constantFrom(0, 1, 0x7f, 0xff), fc.nat(255))), {
    minLength: 1,
    maxLength: 4,
  });
  const spoiled = fc.tuple(edits, fc.nat(valid.length * 4)).map(([changes, length]) => {
    const bytes = Buffer.from(valid);
    for (const [at, byte] of changes) bytes[at] = byte;
    return bytes.subarray(0, length);
  });
  const outcomes = new Set();
  const decode = async (bytes, hasLengths) => {
    try {
      const message = hasLengths ? new Incoming(bytes.subarray(5), true) : await channelOver(bytes).channel.receive();
      outcomes.add(typeof [message.integer(), message.ad(), message.string()]);
    } catch (error) {
      outcomes.add(error instanceof UserError ? error.code : error instanceof Disconnected ? "ended" : error);
    }
  };
  const numRuns = Number(process.env.FUZZ_RUNS ?? 3000);
  await fc.assert(
    fc.asyncProperty(
      fc.oneof(
        spoiled,
        fc.uint8Array({ maxLength: 64 }).map((bytes) => Buffer.from(bytes)),
      ),
      fc.boolean(),
      decode,
    ),
    { seed: 8, numRuns },
  );
  expect(outcomes).toEqual(new Set(["object", "malformed-message", "classad-syntax", "ended"]));
});

function expanded(factory) {
  const submitter = { config: configFromText(""), files: diskFiles(), environment: process.env, nowSeconds: 0 };
  return expandFactory({ template: {}, ...factory }, submitter);
}

const jobsOf = (factory) => expanded(factory).draft.jobs;

test.each([
  ["varies only in the requirements", "", "a\nb\n", 1],
  ["is used in a command", 'MY.Wanted = "$(site)"', "a\nb\n", 0],
  ["is the same for all jobs", "", "a\na\n", 0],
])("a factory's variable that %s draws as many warnings as it should", (_, line, items, count) => {
  const template = { Requirements: { expr: 'TARGET.Site == "a"' } };
  const digest = `${line}\nQueue 1 site from /items`;
  const { warnings } = expanded({ cluster: 1, account: "ann", template, digest, items: Buffer.from(items) });
  expect(warnings).toEqual(Array(count).fill(expect.stringContaining("requirements, whatever their $(site)")));
});

test.each([
  ["include : /etc/passwd\nqueue", "cannot read files"],
  ["include command : id\nqueue", "cannot read files"],
  ["queue from /etc/passwd", "cannot read files"],
  ["queue 3000000", "a job factory allows"],
])("the job factory %j is refused", (digest, cause) => {
  expect(() => jobsOf({ cluster: 1, account: "ann", digest })).toThrow(cause);
});

test("a job factory reads the items that were sent ahead of it", () => {
  const digest = "arguments = $(a)-$(b)\nQueue 1 a,b from /items";
  const jobs = jobsOf({ cluster: 1, account: "ann", digest, items: Buffer.from("x\x1fy\np, q\x1fr\n") });
  expect(jobs).toEqual([{}, { Args: "p, q-r" }]);
});

test("a job factory sees nothing of the daemon's environment", () => {
  const jobs = jobsOf({ cluster: 1, account: "ann", digest: 'MY.Seen = "$(Process)$ENV(PATH:)"\nqueue 2' });
  expect(jobs).toEqual([{}, { Seen: "1" }]);
});

test("empty packets count for the memory that they take", async () => {
  await expect(channelOver(Buffer.alloc(5 * 140_000)).channel.receive()).rejects.toThrow("it is over");
});
