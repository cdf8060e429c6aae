import { afterAll, beforeAll, expect, test } from "vitest";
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

test("a user has only so many requests under way, and gets them back", async () => {
  const api = await signIn(pool);
  const streams = await Promise.all(Array.from({ length: 128 }, () => api.follow()));
  expect((await api.get("/me")).status).toBe(429);
  for (const stream of streams) stream.close();
  await until(async () => (await api.get("/me")).status === 200);
});
