import { execFile } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { originOf } from "../../src/api/connections.ts";
import { configFromText } from "../../src/languages/config/index.ts";
import { certify, createAuthority } from "../../src/net/certificates.ts";
import { apiAt } from "../support/api.ts";
import { lacks } from "../support/needs.ts";
import { until } from "../support/pool.ts";
import { startSite } from "../support/site.ts";

let site, head, origin, owner, other;
const apiFor = async (...words) => apiAt(origin, (await site.token("--user", ...words)).token);
const held = (more = {}) => ({ description: { executable: "/bin/true", hold: true }, folder: head.work, ...more });
const codeOf = async (answer) => [(await answer).status, (await answer).body.error?.code];
const overHttps = (options) =>
  new Promise((resolve, reject) => {
    const headers = { authorization: `Bearer ${owner.token}` };
    get(`https://${site.address}/api/v1/me`, { agent: false, headers, ...options }, (response) =>
      resolve(response.resume().statusCode),
    ).on("error", reject);
  });

beforeAll(async () => {
  site = await startSite(`SUBMIT_REQUIREMENT_NAMES = Small\nSUBMIT_REQUIREMENT_Small = RequestCpus < 9
    QUEUE_SUPER_USERS = bin
    include ifexist : $(LOCAL_DIR)/more.conf`);
  head = site.head;
  origin = `http://${site.address}`;
  [owner, other] = [await apiFor("nobody"), await apiFor("daemon")];
  await until(async () => (await owner.get("/me")).body.pool.accessPoints.length > 0);
});
afterAll(() => site.stop());

test("another user's job can be seen, and neither changed nor read", async () => {
  const id = `${(await owner.post("/jobs", held())).body.clusters[0].cluster}.0`;
  expect((await other.get(`/jobs/${id}`)).body).toMatchObject({ owner: "nobody", accessPoint: "head.pool.test" });
  for (const refused of [
    other.post("/jobs/remove", { jobs: [id] }),
    other.post("/jobs/edit", { jobs: [id], set: { A: 1 } }),
    other.get(`/jobs/${id}/output`),
  ])
    expect(await codeOf(refused)).toEqual([403, "permission-denied"]);
  expect((await other.post("/jobs/remove", { constraint: "true" })).body.done).toBe(0);
  expect((await owner.post("/jobs/remove", { jobs: [id] })).body.done).toBe(1);
  await head.finished(id, "Owner");
  expect(await codeOf(other.get(`/jobs/${id}/output`))).toEqual([403, "permission-denied"]);
});

test("a queue super user may change another's job, and an administrator need not be one", async () => {
  const [keeper, admin] = [await apiFor("bin"), await apiFor("admin", "--scope", "ADMINISTRATOR")];
  const id = `${(await owner.post("/jobs", held())).body.clusters[0].cluster}.0`;
  expect((await admin.get("/me")).body).toMatchObject({ levels: { 2: "ADMINISTRATOR" }, isSuperUser: false });
  expect((await admin.post("/jobs/remove", { jobs: [id] })).body.error.cure).toContain("QUEUE_SUPER_USERS");
  expect((await keeper.get("/me")).body).toMatchObject({ levels: ["READ", "WRITE"], isSuperUser: true });
  expect((await keeper.post("/jobs/remove", { constraint: `ClusterId == ${id}` })).body.done).toBe(1);
});

test("every route but the sign-in needs a token, and every change to orders an administrator", async () => {
  const stranger = apiAt(origin);
  const { paths } = (await stranger.get("/openapi.json")).body;
  const open = [];
  for (const [path, operations] of Object.entries(paths))
    for (const method of Object.keys(operations)) {
      const { status } = await stranger.call(method, path.replace("/api/v1", "").replace(/\{\w+}/, "1.0"));
      if (status !== 401) open.push(`${method} ${path}`);
    }
  expect(open.filter((route) => !route.endsWith("openapi.json"))).toEqual(["post /api/v1/session"]);
  for (const path of ["/orders", "/orders/lift", "/orders/preview"])
    for (const order of [{ kind: "drain" }, { kind: "quarantine" }, { kind: "cap", cpus: 1 }]) {
      const body = { ...(path === "/orders/lift" ? { kind: order.kind } : order), machine: "any" };
      expect(await codeOf(owner.post(path, body))).toEqual([403, "permission-denied"]);
    }
});

test("scopes, levels and the site's requirements hold, and refusals are audited", async () => {
  const reader = await apiFor("nobody", "--scope", "READ");
  expect((await reader.get("/me")).body.levels).toEqual(["READ"]);
  expect(await codeOf(reader.post("/jobs", held()))).toEqual([403, "permission-denied"]);
  expect(await codeOf((await apiFor("root")).post("/jobs", held()))).toEqual([403, "root-may-not-submit"]);
  const large = held({ description: { executable: "/bin/true", request_cpus: 9 } });
  expect(await codeOf(owner.post("/jobs", large))).toEqual([400, "submit-requirement"]);
  expect(await codeOf(owner.post("/orders", { kind: "drain", machine: "any" }))).toEqual([403, "permission-denied"]);
  await until(() =>
    /"by":"nobody@pool.test".*"refused"/.test(readFileSync(join(head.home, "state/log/AuditLog"), "utf8")),
  );
});

test.skipIf(lacks("other accounts"))("as root, a description is expanded with its owner's rights", async () => {
  expect(await codeOf(owner.post("/jobs", held({ folder: join(head.home, "state/nowhere") })))).toEqual([
    400,
    "bad-folder",
  ]);
  writeFileSync(head.path("secret"), "x", { mode: 0o600 });
  const { body } = await owner.post(
    "/jobs",
    held({ description: { executable: "/bin/true", input: "secret", hold: true } }),
  );
  expect(body.warnings.join()).toContain("secret");
});

test("a token's end is the end of its sessions and its streams", async () => {
  const { id, token } = await site.token("--user", "nobody");
  const link = JSON.parse(await head.output(["console", "--json"], { env: { KUNTUR_TOKEN: token } }));
  expect(link.origin).toBe(`https://${site.address}`);
  const session = apiAt(origin, (await apiAt(origin).post("/session", { code: link.code })).body.token);
  expect((await session.get("/me")).body).toMatchObject({ name: "nobody@pool.test", levels: ["READ", "WRITE"] });
  const streams = [await session.follow(), await apiAt(origin, token).follow()];
  await head.output(["token", "revoke", id]);
  for (const { ended, events } of streams) {
    await ended;
    expect(events.at(-1)).toMatchObject({ type: "ended", error: { code: "token-ended" } });
  }
  expect(await codeOf(session.get("/jobs"))).toEqual([401, "token-ended"]);
});

test("a credential in clear counts only from this machine or through a known proxy", async () => {
  const headers = { "x-forwarded-for": "192.0.2.7" };
  expect(await codeOf(owner.call("GET", "/me", undefined, { headers }))).toEqual([403, "needs-tls"]);
  const config = configFromText("KUNTUR_HTTP_PROXIES = 192.0.2.2", { subsystem: "COLLECTOR" });
  const from = (remoteAddress, more = {}) =>
    originOf(config, { headers: {}, ...more, socket: { remoteAddress, localAddress: "192.0.2.1", ...more.socket } });
  expect(from("192.0.2.7").isPrivate).toBe(false);
  expect(from("192.0.2.7", { socket: { encrypted: true } }).isPrivate).toBe(true);
  expect(from("192.0.2.2", { headers })).toMatchObject({ isPrivate: true, address: "192.0.2.7", isThisMachine: false });
});

test.skipIf(lacks("curl"))("the manual's examples work, over HTTPS too (needs curl)", async () => {
  const [, script] = /```sh\n(.*?)```/s.exec(readFileSync(join(import.meta.dirname, "../../docs/api.md"), "utf8"));
  head.write("pool.pem", await head.output(["authority"]));
  const env = {
    ...head.env,
    POOL: `https://${site.address}`,
    TOKEN: other.token,
    CURL_CA_BUNDLE: head.path("pool.pem"),
  };
  const { stdout } = await promisify(execFile)("sh", ["-ec", script], { cwd: head.work, env });
  expect(stdout).toMatch(/"count":2.*"items":\[\{[^[]*"Out":"two.out"\}\}\].*"done":2/);
});

test("a site's own certificate serves HTTPS, and the pool's links keep theirs", async () => {
  expect(await overHttps({ ca: await head.output(["authority"]) })).toBe(200);
  const authority = await createAuthority();
  const { key, certificate } = await certify(authority, "site", ["127.0.0.1"]);
  head.write("site.pem", `${certificate}\n${key}`);
  writeFileSync(join(head.home, "state/more.conf"), `KUNTUR_HTTPS_CERTIFICATE = ${head.path("site.pem")}\n`);
  await head.output(["reconfig"]);
  await until(() => overHttps({ ca: authority.certificate, ALPNProtocols: ["http/1.1"] }).catch(() => {}));
  await head.output(["status", "-schedd"], { env: { KUNTUR_TOKEN: owner.token } });
});

test("reading spans access points, and each judges who may read and change its jobs", async () => {
  const second = site.machine("submit2", "DAEMON_LIST = MASTER SCHEDD\nALLOW_WRITE = nobody@pool.test");
  await second.output(await site.invite("--access"));
  await until(async () => (await owner.get("/me")).body.pool.accessPoints.length === 2);
  expect(await codeOf(owner.post("/jobs", held()))).toEqual([400, "ambiguous-access-point"]);
  const there = held({ accessPoint: "submit2.pool.test" });
  expect(await codeOf(other.post("/jobs", there))).toEqual([403, "permission-denied"]);
  const [{ cluster }] = (await owner.post("/jobs", there)).body.clusters;
  expect((await owner.get("/jobs", { cluster })).body.items).toMatchObject([{ accessPoint: "submit2.pool.test" }]);
  expect((await other.get("/jobs", { cluster })).body.items).toEqual([]);
  const local = apiAt(
    origin,
    (await apiAt(origin).post("/session", { code: JSON.parse(await head.output(["console", "--json"])).code })).body
      .token,
  );
  expect(await codeOf(local.post("/jobs/remove", { jobs: [`${cluster}`] }))).toEqual([403, "permission-denied"]);
  expect((await owner.post("/jobs/remove", { jobs: [`${cluster}`] })).body.done).toBe(1);
});
