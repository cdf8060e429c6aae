import { describe, expect, test } from "vitest";
import { submit } from "../languages/submit/fixture.ts";
import { attributesOf, expr, simulate } from "../support/simulation.ts";

const NODE = { node: "NUM_CPUS = 2\nMEMORY = 1024" };
const nowOf = (pool) => Math.floor(pool.clock.nowMs() / 1000);

async function restart(pool, role) {
  pool.crash(role);
  pool.start(role);
  await pool.advance(3);
}

describe("periodic and exit policy", () => {
  test("RemoteWallClockTime counts the present run, as Nextflow's time limit needs", async () => {
    const pool = await simulate(NODE);
    await pool.queue(1, attributesOf("periodic_remove = (RemoteWallClockTime - CumulativeSuspensionTime) > 20"));
    await pool.advance(19);
    expect(await pool.jobValues("JobStatus")).toEqual([2]);
    await pool.advance(5);
    expect(pool.story()).toEqual(["submit", "execute", "evicted", "aborted"]);
  });

  test.each([
    ["the job's", "", { PeriodicVacate: expr("NumJobStarts == 1") }, "job attribute PeriodicVacate"],
    ["the site's", "SYSTEM_PERIODIC_VACATE_NAMES = A\nSYSTEM_PERIODIC_VACATE_A = NumJobStarts == 1", {}, "VACATE_A"],
  ])("%s rule vacates a job, and the log names it", async (_, config, template, reason) => {
    const pool = await simulate(NODE, config);
    await pool.queue(1, template);
    await pool.advance(5);
    expect(pool.story()).toEqual(["submit", "execute", "evicted", "execute"]);
    expect(pool.disk.logs.get("/ann.log")[2].reason).toContain(reason);
  });

  test("periodic rules have a last look at a job that exits", async () => {
    const pool = await simulate(NODE, "SYSTEM_PERIODIC_HOLD = ExitCode =?= 7");
    const stubborn = { ExitsWith: 8, OnExitRemove: false, PeriodicRemove: expr("ExitCode =?= 8") };
    await pool.queue([{ ExitsWith: 7 }, stubborn], { RunsForSeconds: 0.01 });
    await pool.advance(2);
    expect([await pool.jobValues("HoldReasonCode"), await pool.pastValues("JobStatus")]).toEqual([[26], [4]]);
  });

  test.each([
    ["max_retries = 2", 3],
    ["max_retries = 2\nsuccess_exit_code = 9", 1],
    ["max_retries = 5\nretry_until = NumJobStarts == 2", 2],
  ])("%j runs a job that exits with 9 %d times", async (commands, starts) => {
    const pool = await simulate(NODE);
    await pool.queue(1, { ...attributesOf(commands), RunsForSeconds: 1, ExitsWith: 9 });
    await pool.advance(10);
    expect(await pool.pastValues("NumJobStarts")).toEqual([starts]);
  });

  test.each([
    ["", "", 30],
    ["", "kill_sig_timeout = 10", 10],
    ["", "want_graceful_removal = false", 0],
    ["GRACEFULLY_REMOVE_JOBS = false", "", 0],
    ["GRACEFULLY_REMOVE_JOBS = false", "want_graceful_removal = true", 30],
  ])("with %j and %j, a removed job lasts %d s", async (config, commands, seconds) => {
    const pool = await simulate(NODE, config);
    const cluster = await pool.queue(1, { ...attributesOf(commands), StopsInSeconds: 30 });
    const since = pool.clock.nowMs();
    await pool.act("remove", { cluster });
    await pool.runUntil(() => pool.story().includes("aborted"), 60);
    expect((pool.clock.nowMs() - since) / 1000).toBeCloseTo(seconds, 0);
  });

  test.each(["/ann.log", ""])("no-op jobs complete without a machine, with the log %j", async (UserLog) => {
    const pool = await simulate({});
    await pool.queue(3, { ...attributesOf("noop_job = true\nnoop_job_exit_code = 4\nmax_idle = 1"), UserLog });
    await pool.advance(1);
    expect(await pool.pastValues("ExitCode")).toEqual([4, 4, 4]);
  });
});

describe("deferral", () => {
  test("a job waits without a slot, says until when, and starts on time after a restart", async () => {
    const pool = await simulate(NODE);
    const time = nowOf(pool) + 100;
    const { Requirements } = submit(`deferral_time = ${time}\nqueue`).clusters[0].template;
    const timing = expr(Requirements.expr.slice(Requirements.expr.indexOf("TARGET.HasJobDeferral")));
    const cluster = await pool.queue(1, { ...attributesOf(`deferral_time = ${time}`), Requirements: timing });
    await restart(pool, "manager");
    expect((await pool.why(cluster)).summary).toMatch(/waits until .*01:41.*its deferral_time/);
    expect(await pool.slotValues("Cpus")).toEqual([2]);
    await pool.advance(100);
    expect(await pool.jobValues("JobCurrentStartExecutingDate")).toEqual([time]);
  });

  test("a time that is counted from now stays put", async () => {
    const pool = await simulate(NODE);
    const since = nowOf(pool);
    await pool.queue(1, attributesOf("deferral_time = CurrentTime + 20"));
    await pool.advance(30);
    expect(await pool.jobValues("JobStartDate")).toEqual([since + 20]);
  });

  test("a job that misses its window is held, and runs once it is released", async () => {
    const pool = await simulate(NODE);
    await pool.queue(2, { RunsForSeconds: 30 });
    const now = nowOf(pool);
    const jobs = [{ DeferralTime: now - 9 }, { DeferralTime: now + 5, DeferralWindow: 5 }, { DeferralTime: now + 5 }];
    const cluster = await pool.queue(jobs);
    await pool.advance(40);
    expect(await pool.jobValues("HoldReasonCode")).toEqual([20, 20, undefined]);
    await pool.act("release", { cluster, proc: 0 });
    await pool.advance(1);
    expect(await pool.jobValues("JobStatus")).toEqual([2, 5, 2]);
  });

  test("a cron job runs once at each of its times, and a faulty schedule is named", async () => {
    const pool = await simulate(NODE);
    await pool.queue([{}, { CronHour: "25" }], {
      ...attributesOf("cron_minute = *\non_exit_remove = false"),
      RunsForSeconds: 0.1,
    });
    await pool.advance(200);
    const starts = pool.disk.logs.get("/ann.log").filter(({ kind }) => kind === "execute");
    expect(starts.map(({ atMs }) => Math.floor(atMs / 1000) % 3600)).toEqual([60, 120, 180]);
    expect(await pool.jobValues("HoldReason")).toEqual([undefined, 'cron_hour cannot be "25"']);
  });
});

describe("condor_suspend", () => {
  test("outlasts CONTINUE and every restart, until condor_continue", async () => {
    const pool = await simulate(NODE, "CONTINUE = true");
    const cluster = await pool.queue(1, { RunsForSeconds: 5 });
    expect(await pool.act("suspend", { cluster }, "bob")).toMatchObject({ denied: 1 });
    await pool.act("suspend", { cluster });
    for (const role of ["node", "manager", "access", "node"]) await restart(pool, role);
    expect(await pool.act("suspend", { cluster })).toMatchObject({ alreadyDone: 1 });
    expect(await pool.jobValues("JobStatus")).toEqual([7]);
    expect((await pool.why(cluster)).details.join()).toContain("(by user ann), until condor_continue");
    await pool.act("continue", { cluster });
    await pool.advance(6);
    expect(pool.story()).toEqual(["submit", "execute", "suspended", "unsuspended", "terminated"]);
  });

  test("reaches an agent that was away, and ends even where CONTINUE is false", async () => {
    const pool = await simulate(NODE, "CONTINUE = false");
    const cluster = await pool.queue(1);
    pool.crash("node");
    await pool.act("suspend", { cluster });
    await restart(pool, "node");
    expect(await pool.jobValues("JobStatus")).toEqual([7]);
    await pool.act("continue", { cluster });
    await pool.advance(3);
    expect(await pool.jobValues("JobStatus")).toEqual([2]);
  });

  test("does not hold up a drain, after which the job is held rather than started elsewhere", async () => {
    const pool = await simulate(NODE, "MAXJOBRETIREMENTTIME = 20");
    await pool.act("suspend", { cluster: await pool.queue(1) });
    await pool.order({ kind: "drain", machines: { name: "node" }, speed: "graceful", onCompletion: "resume" });
    await pool.advance(30);
    expect(await pool.jobValues("HoldReason")).toEqual([expect.stringMatching(/suspended .* lost its slot/)]);
  });
});

test("a periodic rule does not remove a job that has completed and only waits for its log", async () => {
  const pool = await simulate({ node: "NUM_CPUS = 1" });
  await pool.queue(1, { RunsForSeconds: 5, PeriodicRemove: expr("JobStatus == 4") });
  await pool.advance(2);
  pool.disk.isFull = true;
  await pool.advance(10);
  pool.disk.isFull = false;
  await pool.advance(30);
  expect(await pool.pastValues("JobStatus")).toEqual([4]);
});
