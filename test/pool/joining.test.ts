import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { dialTls } from "../../src/net/tls-dial.ts";
import { accessPointSubject, networkAddressOf } from "../../src/protocol/addresses.ts";
import { exchange, greet, PROTOCOL_VERSION } from "../../src/protocol/link.ts";
import { parseToken } from "../../src/protocol/token.ts";
import { hasMaster } from "../support/control.ts";
import { until } from "../support/pool.ts";
import { closingOf, startSite } from "../support/site.ts";

const SLOT = { id: 1, partitionable: false, resources: { Cpus: 1 }, assets: {}, rounding: {} };
const hello = (ad) => ({
  kind: "hello",
  slots: ad ? [{ ...SLOT, ad }] : [],
  readings: { shared: {}, bySlot: {} },
  runs: [],
});

let site, head, node, invitation, asUser;
const logOf = (machine, name) => readFileSync(join(machine.home, "state/log", name), "utf8");
const slots = () => head.output(["status", "-af", "Name"]);

beforeAll(async () => {
  site = await startSite("DENY_ADVERTISE_STARTD = barred.pool.test");
  ({ head } = site);
  invitation = await site.invite();
  node = site.machine("node1");
  await node.output(invitation);
  asUser = { env: { KUNTUR_TOKEN: (await site.token("--user", "daemon")).token } };
  await until(slots, "the machine to join");
  await until(() => hasMaster(head, "node1.pool.test"));
});
afterAll(() => site.stop());

describe("a machine that has joined with one command", () => {
  test("has a configuration, and a token in its own name that only it can read", async () => {
    expect(await slots()).toBe("slot1@node1.pool.test");
    expect(statSync(join(node.home, "state/kuntur.token")).mode & 0o777).toBe(0o600);
    expect(await head.output(["token", "list"])).toMatch(/invitation \* +valid[^]*machine node1\.pool\.test +valid/);
  });

  test("keeps its token if the command is run again", async () => {
    const token = () => readFileSync(join(node.home, "state/kuntur.token"), "utf8");
    const before = token();
    expect(await node.output(invitation)).toContain("Joined already as node1.pool.test");
    expect(token()).toBe(before);
  });

  test("runs a job whose files cross the network both ways", async () => {
    head.write("in", "text\n".repeat(500_000));
    const job = await head.submit(
      "executable = /bin/cp\narguments = in back\ntransfer_input_files = in\nshould_transfer_files = YES\nqueue",
      asUser,
    );
    expect(await head.finished(job, "ExitCode", "LastRemoteHost")).toBe("0 slot1_1@node1.pool.test");
    expect(head.read("back")).toBe(head.read("in"));
  });

  test("lets its users query the pool without a token, and change nothing", async () => {
    await head.submit("executable = /bin/true\nhold = true\nqueue", asUser);
    expect(await node.output(["status", "-af", "Machine"])).toContain("node1.pool.test");
    expect(await node.output(["q", "-name", "head", "-allusers", "-af", "Owner"])).toBe("daemon");
    for (const words of [
      ["token", "create", "--user", "daemon"],
      ["rm", "-name", "head", "daemon"],
    ])
      expect((await node.run(words)).stderr).toContain("its token lets its users only query");
    expect((await node.run(["quarantine", "node1"])).stderr).toContain("does not name that host");
  });

  test("takes commands from the manager's administrator, and records them", async () => {
    await head.output(["reconfig", "node1"]);
    expect(logOf(node, "AuditLog")).toMatch(/"by":"\w+@pool.test","from":"head.pool.test".*"msg":"reconfig"/);
    expect((await head.run(["off", "node1"], asUser)).stderr).toContain("is limited to READ, WRITE");
  });

  test("finds the manager and the access point again after they restart", async () => {
    await head.output(["restart"]);
    const job = await head.submit(
      "executable = /bin/echo\narguments = hi\noutput = hi\nshould_transfer_files = YES\nqueue",
      asUser,
    );
    await head.finished(job, "ExitCode");
    expect(head.read("hi")).toBe("hi\n");
  });
});

test("a machine that has not joined says so, to its users and in its logs", async () => {
  const machine = site.machine("new", "use ROLE : get_htcondor_execute\nDAEMON_LIST = MASTER STARTD");
  expect((await machine.run(["q", "-global"])).stderr).toContain("must run `kuntur join`");
  expect((await machine.run(["q"])).stderr).toContain("name one with -name or SCHEDD_HOST");
  await machine.output(["master"]);
  await until(() => logOf(machine, "StartLog").includes("has not joined the pool"));
  await machine.output(invitation);
  await until(async () => (await slots()).includes("slot1@new.pool.test"));
  await until(() => hasMaster(head, "new.pool.test"));
  await head.output(["off", "-fast", "-master", "new"]);
});

describe("joining is refused, with the cause", () => {
  test("under a name that is taken, or that the invitation does not cover", async () => {
    expect((await site.machine("node1").run(invitation)).stderr).toContain("node1.pool.test has joined already");
    expect((await site.machine("cpu1").run(await site.invite("--machine", "gpu*"))).stderr).toContain("is for gpu*");
  });

  test("with a line that was cut short, or that is another pool's", async () => {
    const [command, address, token] = invitation;
    const machine = site.machine("node2");
    expect((await machine.run([command, address, token.slice(0, -20)])).stderr).toContain("cut short");
    const other = await startSite();
    const { stderr } = await machine.run([command, address, (await other.invite())[2]]);
    await other.stop();
    expect(stderr).toContain("is not the daemon of this token's pool");
  });
});

describe("an agent", () => {
  test("speaks only for its own machine", async () => {
    const { token } = await site.token("--machine", "a.pool.test");
    await expect(site.link(token, { role: "agent", name: "node1.pool.test" })).rejects.toThrow("is for a.pool.test");
    await expect(site.link(token, { role: "access", name: "a.pool.test" })).rejects.toThrow(
      "no ADVERTISE_SCHEDD access",
    );
    const link = await site.link(token, { role: "agent", name: "a.pool.test" });
    link.send(hello({ Name: "slot1@a.pool.test", MACHINE: "node1.pool.test" }));
    await closingOf(link);
    await until(() => logOf(head, "CollectorLog").includes("speaks only for itself"));
    await expect(site.link(token, { role: "supervisor", name: "node1.@a.pool.test" })).rejects.toThrow("not the name");
    const client = await site.link(token, { role: "client" });
    const request = { kind: "invalidate", type: "Machine", query: { Name: "slot1@node1.pool.test" } };
    expect(await exchange(client, { id: 1, request })).toMatchObject({ complaint: { code: "permission-denied" } });
  });

  test("with a token for many cannot take a name that has its own, or pass a DENY list", async () => {
    const { token } = await site.token("--machine", "*.pool.test");
    await head.output(["token", "revoke", (await site.token("--machine", "node1.pool.test")).id]);
    await expect(site.link(token, { role: "agent", name: "node1.pool.test" })).rejects.toThrow("has joined already");
    await expect(site.link(token, { role: "agent", name: "barred.pool.test" })).rejects.toThrow(
      "DENY_ADVERTISE_STARTD",
    );
    await expect(site.link(invitation[2], { role: "agent", name: "b.pool.test" })).rejects.toThrow("only for joining");
    await expect(site.link(asUser.env.KUNTUR_TOKEN, { role: "agent", name: "b.pool.test" })).rejects.toThrow(
      "a user's",
    );
  });

  test("cannot read the sandbox of another's run", async () => {
    const job = await head.submit(
      'executable = /bin/sleep\narguments = 600\nshould_transfer_files = YES\nrequirements = Machine == "node1.pool.test"\nlog = theirs.log\nqueue',
      asUser,
    );
    await until(() => head.events("theirs.log").includes("001"));
    const agent = await site.link((await site.token("--machine", "c.pool.test")).token, {
      role: "agent",
      name: "c.pool.test",
    });
    agent.send(hello());
    agent.send({ kind: "locate", id: 1, accessPoint: "head.pool.test" });
    const { ticket, network } = await new Promise((resolve) =>
      agent.listen({ message: (message) => message.kind === "route" && resolve(message.answer), closed() {} }),
    );
    const link = await dialTls({ ...network, subject: accessPointSubject("head.pool.test") });
    const run = readdirSync(join(node.home, "state/spool"), { recursive: true })
      .join()
      .match(/\d{10}-\d+/g)
      .sort()
      .at(-1);
    const greeting = { protocol: PROTOCOL_VERSION, role: "transfer", run, ticket, purpose: "inputs" };
    await expect(greet(link, greeting)).rejects.toThrow("the run is another machine's");
    await head.output(["rm", String(job)], asUser);
  });
});

describe("a second access point", () => {
  test("shares the pool, and keeps its own queue", async () => {
    const second = site.machine("submit2", "DAEMON_LIST = MASTER SCHEDD\nALLOW_WRITE = *");
    await second.output(await site.invite("--access"));
    const description =
      "executable = /bin/echo\narguments = two\noutput = out\nlog = log\nshould_transfer_files = YES\nqueue";
    const job = await second.submit(description, asUser);
    expect(await second.finished(job, "ExitCode")).toBe("0");
    expect([second.read("out"), second.events("log").at(-1)]).toEqual(["two\n", "005"]);
    expect(await head.output(["history", String(job), "-af", "ExitCode"])).toBe("");
    expect(await head.output(["status", "-schedd", "-af", "Name"])).toBe("head.pool.test\nsubmit2.pool.test");
  });

  test("speaks only for the domain that it was invited for", async () => {
    const third = site.machine("submit3", "DAEMON_LIST = MASTER SCHEDD");
    expect((await third.run(await site.invite("--access", "--domain", "guests.test"))).stderr).toContain(
      "unless UID_DOMAIN is guests.test",
    );
    await until(() => logOf(head, "CollectorLog").includes("but its token is for guests.test"));
    await until(() => logOf(third, "SchedLog").includes("but its token is for guests.test"));
    expect(await head.output(["status", "-schedd", "-af", "Name"])).not.toContain("submit3");
  });

  test("cannot pass for the manager", async () => {
    const address = networkAddressOf(
      await head.output(["status", "-schedd", "head.pool.test", "-af", "KunturAddress"]),
    );
    const { authority } = parseToken(invitation[2], "the token");
    await expect(dialTls({ address, authority, subject: "manager" })).rejects.toThrow("certified as access point head");
  });
});

test("revoking an invitation cuts off the machines that joined with it, and tells them why", async () => {
  expect(await head.output(["token", "revoke", invitation[2]])).toContain("for machine node1.pool.test");
  await until(() => /token \w+ was revoked at/.test(logOf(node, "StartLog")), "the agent to be told");
  await until(() => /was revoked at.*refused a caller/.test(logOf(head, "CollectorLog")), "the refusal");
  expect(await head.output(["status", "-master", "-af", "Name"])).not.toContain("node1");
});
