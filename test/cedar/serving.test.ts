import { chmodSync, mkdirSync, readFileSync, rmdirSync, symlinkSync, unlinkSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { startPool, until } from "../support/pool.ts";
import { addressesOf, adsFrom, call, numberOf, openChannel, startCommand } from "./client.ts";

const ANONYMOUS = { offer: { Authentication: "NEVER" } };
/** Root may not submit. */
const OWNER = { uid: process.getuid() === 0 ? 1 : undefined };
const HELD = { Cmd: '"/bin/true"', Iwd: '"/tmp"', JobStatus: "5", JobUniverse: "5" };

const SITE_RULES = `
  JOB_TRANSFORM_NAMES = Bill
  JOB_TRANSFORM_Bill = COPY Project Billed
  SUBMIT_REQUIREMENT_NAMES = Open
  SUBMIT_REQUIREMENT_Open = Billed =!= "closed"
  SUBMIT_REQUIREMENT_Open_REASON = "it has ended"`;

let pool, collector, schedd, dawdler;
const logOf = (name) => readFileSync(join(pool.home, "state/log", name), "utf8");

async function begin(attributes = HELD, as = OWNER) {
  const queue = await startCommand(schedd, "QMGMT_WRITE_CMD", as);
  const { result: cluster } = await call(queue, "NewCluster");
  for (const [name, text] of Object.entries(attributes)) await call(queue, "SetAttribute", cluster, -1, text, name);
  return { queue, cluster };
}

async function submit(attributes) {
  const { queue, cluster } = await begin(attributes);
  await call(queue, "NewProc", cluster);
  const { result, rest } = await call(queue, "CommitTransactionNoFlags");
  await queue.close();
  return { cluster, refusal: result < 0 && rest.integer() && rest.ad().ErrorReason };
}

async function act(order, as = OWNER) {
  const channel = await startCommand(schedd, "ACT_ON_JOBS", as);
  await channel.send({ ActionResultType: 1, ...order });
  const results = (await channel.receive()).ad();
  await channel.close();
  return results;
}

beforeAll(async () => {
  pool = await startPool({ config: `ALLOW_READ = *\nALLOW_ADMINISTRATOR = *\nALLOW_DAEMON = *${SITE_RULES}` });
  ({ collector, schedd } = addressesOf(pool));
  dawdler = await openChannel(collector);
  dawdler.raw.write(Buffer.of(1, 0));
});
afterAll(() => pool.stop());

describe("the handshake", () => {
  test("names a client by its folder", async () => {
    const first = await startCommand(collector, "QUERY_STARTD_ADS");
    expect(first.user).toMatch(/^\w+@pool\.test$/);
    expect(await adsFrom(first, { Projection: "Cpus" })).toEqual([{ MyType: "Machine", Cpus: 4 }]);
    const second = await startCommand(collector, "QUERY_SCHEDD_ADS");
    expect(await adsFrom(second, {})).toMatchObject([{ MyAddress: expect.stringContaining(`:${schedd.port}?`) }]);
  });

  test("tells a client to forget a session that it has from another daemon", async () => {
    const channel = await openChannel(collector);
    await channel.send(numberOf("DC_AUTHENTICATE"), {
      Command: numberOf("QUERY_ANY_ADS"),
      UseSession: "YES",
      Sid: "x",
    });
    expect((await channel.receive()).ad()).toEqual({ ReturnCode: "SID_NOT_FOUND" });
    await channel.close();
  });

  test.each([
    ["a link to another's folder", (path) => [symlinkSync("/root", path), () => unlinkSync(path)][1]],
    ["a folder that others can enter", (path) => [mkdirSync(path, 0o755), () => rmdirSync(path)][1]],
    ["nothing", () => () => {}],
  ])("takes %s for no proof", async (_what, makeFolder) => {
    await expect(startCommand(schedd, "QMGMT_WRITE_CMD", { makeFolder })).rejects.toThrow("FS failed");
  });

  test("lets a client without a name query, and never write, whatever the lists say", async () => {
    const channel = await startCommand(collector, "QUERY_STARTD_ADS", ANONYMOUS);
    expect([channel.user, (await adsFrom(channel, {})).length]).toEqual(["unauthenticated@unmapped", 1]);
    await expect(startCommand(collector, "UPDATE_AD_GENERIC", ANONYMOUS)).rejects.toThrow("DENIED");
    const reading = await startCommand(schedd, "QMGMT_READ_CMD", ANONYMOUS);
    expect((await call(reading, "NewCluster")).result).toBe(-1);
    await reading.close();
  });

  test("tells a client that offers only IDTOKENS to a daemon without keys why it is refused", async () => {
    const offer = { Authentication: "REQUIRED", AuthMethods: "TOKEN" };
    await expect(startCommand(schedd, "QMGMT_WRITE_CMD", { offer })).rejects.toThrow("this daemon takes FS from there");
  });

  test("refuses what is not supported, and logs it by name", async () => {
    await expect(startCommand(schedd, "SPOOL_JOB_FILES")).rejects.toThrow("does not support SPOOL_JOB_FILES");
    const { queue } = await begin({});
    expect((await call(queue, "SendSpoolFile", "name")).result).toBe(-1);
    await queue.close();
    await until(() => /SPOOL_JOB_FILES[^]*SendSpoolFile/.test(logOf("SchedLog")));
  });
});

test("ads are advertised and invalidated, several on a connection", async () => {
  const channel = await startCommand(collector, "UPDATE_AD_GENERIC");
  await channel.send({ MyType: "Sensor", Name: "a" });
  await channel.send(numberOf("UPDATE_AD_GENERIC"), { MyType: "Sensor", Name: "b" });
  await channel.send(numberOf("INVALIDATE_ADS_GENERIC"), { TargetType: "Sensor", Name: "a" });
  await channel.send(numberOf("DC_NOP"));
  await expect(channel.receive()).rejects.toThrow("closed the connection");
  const sensors = await adsFrom(await startCommand(collector, "QUERY_GENERIC_ADS"), { TargetType: "Sensor" });
  expect(sensors).toMatchObject([{ Name: "b" }]);
});

test.each([
  ["over 64 types", { TargetType: "Machine ".repeat(65) }],
  ["over 16384 attributes", Object.fromEntries(Array.from({ length: 16_385 }, (_, index) => [`A${index}`, 1]))],
])("a query with %s is refused", async (cause, query) => {
  await expect(adsFrom(await startCommand(collector, "QUERY_ANY_ADS"), query)).rejects.toThrow("closed the connection");
  await until(() => logOf("CollectorLog").includes(cause));
});

describe("the queue", () => {
  test("takes a job under the name of whoever has authenticated", async () => {
    const { cluster } = await submit({ ...HELD, Owner: '"root"', User: '"root@pool.test"' });
    const channel = await startCommand(schedd, "QUERY_JOB_ADS_WITH_AUTH", OWNER);
    await channel.send({ Requirements: { expr: `ClusterId == ${cluster}` }, Projection: "User" });
    expect((await channel.receive()).ad()).toMatchObject({ User: channel.user });
    expect((await channel.receive()).ad()).toMatchObject({ Owner: 0, MyType: "Summary", Jobs: 1, Held: 1 });
    await channel.close();
  });

  test("keeps nothing of a transaction whose connection drops", async () => {
    const { cluster: queued } = await submit(HELD);
    const { queue, cluster } = await begin();
    await call(queue, "NewProc", cluster);
    expect((await call(queue, "SetAttribute", queued, 0, "1", "Edited")).result).toBe(0);
    queue.raw.destroy();
    await submit(HELD);
    expect([await pool.queued(cluster, "ProcId"), await pool.queued(queued, "Edited")]).toEqual(["", "undefined"]);
  });

  test("refuses what Kuntur would not run as described", async () => {
    expect((await submit({ ...HELD, JobUniverse: "10" })).refusal).toContain("outside the vanilla");
  });

  test("applies the site's transforms and requirements", async () => {
    const { cluster } = await submit({ ...HELD, Project: '"moss"' });
    expect(await pool.queued(cluster, "Billed")).toBe("moss");
    const { cluster: refused, refusal } = await submit({ ...HELD, Project: '"closed"' });
    expect([refusal, await pool.queued(refused, "ProcId")]).toEqual([expect.stringContaining("it has ended"), ""]);
  });

  test("makes edits in the order in which they came", async () => {
    const { cluster } = await submit(HELD);
    const { queue } = await begin({});
    for (const [value, proc] of [-1, 0, -1].entries())
      await call(queue, "SetAttribute", cluster, proc, `${value}`, "A");
    await call(queue, "CommitTransactionNoFlags");
    await queue.close();
    expect(await pool.queued(cluster, "A")).toBe("2");
  });

  test("counts what all the factories of a transaction make", async () => {
    const { queue, cluster } = await begin();
    const digest = `MY.Wide = "$(Process)${"x".repeat(100_000)}"\nqueue 700`;
    for (const id of [cluster, (await call(queue, "NewCluster")).result])
      await call(queue, "SetJobFactory", id, 700, "", digest);
    const { rest } = await call(queue, "CommitTransactionNoFlags");
    expect(rest.integer() && rest.ad().ErrorReason).toContain("over 128 MiB");
    expect((await call(queue, "NewCluster")).result).toBeGreaterThan(cluster);
    await queue.close();
  });

  test("makes a factory's jobs as there is room", async () => {
    const { queue, cluster } = await begin({ ...HELD, Tag: '"x"', JobMaterializeLimit: "2" });
    await call(queue, "SetJobFactory", cluster, 3, "", 'MY.Tag = "$(tag)"\nqueue tag in x, y, z');
    expect((await call(queue, "CommitTransactionNoFlags")).result).toBe(0);
    await queue.close();
    expect(await pool.queued(cluster, "Tag", "TotalSubmitProcs")).toBe("x 3\ny 3");
  });

  test("sends a cluster's ad ahead of its jobs, and counts it towards the limit", async () => {
    const { cluster } = await submit(HELD);
    const channel = await startCommand(schedd, "QUERY_JOB_ADS_WITH_AUTH", OWNER);
    const query = { IncludeClusterAd: true, Projection: "ProcId JobsHeld", LimitResults: 1 };
    await channel.send({ Requirements: { expr: `ClusterId == ${cluster}` }, ...query });
    expect((await channel.receive()).ad()).toEqual({ JobsHeld: 1 });
    expect((await channel.receive()).ad()).toMatchObject({ Owner: 0, MyType: "Summary" });
    await channel.close();
  });

  test("tells condor_now why a job cannot start", async () => {
    const { cluster } = await submit(HELD);
    const channel = await startCommand(schedd, "REASSIGN_SLOT", OWNER);
    await channel.send({ BeneficiaryJobID: `${cluster}.0`, VictimJobIDs: "998.0, 999.0" });
    expect((await channel.receive()).ad()).toEqual({
      Result: false,
      ErrorString: expect.stringContaining("is not idle"),
    });
    await channel.close();
  });

  test("reports on each job of an action, and then has it in the history", async () => {
    const { cluster } = await submit(HELD);
    const id = `job_${cluster}_0`;
    expect(await act({ JobAction: 1, ActionIds: `${cluster}.0,999.0` })).toMatchObject({
      [id]: 4,
      job_999_0: 2,
      ActionResult: 0,
    });
    expect(await act({ JobAction: 3, ActionIds: `${cluster}.0`, RemoveReason: "tidy" })).toMatchObject({
      [id]: 1,
      ActionResult: 1,
    });
    await pool.finished(cluster, "JobStatus");
    const channel = await startCommand(schedd, "QUERY_SCHEDD_HISTORY");
    await channel.send({ NumJobMatches: 1, Projection: { expr: '{"RemoveReason"}' } });
    const answer = await channel.receive();
    expect([answer.ad(), answer.ad()]).toMatchObject([
      { RemoveReason: expect.stringContaining("tidy") },
      { Owner: 0, NumJobMatches: 1 },
    ]);
    await channel.close();
  });

  test.skipIf(lacks("other accounts"))("lets no user remove or edit another's job", async () => {
    const { cluster } = await submit(HELD);
    const other = { uid: 2 };
    expect(await act({ JobAction: 3, ActionIds: `${cluster}.0` }, other)).toMatchObject({ [`job_${cluster}_0`]: 5 });
    expect(await act({ JobAction: 3, ActionConstraint: true }, other)).toMatchObject({ ActionResult: 0 });
    const { queue } = await begin({}, other);
    const results = [
      await call(queue, "SetEffectiveOwner", "daemon"),
      await call(queue, "SetAttribute", cluster, 0, "1", "A"),
      await call(queue, "SetAttribute", cluster, -1, "1", "A"),
      await call(queue, "SetAttributeByConstraint", "true", "1", "A"),
      await call(queue, "DeleteAttribute", cluster, 0, "Cmd"),
      await call(queue, "DestroyCluster", cluster),
      await call(queue, "NewProc", cluster),
    ];
    await call(queue, "CommitTransactionNoFlags");
    await queue.close();
    expect(results.map(({ result }) => result)).toEqual(Array(7).fill(-1));
    expect(await pool.queued(cluster, "JobStatus", "A", "Cmd")).toBe("5 undefined /bin/true");
  });
});

test("a packet that is too large costs its sender the connection at once, and one that never comes in time", async () => {
  const channel = await openChannel(collector);
  channel.raw.write(Buffer.of(1, 0, 1, 0, 0));
  for (const rude of [channel, dawdler]) await expect(rude.receive()).rejects.toThrow("closed the connection");
  await until(() => ["over 16384 bytes", "took over 10 s"].every((cause) => logOf("CollectorLog").includes(cause)));
});

test("the SEC knobs can require a name and encryption, FS needs a sticky folder, and one knob turns the protocol off", async () => {
  const reconfigure = async (knobs) => {
    pool.configure(`ALLOW_READ = *\nALLOW_ADMINISTRATOR = *\n${knobs}`);
    await pool.output(["reconfig"]);
  };
  await reconfigure("SEC_DEFAULT_AUTHENTICATION = REQUIRED\nSEC_DEFAULT_ENCRYPTION = REQUIRED");
  const query = (offer) => startCommand(collector, "QUERY_STARTD_ADS", { offer });
  await expect(query({ Authentication: "NEVER" })).rejects.toThrow("takes FS from there");
  await expect(query({ Encryption: "NEVER" })).rejects.toThrow("requires encryption");
  await reconfigure("SEC_DEFAULT_AUTHENTICATION = REQUIRED\nSEC_READ_AUTHENTICATION_METHODS = FS, ANONYMOUS");
  expect(await adsFrom(await query({ AuthMethods: "ANONYMOUS" }), {})).toHaveLength(1);
  const folder = join(pool.work, "proofs");
  mkdirSync(folder);
  chmodSync(folder, 0o777);
  await reconfigure(`FS_LOCAL_DIR = ${folder}`);
  await expect(query({})).rejects.toThrow("FS failed");
  chmodSync(folder, 0o1777);
  expect(await adsFrom(await query({}), {})).toHaveLength(1);
  await reconfigure("KUNTUR_WIRE_PROTOCOL = false");
  await expect(query({})).rejects.toThrow("closed the connection");
});
