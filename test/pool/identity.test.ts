import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { appendFileSync, chmodSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { connect, createServer } from "node:tls";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { findAndDial } from "../../src/client/connection.ts";
import { configFromText } from "../../src/languages/config/index.ts";
import { certify, createAuthority } from "../../src/net/certificates.ts";
import { exchangeForTokens } from "../../src/net/id-token-dial.ts";
import { machineSecretsOf } from "../../src/net/id-token-files.ts";
import { dialManagerWith } from "../../src/net/reach.ts";
import { TLS_SETTINGS } from "../../src/net/tls-peer.ts";
import { cosponsorsBindingOf, makeIdToken, splitIdToken } from "../../src/protocol/id-token.ts";
import { exchange, greet, PROTOCOL_VERSION } from "../../src/protocol/link.ts";
import { formatToken, parseToken, TokenKey, tokenIdOf } from "../../src/protocol/token.ts";
import { hasMaster } from "../support/control.ts";
import { lacks } from "../support/needs.ts";
import { until } from "../support/pool.ts";
import { closingOf, startSite } from "../support/site.ts";

const RELEASES = process.env.KUNTUR_TEST_HTCONDOR?.split(":") ?? [];
const PYTHON = process.env.KUNTUR_TEST_PYTHON;
const HELD = "executable = /bin/true\nhold = true\nqueue";
const STORED_KEY = randomBytes(64);
const UNSCRAMBLED = STORED_KEY.map((byte, at) => byte ^ [0xde, 0xad, 0xbe, 0xef][at % 4]);
const LISTS = `ALLOW_DAEMON = condor_pool@pool.test/127.0.0.1 condor@pool.test node-*@pool.test
  ALLOW_ADVERTISE_STARTD = *\nDENY_ADVERTISE_STARTD = node-bad@*\nSEC_TOKEN_REVOCATION_EXPR = sub == "gone@pool.test"`;

let site, head, worker, submit, secrets;
const keys = () => `SEC_PASSWORD_DIRECTORY = ${secrets}/keys`;
const idToken = (subject, grant = {}, key = Buffer.concat([UNSCRAMBLED, UNSCRAMBLED])) =>
  makeIdToken({ keyName: "POOL", issuer: "pool.test", subject, limits: [], ...grant }, key, Date.now());
const folderWith = (text) => {
  const folder = mkdtempSync(join(secrets, "tokens-"));
  writeFileSync(join(folder, "token"), text, { mode: 0o600 });
  return folder;
};
const holding = (token) => ({ env: { _CONDOR_SEC_TOKEN_DIRECTORY: folderWith(`${token}\n`) } });
const exchanged = async (token, address = site.address) =>
  (await exchangeForTokens({ held: [{ ...splitIdToken(token), path: "file" }], problems: [] }, [address]))[0];
const tokenOf = (machine) => readFileSync(join(machine.home, "state/kuntur.token"), "utf8").trim();

async function call(token, request, greeting = {}) {
  const link = await dialManagerWith(token, [site.address]);
  try {
    await greet(link, { protocol: PROTOCOL_VERSION, role: "client", ...greeting });
    const { answer, complaint } = await exchange(link, { id: 1, request });
    if (complaint) throw new Error(complaint.problem);
    return answer;
  } finally {
    link.close();
  }
}

async function joinAs(name, token, scopes = ["ADVERTISE_STARTD"]) {
  const key = new TokenKey();
  const request = {
    kind: "joinByIdToken",
    publicKey: key.publicKey,
    name,
    domain: "pool.test",
    scopes,
    mayBePartial: false,
  };
  const { authority, record } = await call(await exchanged(token), request);
  return { ...record, token: formatToken({ key, authority }) };
}

beforeAll(async () => {
  secrets = mkdtempSync(join(tmpdir(), "kuntur-secrets-"));
  mkdirSync(join(secrets, "keys"));
  writeFileSync(join(secrets, "keys/POOL"), STORED_KEY, { mode: 0o600 });
  site = await startSite(
    `${keys()}\n${LISTS}\nALLOW_ADMINISTRATOR = $(ALLOW_ADMINISTRATOR) condor@pool.test\nSEC_DEFAULT_AUTHENTICATION = REQUIRED\nKUNTUR_SHARE_POOL_ACCOUNT = true`,
  );
  ({ head } = site);
  const common = "ALLOW_READ = *\nALLOW_WRITE = *\nALLOW_ADMINISTRATOR = $(USERNAME)@*";
  worker = site.machine("worker", `DAEMON_LIST = MASTER STARTD\n${keys()}\n${common}`);
  const saved = `\uFEFF# from the old pool\r\n${idToken("a@b", { issuer: "other" })}\r\n${idToken("condor@pool.test")}\r\n`;
  submit = site.machine(
    "submit",
    `DAEMON_LIST = MASTER SCHEDD\nSEC_TOKEN_SYSTEM_DIRECTORY = ${folderWith(saved)}\nSEC_TOKEN_REVOCATION_EXPR = sub == "sys@pool.test"\n${common}`,
  );
  await Promise.all([worker.output(["master"]), submit.output(["master"])]);
  await until(async () => (await head.output(["status", "-af", "Machine"])) === "worker.pool.test");
  await until(async () => (await head.output(["status", "-schedd", "-af", "Name"])).includes("submit.pool.test"));
  await until(() => hasMaster(head, "worker.pool.test"));
});
afterAll(async () => {
  await site.stop();
  rmSync(secrets, { recursive: true });
});

describe("joining with HTCondor's secrets", () => {
  test("each machine gets a token in its own name, for its own daemons", async () => {
    const listing = await head.output(["token", "list"]);
    expect(listing).toMatch(
      /machine worker\.pool\.test +valid +READ,ADVERTISE_MASTER,ADVERTISE_STARTD .* as condor@password/,
    );
    expect(listing).toMatch(
      /machine submit\.pool\.test +valid +READ,ADVERTISE_MASTER,ADVERTISE_SCHEDD .* as condor@pool\.test/,
    );
  });

  test.each([
    ["a user's token, though the list has *", () => idToken("alice@pool.test"), "is a user's, not a machine's"],
    [
      "a token limited to other levels",
      () => idToken("condor@pool.test", { limits: ["WRITE"] }),
      "is limited to WRITE",
    ],
    ["an expired token", () => idToken("condor@pool.test", { lifetimeSeconds: 0 }), "expired at"],
    ["a denied identity", () => idToken("node-bad@pool.test", { limits: ["DAEMON"] }), "DENY_ADVERTISE_STARTD"],
    ["a token that the expression revokes", () => idToken("gone@pool.test"), "SEC_TOKEN_REVOCATION_EXPR"],
    ["another issuer's token", () => idToken("condor@pool.test", { issuer: "other" }), "TRUST_DOMAIN is pool.test"],
    ["a token of another key", () => idToken("condor@pool.test", {}, randomBytes(64)), "has another key"],
    ["a key outside the folder", () => idToken("condor@pool.test", { keyName: "../keys/POOL" }), "has no signing key"],
  ])("%s makes no machine", async (_what, make, cause) => {
    await expect(joinAs("new.pool.test", make())).rejects.toThrow(cause);
  });

  test("a user cannot fetch a token that makes a machine", async () => {
    const request = { kind: "fetchToken", limits: ["ADVERTISE_STARTD"] };
    await expect(call(await exchanged(idToken("alice@pool.test")), request)).rejects.toThrow("doesn't allow");
  });

  test("a name stays with its identity, and a revoked machine stays out", async () => {
    const first = await joinAs("n1.pool.test", idToken("node-1@pool.test"), ["ADVERTISE_MASTER"]);
    await expect(joinAs("n1.pool.test", idToken("condor@pool.test"))).rejects.toThrow("has joined already");
    const second = await joinAs("n1.pool.test", idToken("node-1@pool.test"), ["ADVERTISE_MASTER"]);
    await expect(site.link(first.token, { role: "client" })).rejects.toThrow("expired");
    await head.output(["token", "revoke", second.id]);
    await expect(joinAs("n1.pool.test", idToken("condor@pool.test"))).rejects.toThrow("n1.pool.test was revoked");
  });

  test("a machine with an IDTOKEN for each daemon joins with all, and ends with any", async () => {
    const [master, schedd] = ["MASTER", "SCHEDD"].map((daemon) =>
      idToken("node-2@pool.test", { limits: [`ADVERTISE_${daemon}`] }),
    );
    const folder = folderWith([idToken("alice@pool.test"), master, schedd].join("\n"));
    const split = site.machine(
      "split",
      `DAEMON_LIST = MASTER SCHEDD\nALLOW_READ = *\nSEC_TOKEN_SYSTEM_DIRECTORY = ${folder}`,
    );
    await split.output(["master"]);
    const has = async (kind) => (await head.output(["status", kind, "-af", "Name"])).includes("split.pool.test");
    await until(async () => (await has("-schedd")) && has("-master"));
    // Its secrets made nobody an administrator in HTCondor.
    expect((await split.run(["userprio", "-setfactor", "daemon", "5"])).stderr).toContain("does not name that host");
    const { key } = parseToken(...(await exchanged(schedd)));
    const request = { kind: "joinByIdToken", name: "n4.pool.test", domain: "pool.test", mayBePartial: false };
    const replayed = {
      ...request,
      publicKey: new TokenKey().publicKey,
      scopes: ["ADVERTISE_MASTER", "ADVERTISE_SCHEDD"],
      cosponsors: [key.prove(cosponsorsBindingOf(parseToken(tokenOf(split), "").key.publicKey))],
    };
    await expect(call(await exchanged(master), replayed)).rejects.toThrow("has no ADVERTISE_SCHEDD access");
    expect(await head.output(["token", "revoke", tokenIdOf(key.publicKey)])).toContain("split.pool.test");
    await split.stop();
  });

  test("a key may have gained a line's end, and a folded or public IDTOKEN is named with its cure", async () => {
    const [keys, tokens] = [folderWith(""), folderWith(idToken("condor@pool.test").replace(/.{60}/g, "$&\n"))];
    const shown = () =>
      exchangeForTokens(
        machineSecretsOf(configFromText(`SEC_PASSWORD_DIRECTORY = ${keys}\nSEC_TOKEN_SYSTEM_DIRECTORY = ${tokens}`)),
        [site.address],
      );
    rmSync(join(keys, "token"));
    await expect(shown()).rejects.toThrow(/token holds no whole IDTOKEN.*on one line/);
    chmodSync(join(tokens, "token"), 0o644);
    await expect(shown()).rejects.toThrow("chmod 600");
    for (const end of ["\n", "\r\n"]) {
      writeFileSync(join(keys, "POOL"), Buffer.concat([STORED_KEY, Buffer.from(end)]), { mode: 0o600 });
      expect(await shown()).toHaveLength(1);
    }
  });

  test("a machine's token ends with its IDTOKEN, also when the expression changes", async () => {
    const joined = await joinAs("n2.pool.test", idToken("node-2@pool.test", { lifetimeSeconds: 3600 }), [
      "ADVERTISE_MASTER",
    ]);
    expect(joined.expiresAtMs).toBeLessThanOrEqual(Date.now() + 3_600_000);
    const closed = closingOf(await site.link(joined.token, { role: "client" }));
    appendFileSync(head.env.CONDOR_CONFIG, 'SEC_TOKEN_REVOCATION_EXPR = sub == "node-2@pool.test"\n');
    await head.output(["reconfig", "-collector"]);
    await closed;
    await expect(site.link(joined.token, { role: "client" })).rejects.toThrow("SEC_TOKEN_REVOCATION_EXPR");
  });

  test("a go-between gets only the claims, and cannot pass the manager's proof on", async () => {
    const { key, certificate: cert } = await certify(await createAuthority(), "manager");
    const [host, port] = site.address.split(":");
    let heard = "";
    const between = createServer({ ...TLS_SETTINGS, key, cert }, (near) => {
      const far = connect({ ...TLS_SETTINGS, host, port: Number(port), rejectUnauthorized: false });
      near.on("data", (bytes) => (heard += bytes)).on("error", () => {});
      near.pipe(far.on("error", () => {})).pipe(near);
    });
    await new Promise((resolve) => between.listen(0, host, resolve));
    const token = idToken("condor@pool.test");
    await expect(exchanged(token, `${host}:${between.address().port}`)).rejects.toThrow("is not the pool's manager");
    between.close();
    expect(JSON.parse(heard)).toEqual({
      protocol: PROTOCOL_VERSION,
      role: "newcomer",
      claims: [splitIdToken(token).claims],
    });
  });
});

describe("users and administrators", () => {
  test("Kuntur's commands use a user's IDTOKEN, and what is fetched with it ends with it", async () => {
    const laptop = site.machine("laptop", "DAEMON_LIST = MASTER\nSCHEDD_HOST = head");
    const token = await head.output([
      "condor_token_create",
      "-identity",
      "daemon@pool.test",
      "-authz",
      "WRITE",
      "-lifetime",
      "600",
    ]);
    const user = holding(token);
    expect(await head.queued(await laptop.submit(HELD, user), "User")).toBe("daemon@pool.test");
    expect(await laptop.run(["ping", "WRITE", "ADMINISTRATOR"], user)).toMatchObject({
      status: 1,
      stdout:
        "WRITE command using (AES, AES, and IDTOKENS) succeeded as daemon@pool.test to local schedd.\n" +
        "ADMINISTRATOR failed!  Use -verbose for more information.\n",
    });
    const fetched = holding(await laptop.output(["condor_token_fetch"], user));
    expect(await laptop.output(["condor_token_list"], fetched)).toMatch(
      /^Header: {"alg":"HS256","kid":"POOL"} Payload: {"exp":\d+,.*"scope":"condor:\/WRITE","sub":"daemon@pool.test"} File: .*token$/,
    );
    await head.output(["token", "revoke", token]);
    expect((await laptop.run(["status"], fetched)).stderr).toContain("was revoked");
  });

  test("an access point's own expression holds too", async () => {
    const token = await exchanged(idToken("sys@pool.test"));
    const greeted = async (source) =>
      greet(await findAndDial(source, [site.address], "submit.pool.test"), {
        protocol: PROTOCOL_VERSION,
        role: "client",
      });
    await expect(greeted(token)).rejects.toThrow("SEC_TOKEN_REVOCATION_EXPR");
    await expect(greeted(token.slice(0, 2))).rejects.toThrow("knows no such token");
  });

  test("a worker drains itself, and is believed about nothing else", async () => {
    for (const targets of [["-all"], ["-constraint", "true"]])
      expect((await worker.run(["drain", ...targets])).stderr).toContain("does not name that host");
    await worker.output(["drain", "worker.pool.test", "worker"]);
    expect(await head.output(["orders"])).toMatch(/on machine worker\.pool\.test/);
    await worker.output(["drain", "-cancel", "worker.pool.test"]);
    expect((await worker.run(["quarantine", "--lift", "worker"])).stderr).toContain("does not name that host");
    const request = { kind: "vacate", machines: { name: "worker.pool.test" }, fast: false };
    const other = [(await joinAs("n3.pool.test", idToken("condor@pool.test"))).token, ""];
    await expect(call(other, request, { reader: "admin", isAdministrator: true })).rejects.toThrow(
      "does not name that host",
    );
    await expect(call([tokenOf(worker), ""], request, { reader: "alice" })).rejects.toThrow("does not list it");
  });

  test("condor_ping finds a daemon by its address", async () => {
    const address = await head.output(["status", "-schedd", "submit.pool.test", "-af", "MyAddress"]);
    const user = holding(idToken("daemon@pool.test"));
    expect(await worker.output(["ping", "-address", address, "WRITE"], user)).toBe(
      `WRITE command using (AES, AES, and IDTOKENS) succeeded as daemon@pool.test to daemon at ${address.replace(/\?.*/, ">")}.`,
    );
    const revoked = holding(idToken("sys@pool.test"));
    expect((await worker.run(["ping", "-address", address, "WRITE"], revoked)).status).toBe(1);
    await worker.output(["ping", "-address", site.address, "WRITE"], revoked);
    expect((await worker.run(["ping", "-address", "<127.0.0.1:1>"])).stderr).toContain("has no daemon at");
  });

  test("an access point whose secret is an administrator's vouches for administrators, but not to manage tokens", async () => {
    const withoutSecret = { env: { _CONDOR_SEC_TOKEN_SYSTEM_DIRECTORY: folderWith("") } };
    await submit.output(["userprio", "-setfactor", "daemon", "5"], withoutSecret);
    await submit.output(["reconfig", "-name", "worker", "-master"], withoutSecret);
    expect((await submit.run(["token", "create", "--user", "bin"], withoutSecret)).stderr).toContain(
      "permission denied",
    );
  });

  test("the manager's machine lists every queue without having joined, and removes jobs with the password", async () => {
    const cluster = await submit.submit(HELD, { env: { KUNTUR_TOKEN: (await site.token("--user", "bin")).token } });
    const withoutKeys = { env: { _CONDOR_SEC_PASSWORD_DIRECTORY: "/nonexistent" } };
    expect(await head.output(["q", "-global", "-allusers", "-af", "ClusterId", "Owner"], withoutKeys)).toContain(
      `${cluster} bin`,
    );
    expect((await head.run(["rm", "-name", "submit", String(cluster)], withoutKeys)).stderr).toContain("only query");
    await head.output(["rm", "-name", "submit", String(cluster)]);
  });
});

describe.skipIf(lacks("KUNTUR_TEST_HTCONDOR", RELEASES.length > 0))("HTCondor's own clients", () => {
  const asClient = (program, words, { env, input } = {}) =>
    new Promise((resolve) => {
      const own = {
        _CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS: "IDTOKENS",
        _CONDOR_SEC_PASSWORD_DIRECTORY: "/nonexistent",
      };
      const settings = { cwd: head.work, env: { ...head.env, ...own, ...env }, timeout: 50_000 };
      const child = execFile(program, words, settings, (_error, stdout, stderr) => resolve((stdout + stderr).trim()));
      child.stdin.on("error", () => {}).end(input);
    });

  test.each(RELEASES)("of %s authenticate with their own tokens, with Kuntur's and with the key", async (folder) => {
    const real = ([command, ...words], options) => asClient(join(folder, `condor_${command}`), words, options);
    const withKey = { env: { _CONDOR_SEC_PASSWORD_DIRECTORY: join(secrets, "keys") } };
    const theirs = await real(["token_create", "-identity", "bin@pool.test"], withKey);
    expect(await real(["ping", "WRITE"], holding(theirs))).toContain("and IDTOKENS) succeeded as bin@pool.test");
    const fetched = holding(await real(["token_fetch", "-authz", "READ"], holding(theirs)));
    expect(await real(["token_list"], fetched)).toBe(await head.output(["condor_token_list"], fetched));
    expect(await real(["status", "-af", "Machine"], fetched)).toBe("worker.pool.test");
    expect(await real(["ping", "-verbose", "WRITE"], fetched)).toContain("is limited to READ");
    expect(await real(["ping", "-type", "collector", "DAEMON"], withKey)).toContain("succeeded as condor@password");
    expect(await real(["status"], holding(idToken("bin@pool.test", {}, randomBytes(8))))).toContain(
      "signed with another key",
    );
    await head.output(["token", "revoke", theirs]);
    const [address] = readFileSync(join(head.home, "state/spool/.schedd_address"), "utf8").split("\n");
    expect(await real(["ping", "-address", address, "-verbose", "READ"], fetched)).toContain("was revoked");
  });

  test.skipIf(lacks("KUNTUR_TEST_PYTHON", PYTHON !== undefined))(
    "act through the bindings, and resume a session",
    async () => {
      const cluster = await head.submit(HELD, { env: { KUNTUR_TOKEN: (await site.token("--user", "daemon")).token } });
      const script = `import htcondor2 as h; s = h.Schedd(); s.edit(["${cluster}.0"], "A", "7"); print(s.query("ClusterId == ${cluster}")[0]["A"])`;
      expect(await asClient(PYTHON, ["-c", script], holding(idToken("daemon@pool.test")))).toBe("7");
    },
  );
});

test("after two rotations a machine that was away comes back, and machines trust only the new authority", async () => {
  const user = { env: { KUNTUR_TOKEN: (await site.token("--user", "daemon")).token } };
  const before = parseToken(tokenOf(worker), "");
  process.kill(worker.pidOf("master"), "SIGSTOP");
  let newest;
  try {
    await head.output(["authority", "--rotate"]);
    newest = await head.output(["authority", "--rotate"]);
  } finally {
    process.kill(worker.pidOf("master"), "SIGCONT");
  }
  expect(newest).not.toBe(before.authority.trim());
  await until(() => [worker, submit].every((machine) => parseToken(tokenOf(machine), "").authority.trim() === newest));
  expect(parseToken(tokenOf(worker), "").key.publicKey).toBe(before.key.publicKey);
  await head.output(["restart", "-collector"]);
  const job = await submit.submit("executable = /bin/true\nshould_transfer_files = yes\nqueue", user);
  expect(await submit.finished(job, "ExitCode", "LastRemoteHost")).toMatch(/^0 .*worker/);
});
