import { afterAll, beforeAll, expect, test } from "vitest";
import { signIn } from "../support/api.ts";
import { startPool, until } from "../support/pool.ts";

let pool;
let api;
beforeAll(async () => {
  pool = await startPool();
  api = await signIn(pool);
});
afterAll(() => pool.stop());

const send = (description, more = {}, headers = {}) =>
  api.post("/jobs", { description, folder: pool.work, ...more }, headers);
const submit = async (...request) => {
  const { status, body } = await send(...request);
  expect(body).toHaveProperty("clusters");
  expect(status).toBe(201);
  return body.clusters[0].cluster;
};
const HELD = { executable: "/bin/true", hold: true };

test("a sweep runs, its events tell of it, and its output and history can be read", async () => {
  const stream = await api.follow({ topics: "jobs" });
  const items = [{ word: "né, no" }, { word: "" }];
  const { body } = await send(
    { executable: "/bin/echo", arguments: "say $(word)", output: "$(Process).out", should_transfer_files: "YES" },
    { items },
  );
  expect(body).toMatchObject({ clusters: [{ count: 2 }], warnings: [] });
  const [{ cluster }] = body.clusters;
  await until(() => stream.events.filter(({ type }) => type === "archived").length === 2);
  stream.close();
  expect(stream.events.slice(0, 2)).toMatchObject([{ type: "ready" }, { type: "submitted", cluster, count: 2 }]);
  const own = stream.events.filter(({ type, job }) => type === "job" && job.proc === 0);
  expect(own.map(({ job }) => [job.state, job.exitCode])).toEqual([
    ["running", undefined],
    ["completed", 0],
  ]);

  const output = async (query) => (await api.get(`/jobs/${cluster}.0/output`, query)).body;
  expect(await output({ limit: 6 })).toMatchObject({ state: "finished", data: "say n", nextOffset: 5, size: 12 });
  expect((await output({ offset: 5 })).data).toBe("é, no\n");
  expect((await output({ offset: -3 })).data).toBe("no\n");
  expect((await api.get("/history", { cluster })).body.items).toHaveLength(2);
  expect((await api.get(`/jobs/${cluster}.1`)).body).toMatchObject({ inQueue: false, state: "completed", exitCode: 0 });
  expect((await api.get("/users")).body.items).toMatchObject([{ priorityFactor: 1000 }]);

  const resumed = await api.follow({ jobs: `${cluster}.0` }, { "last-event-id": own[0].id });
  await until(() => resumed.events.some(({ type }) => type === "archived"));
  resumed.close();
  expect(resumed.events.filter(({ type }) => type !== "machine").map(({ type }) => type)).toEqual([
    "ready",
    "job",
    "archived",
  ]);
});

test("a stream that cannot resume says so", async () => {
  const stream = await api.follow({}, { "last-event-id": "0123456789ab-7" });
  expect(await until(() => stream.events[0])).toMatchObject({ type: "reset" });
  stream.close();
});

test("pages are full, and attributes are natural JSON", async () => {
  const cluster = await submit({ ...HELD, "+Tags": '{"a", 2.0}', "+Twice": "2 * ProcId" }, { count: 9 });
  const query = { cluster, constraint: "ProcId % 2 == 0", limit: 3, attributes: "Tags,Twice,Absent" };
  const first = (await api.get("/jobs", query)).body;
  const second = (await api.get("/jobs", { ...query, after: first.next })).body;
  expect([first, second].map(({ items }) => items.map(({ proc }) => proc))).toEqual([
    [0, 2, 4],
    [6, 8],
  ]);
  expect(second.next).toBeNull();
  expect(first.items[1].attributes).toEqual({ Tags: ["a", 2], Twice: { expr: "2 * ProcId", value: 4 } });
  expect((await api.get(`/jobs/${cluster}.0`, { attributes: "*" })).body.attributes.Cmd).toBe("/bin/true");
  for (const bad of [{ constraint: "1 +" }, { limit: 0 }, { ownr: "x" }, { after: "null" }])
    expect((await api.get("/jobs", bad)).status).toBe(400);
});

test("a running job can be read, previewed, held, edited, explained and removed", async () => {
  pool.write("talk", "#!/bin/sh\necho begun\nexec sleep 600\n");
  const id = `${await submit("executable = talk\r\noutput = talk.out\r\nshould_transfer_files = YES\r\nqueue")}.0`;
  await expect
    .poll(async () => (await api.get(`/jobs/${id}/output`)).body, { timeout: 45_000 })
    .toMatchObject({ data: "begun\n" });
  const [{ name, cpus }] = (await api.get("/machines", { constraint: "TotalCpus == 4" })).body.items;
  expect(cpus).toEqual({ total: 4, claimed: 1 });
  const preview = await api.post("/orders/preview", { kind: "drain", machine: name, speed: "fast" });
  expect(preview.body).toMatchObject({ machines: [name], effect: "kill", examples: [id], owners: [{ jobs: 1 }] });
  expect((await api.get("/orders")).body.items).toEqual([]);

  const jobs = [id];
  expect((await api.post("/jobs/release", { jobs })).status).toBe(409);
  expect((await api.post("/jobs/hold", { jobs, reason: "enough" })).body.done).toBe(1);
  expect((await api.post("/jobs/edit", { jobs, set: { RequestMemory: { expr: "2 * 50" } } })).body).toEqual({
    edited: 1,
  });
  expect((await api.get(`/jobs/${id}`)).body).toMatchObject({ hold: { code: 1 }, requested: { memoryMiB: 100 } });
  expect((await api.get(`/jobs/${id}/why`)).body.summary).toContain("enough");
  expect((await api.post("/jobs/remove", { constraint: 'regexp("talk", Cmd)' })).body.done).toBe(1);
  expect((await api.post("/jobs/remove", { jobs: ["999"] })).status).toBe(404);
  expect((await api.post("/jobs/remove", {})).status).toBe(400);
});

test("the output of a job is read where its remap has put it", async () => {
  pool.write("unmoved", "older\n");
  const lines = 'output = unmoved\nshould_transfer_files = YES\ntransfer_output_remaps = "unmoved = moved"';
  const id = `${await submit(`executable = /bin/echo\narguments = newer\n${lines}\nqueue`)}.0`;
  await until(async () => (await api.get(`/jobs/${id}`)).body.inQueue === false);
  expect((await api.get(`/jobs/${id}/output`)).body.data).toBe("newer\n");
});

test("a cap takes hold, is told of, and is lifted", async () => {
  const [{ name }] = (await api.get("/machines")).body.items;
  const stream = await api.follow({ topics: "orders" });
  expect((await api.post("/orders", { kind: "cap", machine: name, cpus: 50, isPercent: true })).status).toBe(201);
  expect((await api.get(`/machines/${name}`)).body.cpus.cap).toBe(2);
  expect((await api.get(`/machines/${name}/why`)).body.orders).toMatchObject([{ kind: "cap", state: "in force" }]);
  await api.post("/orders/lift", { kind: "cap", machine: name });
  await until(() => stream.events.length === 3);
  stream.close();
  expect(stream.events.map(({ order }) => order?.state)).toEqual([undefined, "in force", "past"]);
});

test("an order takes a list of machines, a constraint or all, and a drain may be peaceful", async () => {
  const [{ name }] = (await api.get("/machines")).body.items;
  const terms = { speed: "peaceful", deadline: "2099-03-01T06:00:00Z", start: "RequestCpus == 1", addsToStart: true };
  for (const target of [{ machines: [name, name] }, { constraint: "TotalCpus == 4" }, { all: true }]) {
    const preview = await api.post("/orders/preview", { kind: "drain", ...target, ...terms });
    expect(preview.body).toMatchObject({ machines: [name], effect: "retire" });
    const given = await api.post("/orders", { kind: "drain", ...target, ...terms });
    expect([given.status, given.body.orders]).toMatchObject([201, [{ machine: name, state: "in force", ...terms }]]);
    const lifted = await api.post("/orders/lift", { kind: "drain", ...target });
    expect(lifted.body.orders).toMatchObject([{ id: given.body.orders[0].id, state: "past" }]);
  }
  const endless = await api.post("/orders/preview", { kind: "drain", all: true, speed: "peaceful" });
  expect(endless.body.effect).toBe("finish");
  for (const [bad, status] of [
    [{}, 400],
    [{ machine: name, all: true }, 400],
    [{ machines: [] }, 400],
    [{ machines: [name, "nowhere"] }, 404],
    [{ all: true, deadline: terms.deadline }, 400],
    [{ all: true, ...terms, deadline: "2001-03-01T06:00:00Z" }, 400],
  ])
    expect((await api.post("/orders", { kind: "drain", ...bad })).status).toBe(status);
  expect((await api.get("/orders")).body.items).toEqual([]);
});

test("a description reads no file, runs no command and sees no environment", async () => {
  pool.write("rows", "a\n");
  for (const line of ["include : rows", "include command : touch ran", "queue x from rows", "queue x from touch ran |"])
    expect((await send(`executable = /bin/true\n${line}\n`)).body.error.code).toBe("no-host");
  expect(pool.read("ran")).toBeUndefined();
  const cluster = await submit({ ...HELD, getenv: true, arguments: "$ENV(KUNTUR_HOME:none)" });
  const { body } = await api.get(`/jobs/${cluster}.0`, { attributes: "*" });
  expect(JSON.stringify(body)).not.toContain(pool.env.KUNTUR_HOME);
});

test("a refused submission says why in the API's terms, and leaves its key free", async () => {
  const key = { "idempotency-key": "mended" };
  const { body } = await send("executable = /bin/true\nqueue", { count: 2 }, key);
  expect(body.error.problem).toContain("`count`");
  await submit(HELD, { count: 2 }, key);
});

test("expressions that make huge values cost neither the manager's memory nor a job of the list", async () => {
  const doubling = Array.from({ length: 12 }, (_, n) => [`+S${n + 1}`, `strcat(S${n}, S${n})`]);
  const copies = Array.from({ length: 200 }, (_, n) => [`+Copy${n}`, "S12"]);
  const wasteful = { ...HELD, "+S0": '"0123456789"', ...Object.fromEntries([...doubling, ...copies]), "+Last": 7 };
  const cluster = await submit(wasteful, { count: 14 });
  const procs = [];
  for (let after; after !== null; ) {
    const { body } = await api.get("/jobs", { cluster, attributes: "*", ...(after && { after }) });
    expect(JSON.stringify(body).length).toBeLessThan(6_000_000);
    expect(body.items[0].attributes).toMatchObject({ Copy199: { expr: "S12", value: null }, Last: 7 });
    procs.push(...body.items.map(({ proc }) => proc));
    after = body.next;
  }
  expect(procs).toEqual(Array.from({ length: 14 }, (_, proc) => proc));
});

test("a retry with the same key queues nothing more, even after a restart", async () => {
  const key = { "idempotency-key": "once" };
  const [cluster, twin] = await Promise.all([submit(HELD, { count: 2 }, key), submit(HELD, { count: 2 }, key)]);
  expect(twin).toBe(cluster);
  process.kill(pool.pidOf("manager"), "SIGKILL");
  const again = await until(async () => (await send(HELD, { count: 2 }, key).catch(() => {}))?.body.clusters);
  expect(again).toEqual([{ cluster, count: 2 }]);
  expect((await send(HELD, { count: 3 }, key)).status).toBe(409);
});
