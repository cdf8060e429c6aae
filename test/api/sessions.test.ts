import { setMaxListeners } from "node:events";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Sessions } from "../../src/manager/security/sessions.ts";
import { apiAt, signIn } from "../support/api.ts";
import { startPool, until } from "../support/pool.ts";

let pool;
beforeAll(async () => {
  pool = await startPool();
});
afterAll(() => pool.stop());

test("a personal pool's link is on loopback, and works once", async () => {
  const [, origin, code] = /^(http:\/\/127\.0\.0\.1:\d+)\/#code=([\w-]+)$/.exec(await pool.output(["console"]));
  const { body } = await apiAt(origin).post("/session", { code });
  const me = await apiAt(origin, body.token).get("/me");
  expect(me.body.levels).toEqual(["READ", "WRITE", "ADMINISTRATOR"]);
  expect(me.headers.get("content-security-policy")).toContain("frame-ancestors 'none'");
  expect(await apiAt(origin).post("/session", { code })).toMatchObject({
    status: 401,
    body: { error: { code: "bad-code" } },
  });
});

test("a link lasts five minutes, and its session as long as the pool says", async () => {
  let nowMs = 0;
  const context = { clock: { nowMs: () => nowMs }, settings: { sessionLifetimeMs: 1000 }, unitOfWork: { save() {} } };
  const sessions = new Sessions(context);
  sessions.openTo(async () => "http://127.0.0.1");
  const link = () => sessions.invite({ account: "alice" }, {});
  const [prompt, late] = [await link(), await link()];
  nowMs = 5 * 60_000 - 1;
  const { secret } = sessions.open(prompt.code);
  nowMs += 1;
  expect(() => sessions.open(late.code)).toThrow("has expired");
  expect(sessions.identify(secret).principal.account).toBe("alice");
  nowMs += 999;
  expect(() => sessions.identify(secret)).toThrow("has expired");
});

test("only the description of the API is public", async () => {
  const { origin } = await signIn(pool);
  for (const path of ["/jobs", "/events", "/nothing"]) expect((await apiAt(origin).get(path)).status).toBe(401);
  expect((await apiAt(origin, "guess").get("/me")).body.error.code).toBe("bad-token");
  const { body } = await apiAt(origin).get("/openapi.json");
  expect(Object.keys(body.paths)).toContain("/api/v1/me");
  for (const [, name] of JSON.stringify(body).matchAll(/"\$ref":"#\/components\/schemas\/(\w+)"/g))
    expect(body.components.schemas).toHaveProperty(name);
});

test("a session outlasts the manager, and ends when it is signed out", async () => {
  const api = await signIn(pool);
  const before = pool.pidOf("manager");
  process.kill(before, "SIGKILL");
  await until(async () => (await api.get("/me").catch(() => {}))?.status === 200 && pool.pidOf("manager") !== before);
  expect((await api.call("DELETE", "/session")).status).toBe(204);
  expect(await api.get("/me")).toMatchObject({ status: 401, body: { error: { code: "session-ended" } } });
});

test("a body that is too large, or not JSON, is refused", async () => {
  const { origin } = await signIn(pool);
  expect((await apiAt(origin).post("/session", { code: "x".repeat(20_000) })).status).toBe(413);
  expect((await apiAt(origin).post("/session", { code: "x" }, { "content-type": "text/plain" })).status).toBe(415);
});

test("answers may gain members, requests may not, and no schema is idle", async () => {
  const { body } = await (await signIn(pool)).get("/openapi.json");
  const { SubmissionInput, Job } = body.components.schemas;
  expect(SubmissionInput.additionalProperties).toBe(false);
  expect(JSON.stringify([Job, body.paths["/api/v1/jobs"].get])).not.toContain('"additionalProperties":false');
  for (const name of Object.keys(body.components.schemas)) expect(JSON.stringify(body)).toContain(`/schemas/${name}"`);
});

test("a wrong method and a long URL get the usual kind of error, and signing out needs no body", async () => {
  const api = await signIn(pool);
  const wrong = await api.call("PUT", "/jobs?limit=1", {});
  expect([wrong.status, wrong.headers.get("allow"), wrong.body.error.code]).toEqual([405, "GET, POST", "wrong-method"]);
  expect((await api.get("/nothing")).status).toBe(404);
  const long = await api.get("/jobs", { constraint: "1".repeat(17_000) });
  expect([long.status, long.body.error.code]).toEqual([431, "too-large"]);
  const headers = { "content-type": "application/json" };
  expect((await api.call("DELETE", "/session", undefined, { headers })).status).toBe(204);
});

test("a user has only so many streams, which leave room for requests", async () => {
  const api = await signIn(pool);
  const streams = await Promise.all(Array.from({ length: 96 }, () => api.follow()));
  expect((await api.get("/events")).status).toBe(429);
  expect((await api.get("/me")).status).toBe(200);
  for (const stream of streams) stream.close();
  await until(async () => {
    const { status, close } = await api.follow();
    close();
    return status === 200;
  });
});

test("requests count until their work is over, though their caller hangs up", async () => {
  const api = await signIn(pool);
  const hold = (signal) => api.call("POST", "/jobs/hold", { constraint: "true" }, { signal });
  await until(async () => (await hold()).status === 200);
  const [access, gone] = [pool.pidOf("access"), new AbortController()];
  setMaxListeners(0, gone.signal);
  process.kill(access, "SIGSTOP");
  const patient = [hold(), hold()];
  const crowd = Array.from({ length: 127 }, () => hold(gone.signal).catch(() => {}));
  try {
    expect((await Promise.race([...patient, ...crowd])).status).toBe(429);
    gone.abort();
    await Promise.all(crowd);
    expect((await api.get("/me")).status).toBe(429);
  } finally {
    process.kill(access, "SIGKILL");
  }
  expect((await Promise.all(patient)).map(({ body }) => body.error.code)).toContain("no-answer");
  await until(async () => (await api.get("/me")).status === 200);
});
