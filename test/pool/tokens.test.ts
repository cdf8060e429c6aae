import { chmodSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { findAndDial } from "../../src/client/connection.ts";
import { dialManagerWith } from "../../src/net/reach.ts";
import { SocketLink } from "../../src/net/socket-link.ts";
import { greet, PROTOCOL_VERSION } from "../../src/protocol/link.ts";
import { closingOf, startSite } from "../support/site.ts";

const HELD = "executable = /bin/true\nhold = true\nqueue";
const CLIENT = { protocol: PROTOCOL_VERSION, role: "client" };

let site, head, laptop;
const as = async (...words) => ({ env: { KUNTUR_TOKEN: (await site.token("--user", ...words)).token } });
const auditLog = () =>
  readFileSync(join(head.home, "state/log/AuditLog"), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));

beforeAll(async () => {
  site = await startSite(
    "DENY_WRITE = games@*, sys@*/127.0.0.0/8\nQUEUE_SUPER_USERS = admin\nKUNTUR_SPOOL_MIN_FREE_MB = 0",
  );
  ({ head } = site);
  laptop = site.machine("laptop", "SCHEDD_HOST = head");
});
afterAll(() => site.stop());

test("a user on another machine changes their own jobs, and neither another's nor who owns them", async () => {
  const [owner, other] = [await as("daemon"), await as("bin")];
  const job = `${await laptop.submit(HELD, owner)}.0`;
  for (const words of [
    ["rm", job],
    ["release", job],
    ["qedit", job, "A", "1"],
  ])
    expect((await laptop.run(words, other)).status).toBe(1);
  for (const attribute of ["Owner", "User"])
    expect((await laptop.run(["qedit", job, attribute, '"bin"'], owner)).status).toBe(1);
  await laptop.output(["qedit", job, "B", "1"], owner);
  expect(await head.queued(job, "Owner", "User", "JobStatus", "A", "B")).toBe("daemon daemon@pool.test 5 undefined 1");
});

test("kuntur run sends its inputs to a distant pool, whatever their names", async () => {
  laptop.write("a,b", "1");
  laptop.write("e ", "2");
  const words = ["run", "--append", "universe=local", "--", "cat", "a,b", "e "];
  expect(await laptop.run(words, await as("daemon"))).toMatchObject({ status: 0, stdout: "12" });
});

test("only a queue super user fetches another's spooled output, and not to the paths that its owner chose", async () => {
  const [owner, other, admin] = await Promise.all([as("daemon"), as("bin"), as("admin")]);
  const input = `shell = true\nhold = true\ntransfer_output_remaps = "made = chosen"\nqueue`;
  const job = `${Number.parseInt(await laptop.output(["submit", "-spool", "-terse"], { ...owner, input }), 10)}.0`;
  writeFileSync(join(await head.queued(job, "Iwd"), "made"), "result");
  const before = readdirSync(laptop.work);
  expect(await laptop.run(["transfer_data", job], other)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("belongs to daemon"),
  });
  expect(readdirSync(laptop.work)).toEqual(before);
  expect(await laptop.output(["transfer_data", job], admin)).toContain(`in the new folder ${job}`);
  expect([laptop.read(`${job}/made`), laptop.read("chosen")]).toEqual(["result", undefined]);
  expect((await laptop.run(["transfer_data", job], admin)).stderr).toContain("EEXIST");
  await laptop.output(["rm", job], owner);
});

test.each([
  [["daemon", "--scope", "read"], "is limited to READ"],
  [["games"], "games@pool.test at 127.0.0.1 has no WRITE access, since DENY_WRITE lists it"],
  [["sys"], "DENY_WRITE lists it"],
  [["daemon@elsewhere.test"], "not a user of this access point's domain"],
  [["root"], "(root) is not allowed"],
])("a token for %j can query, and is told why it cannot submit", async (words, cause) => {
  const user = await as(...words);
  expect((await laptop.run(["q"], user)).status).toBe(0);
  expect((await laptop.run(["submit"], { ...user, input: HELD })).stderr).toContain(cause);
});

test("an administrator needs both the scope and the list, and every act is on record", async () => {
  const order = ["userprio", "-setfactor", "daemon", "5"];
  expect((await laptop.run(order, await as("bin", "--scope", "ADMINISTRATOR"))).stderr).toContain(
    "ALLOW_ADMINISTRATOR does not list it",
  );
  expect((await laptop.run(order, await as("admin"))).stderr).toContain("is limited to READ, WRITE");
  const admin = await as("admin", "--scope", "ADMINISTRATOR");
  await laptop.output(order, admin);
  await laptop.output(["rm", String(await laptop.submit(HELD, await as("bin")))], admin);
  expect(auditLog().filter(({ msg }) => msg !== "issueToken")).toMatchObject([
    {
      msg: "setAccount",
      by: "bin@pool.test",
      from: "127.0.0.1",
      refused: expect.stringContaining("permission denied"),
    },
    { msg: "setAccount", by: "admin@pool.test", refused: expect.any(String) },
    { msg: "setAccount", by: "admin@pool.test", request: { user: "daemon@pool.test" }, answer: { changed: 1 } },
    {
      msg: "actOnJobs",
      by: "admin@pool.test",
      request: { action: "remove", accessPoint: "head.pool.test" },
      answer: { done: 1 },
    },
  ]);
});

test("a token cannot be prolonged with itself, and takes those that it issued with it", async () => {
  const parent = await site.token("--user", "admin", "--scope", "ADMINISTRATOR", "--lifetime", "1h");
  const words = ["token", "create", "--json", "--user", "admin", "--lifetime", "forever"];
  const child = JSON.parse(await laptop.output(words, { env: { KUNTUR_TOKEN: parent.token } }));
  expect(child.expires).toBe(parent.expires);
  expect(await head.output(["token", "revoke", parent.id])).toContain(child.id);
});

test.each([
  ["is revoked", "1h", "was revoked at"],
  ["expires", "10s", "expired at"],
])("a token that %s loses its live links to the manager and to access points", async (how, lifetime, cause) => {
  const { id, token } = await site.token("--user", "daemon", "--lifetime", lifetime);
  const links = [await site.link(token, CLIENT), await findAndDial([token, "it"], [site.address], "head.pool.test")];
  await greet(links[1], CLIENT);
  if (how === "is revoked") await head.output(["token", "revoke", id]);
  await Promise.all(links.map(closingOf));
  expect((await laptop.run(["status"], { env: { KUNTUR_TOKEN: token } })).stderr).toContain(`token ${id} ${cause}`);
  expect(await head.output(["token", "list"])).not.toContain(id);
  expect(await head.output(["token", "list", "--all"])).toContain(id);
});

test("a proof is good on no other connection, and without one a caller is told what it lacks", async () => {
  const { token } = await site.token("--user", "daemon");
  const dial = () => dialManagerWith([token, "it"], [site.address]);
  const first = await dial();
  const greetWith = async (proof) => {
    const link = await dial();
    return greet(new SocketLink(link.detach().resume(), link.peer, proof), CLIENT);
  };
  await expect(greetWith(first.proof)).rejects.toThrow("knows no such token");
  await expect(greetWith(undefined)).rejects.toThrow("needs a token");
  expect(await greet(first, CLIENT)).toMatchObject({ account: "daemon" });
  first.close();
});

test("a saved token works however it was saved, unless others can read it", async () => {
  const { token } = await site.token("--user", "daemon");
  laptop.write(".condor/kuntur.token", `\uFEFF${token.replace(/.{76}/g, "$&\r\n")}`);
  expect((await laptop.run(["q"])).stderr).toContain("chmod 600");
  chmodSync(laptop.path(".condor/kuntur.token"), 0o600);
  expect(await laptop.output(["q", "-af", "Owner"])).toBe("daemon");
});

test("getenv leaves the token out of a job's ad, which its machine can read", async () => {
  const owner = await as("daemon");
  const job = await laptop.submit(`getenv = true\n${HELD}`, owner);
  const environment = await laptop.output(["q", String(job), "-af", "Environment"], owner);
  expect([environment.includes("TZ=UTC"), environment.includes("kuntur1.")]).toEqual([true, false]);
});
