import { describe, expect, test } from "vitest";
import { attributesOf, expr, simulate } from "../support/simulation.ts";

const cores = (count) => `NUM_CPUS = ${count}\nMEMORY = 65536`;
const NODE = { node: cores(2) };
const FAILS = { RunsForSeconds: 0.01, ExitsWith: 1 };
const FOR_EVER = { ...FAILS, OnExitRemove: false };
const starts = (pool) => pool.story().filter((kind) => kind === "execute").length;
const quarantined = async (pool) =>
  (await pool.call({ kind: "queryOrders", withEnded: true })).rows.map(({ machine }) => machine);
const successes = async (pool) => (await pool.pastValues("ExitCode")).filter((code) => code === 0).length;

/** A pool whose one job has just begun a pause of 20 s. */
async function pausing(template = FOR_EVER) {
  const pool = await simulate(NODE);
  await pool.queue(1, template);
  await pool.runUntil(() => starts(pool) === 5, 30);
  await pool.advance(0.5);
  return pool;
}

describe("a job that keeps failing at once", () => {
  test("is first retried at once, and five retries outlast half a minute", async () => {
    const pool = await simulate(NODE);
    await pool.queue(1, { ...FAILS, ...attributesOf("max_retries = 5") });
    await pool.advance(0.2);
    expect(starts(pool)).toBeGreaterThanOrEqual(2);
    await pool.advance(31);
    expect(starts(pool)).toBe(5);
    await pool.advance(5);
    expect(await pool.pastValues("NumJobStarts")).toEqual([6]);
  });

  test.each([
    ["on_exit_remove", FOR_EVER],
    ["periodic_release", { ...FAILS, OnExitHold: true, PeriodicRelease: true }],
    ["periodic_vacate", { PeriodicVacate: true }],
    ["rules that hold and release it", { Requirements: false, PeriodicHold: true, PeriodicRelease: true }],
  ])("through %s goes round ever more slowly", async (_, template) => {
    const pool = await simulate(NODE);
    await pool.queue(1, template);
    await pool.advance(240);
    const rounds = Math.max(starts(pool), pool.story().filter((kind) => kind === "held").length);
    expect(rounds).toBeGreaterThanOrEqual(9);
    expect(rounds).toBeLessThanOrEqual(11);
  });

  test("pauses for no longer than the knob allows", async () => {
    const pool = await simulate(NODE, "KUNTUR_MAX_RETRY_PAUSE = 2");
    await pool.queue(1, FOR_EVER);
    await pool.advance(60);
    expect(starts(pool)).toBeGreaterThanOrEqual(30);
    expect(starts(pool)).toBeLessThanOrEqual(34);
  });

  test("is told when it runs again, and keeps that time through a restart", async () => {
    const pool = await pausing();
    const { summary, details, retryAt } = await pool.why(1);
    expect(summary).toContain(`will run again at ${retryAt}`);
    expect(details).toContain("Its last run exited with status 1.");
    pool.crash("manager");
    pool.start("manager");
    await pool.runUntil(() => starts(pool) === 6, 30);
    expect(pool.clock.nowMs() - Date.parse(retryAt)).toBeGreaterThanOrEqual(0);
    expect(pool.clock.nowMs() - Date.parse(retryAt)).toBeLessThan(500);
  });

  test("does not wait longer because the clock was set back", async () => {
    const pool = await pausing();
    pool.clock.steppedMs = -86_400_000;
    const untilMs = pool.clock.monotonicMs() + 21_000;
    while (await pool.clock.step(untilMs));
    expect(starts(pool)).toBeGreaterThan(5);
  });

  test.each([
    ["release", (pool) => pool.act("release", { cluster: 1, proc: 0 })],
    ["edit", (pool) => pool.call({ kind: "editJobs", selection: { targets: [{ cluster: 1 }] }, set: { Mended: 1 } })],
  ])("starts at once after its owner's %s", async (_, act) => {
    const pool = await pausing();
    await act(pool);
    await pool.advance(0.2);
    expect(starts(pool)).toBeGreaterThan(5);
  });

  test("begins afresh after a run that lasted", async () => {
    const pool = await pausing({ ...FOR_EVER, RunsForSeconds: expr("NumShadowStarts == 6 ? 60 : 0.01") });
    await pool.advance(81);
    expect(starts(pool)).toBeGreaterThanOrEqual(8);
  });

  test("differs from one that loops with success, which is slowed only later", async () => {
    const pool = await simulate(NODE);
    await pool.queue(1, { ...FOR_EVER, ExitsWith: 0 });
    await pool.advance(1);
    expect(starts(pool)).toBeGreaterThan(20);
    await pool.advance(29);
    expect(starts(pool)).toBeLessThan(45);
  });

  test.each([0.01, 5])(
    "differs from one that succeeds in %f s, which still runs every 10 s",
    async (RunsForSeconds) => {
      const pool = await simulate(NODE);
      await pool.queue(1, { ...FOR_EVER, ExitsWith: 0, RunsForSeconds });
      await pool.advance(600);
      const before = starts(pool);
      await pool.advance(100);
      expect(starts(pool) - before).toBe(10);
    },
  );
});

describe("a retry", () => {
  const ONCE_MORE = {
    RunsForSeconds: 1,
    ExitsWith: 0,
    Rank: expr('Machine == "hole"'),
    ...attributesOf("max_retries = 1"),
  };
  const ON_GOOD = { Requirements: expr('Machine == "good"') };

  async function withHole() {
    const pool = await simulate({ hole: cores(1), good: cores(1) }, "NEGOTIATOR_PRE_JOB_RANK = 0");
    pool.computers.get("hole").isBroken = true;
    return pool;
  }

  test("waits a while for another machine, and lets other jobs past", async () => {
    const pool = await withHole();
    await pool.queue(1, { ...ON_GOOD, RunsForSeconds: 10, ExitsWith: 0 }, "bob");
    await pool.queue(1, ONCE_MORE);
    expect((await pool.why(2)).fallAway[0]).toMatchObject({
      example: "hole",
      reason: expect.stringContaining("has failed there"),
    });
    await pool.queue(1, ONCE_MORE);
    await pool.advance(15);
    expect([pool.startsOn("hole"), await successes(pool)]).toEqual([["2.0", "3.0"], 3]);
  });

  test("goes back to the same machine if the others stay busy", async () => {
    const pool = await withHole();
    await pool.queue(1, ON_GOOD, "bob");
    await pool.queue(1, ONCE_MORE);
    await pool.advance(22);
    expect(pool.startsOn("hole")).toEqual(["2.0", "2.0"]);
  });

  test("waits no longer than that because its owner's older jobs fill the other machines", async () => {
    const pool = await simulate({ free: cores(2), good: cores(1) });
    await pool.queue(1, ON_GOOD);
    await pool.advance(20);
    await pool.queue(2, { ...ONCE_MORE, ...FAILS });
    await pool.advance(22);
    expect(await pool.pastValues("NumJobStarts")).toEqual([2, 2]);
  });

  test("goes back at once if no other machine suits it", async () => {
    const pool = await withHole();
    await pool.queue(1, { ...ONCE_MORE, Requirements: expr('Machine == "hole"') });
    await pool.advance(0.2);
    expect(pool.startsOn("hole")).toEqual(["1.0", "1.0"]);
  });

  test.each([
    [2, 30, 2],
    [32, 30, 2],
    [32, 30, 0.02],
    [2, 8, 100],
  ])("saves every job from a broken machine of %i cores: %i jobs of %f s", async (size, count, seconds) => {
    const pool = await simulate({ hole: cores(size), good: cores(4) });
    pool.computers.get("hole").isBroken = true;
    const template = { ...ONCE_MORE, Rank: 0, RunsForSeconds: seconds, Cmd: "/work" };
    for (let made = 0; made < count; made++) pool.track(pool.submit("ann", template, [{}]));
    await pool.runUntil(() => pool.store.past.length === count, 300);
    expect(await successes(pool)).toBe(count);
  });
});

describe("jobs that are submitted one by one", () => {
  const GOOD = { RunsForSeconds: 0.05, ExitsWith: 0, Cmd: "/work" };

  async function oneByOne(pool, count, templateOf, user = "ann") {
    for (let index = 0; index < count; index++) await pool.queue(1, templateOf(index), user);
  }

  test.each([
    ["one program", () => GOOD],
    ["a program each", (index) => ({ ...GOOD, Cmd: `/work${index}` })],
    ["long runs", () => ({ ...GOOD, RunsForSeconds: 600 })],
  ])("with %s get a broken machine quarantined, though it is everybody's first choice", async (_, templateOf) => {
    const pool = await simulate({ hole: cores(2), good: cores(4) });
    pool.computers.get("hole").isBroken = true;
    await oneByOne(pool, 30, templateOf);
    await pool.advance(12);
    expect(await quarantined(pool)).toEqual(["hole"]);
    expect(pool.startsOn("hole").length).toBeLessThanOrEqual(16);
  });

  test.each([0.2, 0.5, 1])("and last %f s lose few to a broken machine", async (RunsForSeconds) => {
    const pool = await simulate({ hole: cores(2), good: cores(4) });
    pool.computers.get("hole").isBroken = true;
    await oneByOne(pool, 40, () => ({ ...GOOD, RunsForSeconds }));
    await pool.advance(12);
    const lost = pool.startsOn("hole").length;
    expect(lost).toBeLessThanOrEqual(11);
    expect(await quarantined(pool)).toEqual(lost < 10 ? [] : ["hole"]);
  });

  test.each([
    ["one program", () => "/work"],
    ["a program each", (index) => `/work${index}`],
  ])("with %s only slow down the machine that their owner's older jobs have left free", async (_, programOf) => {
    const pool = await simulate({ full: cores(2), free: cores(4) });
    await oneByOne(pool, 2, (index) => ({ Cmd: programOf(index) }));
    await pool.advance(20);
    await oneByOne(pool, 40, (index) => ({ ...FAILS, Cmd: programOf(2 + index) }));
    await pool.advance(5);
    expect(pool.startsOn("free")).toHaveLength(10);
    await pool.queue(1, GOOD, "bob");
    await pool.advance(15);
    expect([await quarantined(pool), await successes(pool)]).toEqual([[], 1]);
  });

  test("get no machine quarantined on which somebody's job is starting up well", async () => {
    const pool = await simulate({ full: cores(2), free: cores(4) });
    await pool.queue(2, { ...GOOD, RunsForSeconds: 600 });
    await pool.advance(8);
    await oneByOne(pool, 9, () => ({ ...GOOD, ...FAILS }));
    await pool.advance(3);
    await pool.queue(1, {}, "bob");
    await oneByOne(pool, 9, () => ({ ...GOOD, ...FAILS }));
    await pool.advance(20);
    expect([await quarantined(pool), pool.startsOn("free").length]).toEqual([[], 19]);
  });

  test.each([false, true])(
    "get a quarantine that a clock set back does not stretch (restart: %s)",
    async (restarts) => {
      const pool = await simulate({ hole: cores(2), good: cores(4) }, "KUNTUR_AUTO_QUARANTINE_SECONDS = 30");
      pool.computers.get("hole").isBroken = true;
      await oneByOne(pool, 30, () => GOOD);
      const isQuarantined = () => Boolean(pool.manager.parts.machines.named("hole").orders.quarantine);
      pool.clock.steppedMs = -86_400_000;
      if (restarts) {
        pool.crash("manager");
        pool.start("manager");
      }
      await pool.advance(20);
      expect(isQuarantined()).toBe(true);
      await pool.advance(11);
      expect(isQuarantined()).toBe(false);
    },
  );

  test.each([
    ["fail everywhere", (pool) => oneByOne(pool, 40, () => ({ ...GOOD, ...FAILS }))],
    [
      "are mended after many failures",
      (pool) => oneByOne(pool, 30, (index) => ({ ...GOOD, ...(index < 10 && FAILS) })),
    ],
    [
      "are broken, while another program of their owner's fills the other machine",
      async (pool) => {
        await pool.queue(4, { Cmd: "/other", Requirements: expr('Machine == "b"') });
        await oneByOne(pool, 20, () => ({ ...GOOD, ...FAILS }));
      },
    ],
    [
      "are broken, while another user runs the same program",
      async (pool) => {
        await pool.queue(4, { Cmd: "/work", Requirements: expr('Machine == "b"') }, "bob");
        await oneByOne(pool, 20, () => ({ ...GOOD, ...FAILS }));
      },
    ],
    [
      "fail, and can only run on one machine",
      (pool) =>
        oneByOne(pool, 40, (index) => ({
          ...GOOD,
          ...(index % 2 && FAILS),
          Requirements: expr(`Machine == "${index % 2 ? "a" : "b"}"`),
        })),
    ],
  ])("get no machine quarantined if they %s", async (_, submit) => {
    const pool = await simulate({ a: cores(2), b: cores(4) });
    await submit(pool);
    await pool.advance(20);
    expect(await quarantined(pool)).toEqual([]);
  });
});
