import { expect, test } from "vitest";
import { ledgerOf } from "../../src/manager/usage/ledger.ts";
import { expr, LEISURELY, simulate } from "../support/simulation.ts";

const HOUR = 3_600_000;
const DAY = 24 * HOUR;
const NODE = { node: "NUM_CPUS = 8\nMEMORY = 8192" };
const near = (amount) => expect.closeTo(amount, 1);
const usage = (pool, query = {}) => pool.call({ kind: "queryUsage", by: "user", ...query });

async function restart(pool) {
  pool.crash("manager");
  pool.start("manager");
  await pool.advance(30);
}

test("runs are split at a period's edges, count while they run, and outlive the history and a crash", async () => {
  const pool = await simulate(NODE, "KUNTUR_HISTORY_MAX_JOBS = 0\nGROUP_NAMES = phy\nGROUP_QUOTA_phy = 8", {
    timing: LEISURELY,
  });
  const startMs = Math.floor(pool.clock.nowMs());
  await pool.queue(1, { RequestCpus: 2, RequestMemory: 2048, RunsForSeconds: 7200, AccountingGroup: "phy.ann" });
  const doomed = await pool.queue(1, { RunsForSeconds: 1e6 }, "bob");
  await pool.advance(3600);
  expect((await usage(pool)).total).toMatchObject({ runs: 0, coreHours: near(3), lostCoreHours: 0 });

  await pool.act("remove", { cluster: doomed }, "bob");
  await pool.advance(7200);
  await restart(pool);
  expect(pool.store.past).toEqual([]);
  expect((await usage(pool)).rows).toMatchObject([
    { name: "ann@pool.test", runs: 1, lostRuns: 0, coreHours: near(4), memoryGiBHours: near(4), lostCoreHours: 0 },
    { name: "bob@pool.test", runs: 1, lostRuns: 1, coreHours: near(1), lostCoreHours: near(1) },
  ]);
  const period = { fromMs: startMs + 0.5 * HOUR, untilMs: startMs + 0.75 * HOUR };
  expect(await usage(pool, { ...period, by: "group" })).toMatchObject({
    isWidened: false,
    rows: [
      { name: "phy", runs: 0, coreHours: 0.5 },
      { name: "<none>", runs: 0, coreHours: 0.25 },
    ],
  });
  expect((await usage(pool, { by: "machine" })).rows).toMatchObject([{ name: "node", coreHours: near(5) }]);
});

test("old runs become sums of hours, days and months, and the totals stay", async () => {
  const pool = await simulate({}, "", { timing: LEISURELY });
  const startMs = Date.UTC(2029, 11, 20, 10, 30);
  const run = (fromMs, toMs) => ["ann", "<none>", "node", fromMs, toMs, 0, 2, 1, 1024, (toMs - fromMs) / 1000, 512, 1];
  const whole = { runs: 1, coreHours: 96, gpuHours: 48, cpuEfficiency: 0.5, memoryEfficiency: 0.5 };
  pool.manager.parts.runs.journal.add(run(startMs, startMs + 2 * DAY));
  await pool.advance(1);
  pool.manager.parts.runs.journal.add(run(startMs + 11 * DAY, startMs + 11 * DAY + 1));
  await pool.advance(1);
  const period = { fromMs: startMs + 40 * 60_000, untilMs: startMs + 2 * HOUR };

  for (const [days, rows, from, coreHours] of [
    [2, 49, "2029-12-20T11:00:00Z", 4],
    [200, 3, "2029-12-20T00:00:00Z", 27],
    [900, 1, "2029-12-01T00:00:00Z", 96],
  ] as const) {
    pool.stepClock("manager", days * DAY);
    await restart(pool);
    await pool.outcomeOf(ledgerOf(pool.manager.context, pool.manager.parts).compact());
    expect([pool.store.sizeOf("usage_runs"), pool.store.sizeOf("usage_sums")]).toEqual([1, rows]);
    expect((await usage(pool, { untilMs: startMs + 3 * DAY })).total).toMatchObject(whole);
    expect(await usage(pool, period)).toMatchObject({ isWidened: true, from, total: { coreHours: near(coreHours) } });
  }
});

test("the history of a release without usage is counted once, before it is pruned", async () => {
  const pool = await simulate({}, "KUNTUR_HISTORY_MAX_JOBS = 10");
  const start = Date.UTC(2029, 11, 1) / 1000;
  const template = { User: "ann@pool.test", RequestCpus: 2, RequestMemory: expr("512 * RequestCpus"), JobStatus: 4 };
  const attributes = {
    JobStartDate: start,
    JobCurrentStartDate: start + 7200,
    NumShadowStarts: 2,
    RemoteWallClockTime: expr("5400.0"),
    LastRemoteWallClockTime: expr("3600.0"),
    CommittedTime: 3600,
    LastRemoteHost: "slot1_1@old",
  };
  const job = { cluster: 1, accessPoint: "access", owner: "ann", leftAtMs: 0, template, attributes };
  pool.crash("manager");
  await pool.store.commit({ changes: [], history: Array.from({ length: 1200 }, (_, proc) => ({ ...job, proc })) });
  pool.start("manager");
  expect(await pool.runUntil(() => pool.store.row("imports", ["usage"])?.history.done > 0, 600)).toBe(true);
  await restart(pool);
  expect(await pool.runUntil(() => pool.store.past.length === 10, 600)).toBe(true);
  await restart(pool);
  expect((await usage(pool, { by: "machine" })).rows).toMatchObject([
    { name: "old", runs: 1200, coreHours: 2400, memoryGiBHours: 1200, lostCoreHours: 0 },
    { name: "<unknown>", runs: 1200, coreHours: 1200, lostCoreHours: 1200 },
  ]);
});

test("each run is an epoch once, with its secrets for its owner alone", async () => {
  const pool = await simulate(NODE);
  const cluster = await pool.queue(1, { RunsForSeconds: 60, Environment: "KEY=secret" });
  await pool.queue(1, { Requirements: false });
  await pool.advance(10);
  await pool.act("hold", { cluster });
  await pool.advance(10);
  const epochs = async (user = "ann", selection = {}) =>
    (await pool.call({ kind: "queryHistory", epochs: true, selection }, user)).rows.map((ad) => [
      ad.RunInstanceID,
      ad.JobStatus,
      ad.Environment,
    ]);
  expect(await epochs()).toEqual([[0, 5, "KEY=secret"]]);
  expect(await pool.pastValues("ClusterId")).toEqual([]);

  await pool.act("release", { cluster });
  await pool.act("remove", { cluster: cluster + 1 });
  await pool.advance(120);
  expect(await epochs("bob", { targets: [{ cluster, proc: 0 }] })).toEqual([
    [1, 4, undefined],
    [0, 5, undefined],
  ]);
  expect(await epochs()).toHaveLength(2);
});

test("a disabled user is refused with the reason, also after a restart, until an administrator enables them", async () => {
  const pool = await simulate({});
  const set = (change, user = "admin") =>
    pool.call({ kind: "setUsers", users: ["ann"], change, reason: "see me" }, user);
  await set("disable");
  await restart(pool);
  await expect(pool.queue(1)).rejects.toThrow("User ann@pool.test is disabled : see me");
  await expect(set("enable", "ann")).rejects.toThrow(/permission denied/i);
  await set("enable");
  await pool.queue(1);
  expect((await pool.call({ kind: "queryUsers" })).rows).toMatchObject([{ Owner: "ann", Enabled: true, NumIdle: 1 }]);
});

test("imported jobs count once, whether they go to the history or to the queue", async () => {
  const pool = await simulate({});
  const schedd = "old";
  const ad = { User: "ann@pool.test", JobCurrentStartDate: 1.8e9, RemoteWallClockTime: 3600, RequestCpus: 2 };
  const ended = { ...ad, JobStatus: 4 };
  const layouts = [{ names: Object.keys(ended), shared: Object.keys(ad) }];
  const jobs = JSON.stringify([[1, 0, "ann", 0, 0, Object.values(ended).flatMap((value, at) => [at, value])]]);
  const queued = {
    id: 2,
    stagedCount: 0,
    jobs: [{ ProcId: 0, JobStatus: 1 }],
    whole: { owner: "ann", template: ad, materialized: 1 },
  };
  for (const _ of [1, 2]) {
    await pool.order({ kind: "beginImport", schedd, clusters: [[1, 2, 0]], lastCluster: 2, owners: [], dryRun: false });
    await pool.order({
      kind: "importHistory",
      schedd,
      file: "h",
      from: 0,
      to: 1,
      isLast: true,
      queued: {},
      layouts,
      jobs,
    });
    await pool.order({ kind: "importJobs", schedd, clusters: [queued] });
    await restart(pool);
  }
  expect((await usage(pool)).total).toMatchObject({ runs: 2, coreHours: 4, lostCoreHours: 2 });
});
