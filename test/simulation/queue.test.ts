import { expect, test } from "vitest";
import { expr, simulate } from "../support/simulation.ts";

const NODE = { node: "NUM_CPUS = 2\nMEMORY = 1024" };
const TEMPLATE = { Requirements: false };

test("a submission that is sent twice is queued once, even after its job has left", async () => {
  const pool = await simulate(NODE);
  const { cluster: id } = await pool.call({ kind: "reserveCluster" });
  const request = { kind: "submit", clusters: [{ id, template: TEMPLATE, stagedCount: 0, jobs: [{}] }] };
  await pool.call(request);
  await pool.act("remove", { cluster: id });
  pool.crash("manager");
  pool.start("manager");
  await pool.call(request);
  expect([await pool.jobValues("ProcId"), await pool.pastValues("ProcId")]).toEqual([[], [0]]);
});

test("staged jobs do not count before the submit, and a crash leaves no trace of them", async () => {
  const pool = await simulate(NODE);
  const { cluster: id } = await pool.call({ kind: "reserveCluster" });
  await pool.call({ kind: "stageJobs", cluster: id, firstProc: 0, jobs: [{}, {}] });
  expect(await pool.jobValues("ProcId")).toEqual([]);
  pool.crash("manager");
  pool.start("manager");

  const submit = pool.call({ kind: "submit", clusters: [{ id, template: TEMPLATE, stagedCount: 2, jobs: [{}] }] });
  await expect(submit).rejects.toMatchObject({ code: "staged-jobs-lost" });
  expect(pool.store.sizeOf("jobs")).toBe(0);
});

test("one bad cluster keeps the others of its submission out", async () => {
  const pool = await simulate(NODE);
  const draft = async (job) => ({
    id: (await pool.call({ kind: "reserveCluster" })).cluster,
    template: TEMPLATE,
    stagedCount: 0,
    jobs: [job],
  });
  const clusters = [await draft({}), await draft({ Broken: { expr: "1 +" } })];
  await expect(pool.call({ kind: "submit", clusters })).rejects.toMatchObject({ code: "classad-syntax" });
  expect(pool.store.sizeOf("jobs")).toBe(0);
});

test("a submitter cannot choose whose job it is, its id or its status, nor use another's cluster id", async () => {
  const pool = await simulate(NODE);
  await pool.queue([{ owner: "bob", PROCID: 7, JobStatus: 4 }], {
    ...TEMPLATE,
    User: "bob@pool.test",
    AuthTokenSubject: "bob",
  });
  const { rows } = await pool.call({
    kind: "queryJobs",
    selection: {},
    projection: ["Owner", "User", "ProcId", "JobStatus", "AuthTokenSubject"],
  });
  expect(rows).toEqual([{ Owner: "ann", User: "ann@pool.test", ProcId: 0, JobStatus: 1 }]);

  const { cluster } = await pool.call({ kind: "reserveCluster" });
  await expect(pool.call({ kind: "stageJobs", cluster, firstProc: 0, jobs: [{}] }, "bob")).rejects.toThrow(
    "not reserved for bob",
  );
});

test("the limits on jobs are named when they are passed", async () => {
  const pool = await simulate(NODE, "MAX_JOBS_PER_OWNER = 3\nMAX_JOBS_SUBMITTED = 5");
  await pool.queue(3);
  await expect(pool.queue(1)).rejects.toThrow("MAX_JOBS_PER_OWNER, which is 3");
  await expect(pool.queue(3, {}, "bob")).rejects.toThrow("MAX_JOBS_SUBMITTED, which is 5");
  await pool.queue(2, {}, "bob");
  expect(await pool.jobValues("Owner")).toEqual(["ann", "ann", "ann", "bob", "bob"]);
});

test("only its owner and a queue super user can change a job", async () => {
  const pool = await simulate(NODE, "QUEUE_SUPER_USERS = boss\nPROTECTED_JOB_ATTRS = Budget");
  const cluster = await pool.queue(1);
  const edit = (set, user) => pool.call({ kind: "editJobs", selection: {}, set }, user);

  expect(await pool.act("remove", { cluster }, "bob")).toMatchObject({ done: 0, denied: 1 });
  await expect(edit({ A: 1 }, "bob")).rejects.toThrow("belongs to ann");
  await expect(edit({ budget: 1 }, "ann")).rejects.toThrow("protected attribute");
  await expect(edit({ Owner: "boss" }, "boss")).rejects.toThrow("immutable attribute");
  await edit({ Budget: 2 }, "boss");
  expect(await pool.act("hold", { cluster }, "boss")).toMatchObject({ done: 1 });
  expect(await pool.jobValues("Budget")).toEqual([2]);
});

test("a job that is held and released while it is still stopping does not run beside itself", async () => {
  const pool = await simulate(NODE);
  const cluster = await pool.queue(1, { StopsInSeconds: 30 });
  await pool.act("hold", { cluster });
  await pool.act("release", { cluster });
  await pool.advance(29);
  expect(pool.startsOn("node")).toHaveLength(1);
  await pool.advance(2);
  expect(pool.story()).toEqual(["submit", "execute", "evicted", "held", "released", "execute"]);
});

test("a silent machine's job runs elsewhere when its lease ends, and only that run counts", async () => {
  const pool = await simulate({ ...NODE, spare: "NUM_CPUS = 8\nMEMORY = 1024" });
  await pool.queue(1, { JobLeaseDuration: 60, RunsForSeconds: 20, ShouldTransferFiles: "YES" });
  pool.network.isolate("node");
  await pool.advance(55);
  expect(await pool.jobValues("RemoteHost")).toEqual(["slot1_1@node"]);

  await pool.advance(10);
  pool.network.rejoin("node");
  await pool.advance(30);
  expect(await pool.pastValues("LastRemoteHost")).toEqual(["slot1_1@spare"]);
  expect(pool.story()).toEqual(["submit", "execute", "evicted", "execute", "terminated"]);
});

test("late materialization keeps to its limits across a restart, and ends when the cluster is removed", async () => {
  const pool = await simulate(NODE);
  const cluster = await pool.queue(100, { RunsForSeconds: 10, JobMaterializeMaxIdle: 3 });
  expect(await pool.jobValues("JobStatus")).toEqual([2, 2, 1, 1, 1]);
  pool.crash("manager");
  pool.start("manager");
  await pool.advance(15);
  expect(await pool.jobValues("ProcId")).toEqual([2, 3, 4, 5, 6]);

  await pool.act("remove", { cluster });
  await pool.advance(1);
  expect([pool.store.sizeOf("jobs"), pool.store.sizeOf("clusters"), pool.store.past.length]).toEqual([0, 0, 7]);
});

test("a job runs again until its on_exit_remove is true, and stays while its leave_in_queue is", async () => {
  const pool = await simulate(NODE);
  const LeaveJobInQueue = expr("JobStatus == 4 && time() - CompletionDate < 60");
  await pool.queue(1, { RunsForSeconds: 1, OnExitRemove: expr("NumJobCompletions == 3"), LeaveJobInQueue });
  await pool.advance(30);
  expect([await pool.jobValues("JobStatus"), pool.startsOn("node").length]).toEqual([[4], 3]);
  await pool.advance(40);
  expect(await pool.pastValues("NumJobStarts")).toEqual([3]);
});

test("periodic policy holds, releases and removes, but leaves a user's own hold alone", async () => {
  const config =
    'SYSTEM_PERIODIC_HOLD = NumHolds is undefined && time() - QDate > 5\nSYSTEM_PERIODIC_HOLD_REASON = "too old"';
  const pool = await simulate(NODE, config);
  const cluster = await pool.queue([
    {},
    { PeriodicRelease: true },
    { PeriodicRelease: true },
    { PeriodicRemove: expr("JobStatus == 5") },
  ]);
  await pool.act("hold", { cluster, proc: 2 });
  await pool.advance(10);

  expect(await pool.jobValues("HoldReasonCode")).toEqual([26, undefined, 1]);
  expect(await pool.jobValues("LastHoldReason", "ProcId == 1")).toEqual(["too old"]);
  expect(await pool.pastValues("RemoveReason")).toEqual([
    "The job attribute PeriodicRemove expression 'JobStatus == 5' evaluated to TRUE",
  ]);
});

test("a job over its allowed duration is held", async () => {
  const pool = await simulate(NODE);
  await pool.queue([{ AllowedExecuteDuration: 20 }, { AllowedJobDuration: 90 }]);
  await pool.advance(30);
  expect(await pool.jobValues("HoldReasonCode")).toEqual([47, undefined]);
});

test("the history keeps to its retention limit", async () => {
  const pool = await simulate(NODE, "KUNTUR_HISTORY_MAX_JOBS = 2");
  await pool.queue([1, 2, 3, 4].map((RunsForSeconds) => ({ RunsForSeconds })));
  await pool.advance(20);
  expect(await pool.pastValues("ProcId")).toEqual([2, 3]);
});

test.each([
  [{ RequestMemory: 5000 }, "request_memory is 5000 MiB, but no machine has a slot with more than 1024 MiB"],
  [{ RequestCpu: 2 }, "no machine has any cpu; did you mean request_cpus?"],
])("a submit of %j is warned of, and queued", async (template, warning) => {
  const pool = await simulate(NODE);
  const { cluster: id } = await pool.call({ kind: "reserveCluster" });
  const { warnings } = await pool.call({
    kind: "submit",
    clusters: [{ id, template, stagedCount: 0, jobs: [{}, {}] }],
  });
  expect(warnings).toEqual([expect.stringContaining(warning)]);
  expect(await pool.jobValues("ProcId")).toEqual([0, 1]);
});

test("no number in a job's ad can upset the pool", async () => {
  const pool = await simulate(NODE);
  const names =
    "BytesSent CumulativeRemoteUserCpu DiskUsage ImageSize OnExitHoldSubCode JobLeaseDuration JobMaxVacateTime NumJobStarts";
  for (const text of ["-1000", 'real("INF")', 'real("-INF")', 'real("NaN")', "9223372036854775807"]) {
    const odd = Object.fromEntries(
      `${names} JobPrio Rank JobMaterializeLimit JobCurrentStartDate`.split(" ").map((name) => [name, expr(text)]),
    );
    await pool.queue([{}, { OnExitHold: true }], { ...odd, RunsForSeconds: 1 });
  }
  await pool.advance(30);
  expect([await pool.pastValues("JobStatus"), await pool.jobValues("JobStatus")]).toEqual([
    Array(5).fill(4),
    Array(5).fill(5),
  ]);
});

test("while a log's disk is full, a submit returns with a warning and a job can be forced out; the events follow", async () => {
  const pool = await simulate(NODE);
  pool.disk.isFull = true;
  const { cluster: id } = await pool.call({ kind: "reserveCluster" });
  const clusters = [{ id, template: { ...TEMPLATE, UserLog: "/ann.log" }, stagedCount: 0, jobs: [{}] }];
  expect((await pool.call({ kind: "submit", clusters })).warnings).toEqual([expect.stringContaining("disk is full")]);
  await pool.act("remove", { cluster: id });
  expect(await pool.jobValues("JobStatus")).toEqual([3]);
  await pool.act("forceRemove", { cluster: id });
  expect(await pool.jobValues("JobStatus")).toEqual([]);

  pool.disk.isFull = false;
  await pool.advance(5);
  expect(pool.story()).toEqual(["submit", "aborted"]);
});

test("the jobs of an interrupted submit soon stop counting against their owner", async () => {
  const pool = await simulate(NODE, "MAX_JOBS_PER_OWNER = 3");
  const { cluster } = await pool.call({ kind: "reserveCluster" });
  await pool.call({ kind: "stageJobs", cluster, firstProc: 0, jobs: [{}, {}] });
  await pool.advance(7);
  await pool.queue(3);
  expect(pool.store.sizeOf("jobs")).toBe(3);
});

test("the idle jobs of an access point that is away take no slots, and start when it is back", async () => {
  const pool = await simulate(NODE);
  await pool.queue(4, { RunsForSeconds: 10 });
  pool.crash("access");
  await pool.advance(60);
  expect(pool.startsOn("node")).toHaveLength(2);
  pool.start("access");
  await pool.advance(5);
  expect(pool.startsOn("node")).toHaveLength(4);
});

test("a user who reserves too many clusters loses their own oldest unused one, also over a restart", async () => {
  const pool = await simulate(NODE);
  const reserve = async (count, user) => (await pool.call({ kind: "reserveCluster", count }, user)).cluster;
  const submit = (id, user) =>
    pool.call({ kind: "submit", clusters: [{ id, template: TEMPLATE, stagedCount: 0, jobs: [{}] }] }, user);
  const [others, used, oldest] = [await reserve(1, "bob"), await reserve(1), await reserve(1)];
  await submit(used);
  pool.crash("manager");
  pool.start("manager");
  for (let thousands = 0; thousands < 10; thousands++) await reserve(1000);
  await expect(submit(oldest)).rejects.toThrow("not reserved for ann");
  await Promise.all([submit(others, "bob"), submit(used), submit(oldest + 1)]);
  expect(await pool.jobValues("ClusterId")).toEqual([others, used, oldest + 1]);
});
