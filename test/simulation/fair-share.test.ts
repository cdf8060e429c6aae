import { describe, expect, test } from "vitest";
import { expr, LEISURELY, simulate } from "../support/simulation.ts";

const HOUR = 3600;
const cores = (count, more = "") => `NUM_CPUS = ${count}\nMEMORY = 65536\n${more}`;
/** Only a super user can charge jobs to any name. */
const ANY_NAME = "QUEUE_ALL_USERS_TRUSTED = true";
const leisurely = (machines, config = "") => simulate(machines, `${ANY_NAME}\n${config}`, { timing: LEISURELY });
const inUse = (pool) => pool.books("WeightedResourcesUsed");
const as = (name, more = {}) => ({ AccountingGroup: name, ...more });

/** Jobs of uneven length, so that cores come free one by one. */
const stream = (count, seconds) =>
  Array.from({ length: count }, (_, proc) => ({ RunsForSeconds: seconds + 7 * (proc % 13) }));

describe("priority", () => {
  test("settles at the cores in use, and then halves each half-life", async () => {
    const pool = await leisurely({ node: cores(10) }, "PRIORITY_HALFLIFE = 3600\nDEFAULT_PRIO_FACTOR = 1");
    await pool.queue(5, { RequestCpus: 2, RunsForSeconds: 15 * HOUR });
    await pool.advance(HOUR);
    expect((await pool.books("Priority")).ann).toBeCloseTo(5.25, 2);
    await pool.advance(14 * HOUR);
    for (const expected of [10, 5, 2.5, 1.25, 0.625, 0.5]) {
      expect((await pool.books("Priority")).ann).toBeCloseTo(expected, 2);
      await pool.advance(HOUR);
    }
    expect((await pool.books("WeightedAccumulatedUsage")).ann / HOUR).toBeCloseTo(150, 2);
  });

  test("is the same whether or not the manager was down while jobs ran and ended", async () => {
    const figures = [];
    for (const hasDowntime of [false, true]) {
      const pool = await leisurely({ node: cores(8) }, "PRIORITY_HALFLIFE = 3600");
      await pool.queue([{ RunsForSeconds: 2 * HOUR }, { RunsForSeconds: 9 * HOUR }], {
        RequestCpus: 4,
        JobLeaseDuration: 9 * HOUR,
      });
      await pool.advance(HOUR);
      if (hasDowntime) pool.crash("manager");
      await pool.advance(2 * HOUR);
      pool.start("manager");
      await pool.advance(60);
      figures.push([
        (await pool.books("Priority")).ann,
        (await pool.books("WeightedAccumulatedUsage")).ann,
        (await inUse(pool)).ann,
      ]);
    }
    expect(figures[1]).toEqual(figures[0].map((figure) => expect.closeTo(figure, 0)));
  });

  test("shares settle in inverse proportion to effective priority", async () => {
    const pool = await leisurely({ node: cores(70) }, "PRIORITY_HALFLIFE = 1e12");
    for (const [user, priority] of Object.entries({ a: 5, b: 10, c: 20 })) {
      await pool.setAccount(user, "priority", priority);
      await pool.queue(stream(140, 600), as(user));
    }
    await pool.advance(1300);
    expect(await inUse(pool)).toEqual({ a: 40, b: 20, c: 10 });
  });

  test("floors come first, ceilings hold, nice users come last, and all of it outlives a restart", async () => {
    const pool = await leisurely({ node: cores(10) });
    pool.manager.switchOff(["NEGOTIATOR"]);
    await pool.setAccount("low", "factor", 1e9);
    await pool.setAccount("low", "floor", 3);
    await pool.setAccount("capped", "ceiling", 2);
    for (const user of ["nice-user.x", "low", "capped", "plain"]) await pool.queue(user === "plain" ? 4 : 10, as(user));
    pool.crash("manager");
    pool.start("manager");
    await pool.advance(5);
    expect(await inUse(pool)).toEqual({ low: 4, capped: 2, plain: 4 });
    expect((await pool.why(3, 9)).summary).toContain("capped@pool.test uses 2 of 2 under their ceiling");
  });
});

describe("groups", () => {
  const TREE = `GROUP_NAMES = physics, physics.hep, physics.lep, chemistry
    GROUP_QUOTA_physics = 20\nGROUP_QUOTA_physics.hep = 15\nGROUP_QUOTA_physics.lep = 5\nGROUP_QUOTA_chemistry = 10`;
  const DYNAMIC = `GROUP_NAMES = physics, physics.hep, physics.lep, chemistry
    GROUP_QUOTA_DYNAMIC_chemistry = 0.33334\nGROUP_QUOTA_DYNAMIC_physics = 0.66667
    GROUP_QUOTA_DYNAMIC_physics.hep = 0.75\nGROUP_QUOTA_DYNAMIC_physics.lep = 0.25`;
  const SURPLUS_WITHIN = `${TREE}\nGROUP_ACCEPT_SURPLUS_physics.hep = true\nGROUP_ACCEPT_SURPLUS_physics.lep = true`;
  const everyone = ["physics.hep.h", "physics.lep.l", "chemistry.c"];

  test.each([
    ["static quotas are met", TREE, 30, everyone, [15, 5, 10]],
    ["static quotas are not scaled up", TREE, 60, everyone, [15, 5, 10]],
    [
      "static quotas are scaled down",
      `${TREE}\nNEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION = false`,
      12,
      everyone,
      [6, 2, 4],
    ],
    ["dynamic quotas follow the pool's size", DYNAMIC, 30, everyone, [15, 5, 10]],
    ["a surplus stays within a parent that accepts none", SURPLUS_WITHIN, 30, ["physics.lep.l"], [20]],
    [
      "a surplus goes to the nearest group first",
      `${TREE}\nGROUP_ACCEPT_SURPLUS = true`,
      30,
      ["physics.lep.l", "chemistry.c"],
      [20, 10],
    ],
    ["a surplus is shared by quota", `${TREE}\nGROUP_ACCEPT_SURPLUS = true`, 60, everyone, [30, 10, 20]],
    ["users with no group get what is left", TREE, 40, ["physics.hep.h", "loner"], [15, 25]],
    [
      "autoregroup shares what is left by user",
      `${TREE}\nGROUP_AUTOREGROUP = true`,
      50,
      ["physics.lep.l", "chemistry.c"],
      [25, 25],
    ],
  ])("%s", async (_name, config, cpus, users, expected) => {
    const pool = await leisurely({ node: cores(cpus) }, config);
    pool.manager.switchOff(["NEGOTIATOR"]);
    for (const user of users) await pool.queue(40, as(user));
    pool.manager.switchOff([]);
    await pool.advance(1);
    const usage = await inUse(pool);
    expect(users.map((user) => usage[user])).toEqual(expected);
  });

  test("why names the quota that is in the way", async () => {
    const pool = await leisurely({ node: cores(30) }, TREE);
    await pool.queue(6, as("physics.lep.l"));
    expect(await pool.why(1, 5)).toMatchObject({
      canRun: false,
      fallAway: [{ stage: "quota", knobs: expect.arrayContaining(["GROUP_QUOTA_physics.lep"]) }],
    });
  });
});

test("concurrency limits count amounts, ignore case, have defaults for sets, and free up", async () => {
  const pool = await leisurely({ node: cores(30) }, "XSW_LIMIT = 5\nCONCURRENCY_LIMIT_DEFAULT_LARGE = 1");
  await pool.queue([{ RunsForSeconds: 100 }, {}, {}, {}], { ConcurrencyLimits: "xsw:2" });
  await pool.queue(2, { ConcurrencyLimits: "XSW, other" }, "bob");
  await pool.queue([
    { ConcurrencyLimits: "large.a" },
    { ConcurrencyLimits: "large.a" },
    { ConcurrencyLimits: "large.b" },
  ]);
  expect(await pool.jobValues("JobStatus")).toEqual([2, 2, 1, 1, 2, 1, 2, 1, 2]);
  expect((await pool.why(2, 1)).summary).toContain("5 of 5 of the concurrency limit xsw");
  await pool.advance(101);
  expect(await pool.jobValues("JobStatus", "ClusterId == 2")).toEqual([2, 2]);
});

test("each negotiator matches and charges for its own slots alone, and keeps counting while it is off", async () => {
  const config = `DAEMON_LIST = $(DAEMON_LIST) SECOND\nSECOND = $(NEGOTIATOR)\nSECOND_ARGS = -local-name second
    NEGOTIATOR_SLOT_CONSTRAINT = Machine == "east"\nsecond.NEGOTIATOR_SLOT_CONSTRAINT = Machine == "west"\nSLOT_WEIGHT = 2 * Cpus`;
  const pool = await leisurely({ east: cores(3), west: cores(2) }, config);
  const usage = async () => [
    await pool.books("WeightedResourcesUsed", '!IsAccountingGroup && NegotiatorName == "manager"'),
    await pool.books("WeightedResourcesUsed", '!IsAccountingGroup && NegotiatorName == "second@manager"'),
  ];
  await pool.queue(20, { RunsForSeconds: 100 });
  expect(await usage()).toEqual([{ ann: 6 }, { ann: 4 }]);
  pool.manager.switchOff(["SECOND"]);
  await pool.advance(101);
  expect(await usage()).toEqual([{ ann: 6 }, { ann: 0 }]);
});

describe("a wide job among narrow ones", () => {
  async function crowd(config) {
    const pool = await simulate({ a: cores(4), b: cores(4) }, config, { timing: { ...LEISURELY, tickMs: 10_000 } });
    await pool.queue(stream(200, 100));
    await pool.queue([{ RequestCpus: 99 }, { RequestCpus: 4 }, { RequestCpus: 4 }], {}, "bob");
    return pool;
  }

  test("has cores held back after ten minutes, on no more machines than the bound allows", async () => {
    const pool = await crowd("");
    await pool.advance(595);
    expect(await inUse(pool)).toEqual({ ann: 8 });
    await pool.advance(40);
    expect((await pool.why(2, 1)).summary).toMatch(/will start on . when enough of the cores that are being held back/);
    await pool.advance(200);
    expect(await inUse(pool)).toEqual({ ann: 4, bob: 4 });
    expect(pool.story("ann")).not.toContain("evicted");
  });

  test("starves if the knob says so", async () => {
    const pool = await crowd("KUNTUR_HOLD_BACK_SECONDS = 0");
    await pool.advance(1500);
    expect(await inUse(pool)).toEqual({ ann: 8 });
  });

  test("gives the cores back when it is removed", async () => {
    const pool = await crowd("KUNTUR_HOLD_BACK_SECONDS = 20");
    for (let steps = 0; steps < 50 && (await inUse(pool)).ann === 8; steps++) await pool.advance(4);
    expect(await inUse(pool)).toEqual({ ann: 7 });
    await pool.act("remove", { cluster: 2 }, "bob");
    await pool.advance(1);
    expect(await inUse(pool)).toEqual({ ann: 8 });
  });
});

describe("preemption", () => {
  const ALLOWED = "PREEMPTION_REQUIREMENTS = true\nALLOW_PSLOT_PREEMPTION = true";
  const evictions = (pool) =>
    pool.disk.logs.get("/ann.log").flatMap(({ kind, proc }) => (kind === "evicted" ? proc : []));

  async function filled(machine, config, jobs, template = {}) {
    const pool = await simulate({ node: machine }, `${ANY_NAME}\n${config}`);
    await pool.setAccount("ann", "factor", 1e6);
    await pool.queue(jobs, template);
    return pool;
  }

  test("what is freed waits for the preempting job, however slowly the victims go", async () => {
    const pool = await filled(
      cores(4),
      ALLOWED,
      [1, 20, 40, 60, 0, 0].map((StopsInSeconds) => ({ StopsInSeconds })),
    );
    await pool.queue(1, { RequestCpus: 4 }, "bob");
    await pool.advance(50);
    expect([pool.startsOn("node").length, (await pool.why(2)).summary]).toEqual([
      4,
      "Job 2.0 will start on node when 1.3, which it preempts, has left.",
    ]);
    await pool.advance(15);
    expect(await inUse(pool)).toEqual({ ann: 0, bob: 4 });
  });

  test("a victim that is not needed is spared", async () => {
    const pool = await filled(
      cores(8),
      `${ALLOWED}\nPREEMPTION_RANK = -Cpus`,
      [1, 1, 2, 4].map((RequestCpus) => ({ RequestCpus })),
    );
    await pool.queue(1, { RequestCpus: 5 }, "bob");
    await pool.advance(3);
    expect(evictions(pool).sort()).toEqual([0, 3]);
  });

  test("a job that cannot fit evicts nobody", async () => {
    const pool = await filled(cores(4), 'PREEMPTION_REQUIREMENTS = JobId != "1.0"\nALLOW_PSLOT_PREEMPTION = true', 4);
    await pool.queue(1, { RequestCpus: 4 }, "bob");
    await pool.advance(3);
    expect([evictions(pool), (await pool.why(2)).fallAway[0].knobs]).toEqual([[], ["PREEMPTION_REQUIREMENTS"]]);
  });

  test("the machine's RANK beats priority both ways", async () => {
    const pool = await filled(cores(2, "NUM_SLOTS = 2\nRANK = TARGET.Liked"), ALLOWED, [{ Liked: 5 }, { Liked: 0 }]);
    await pool.queue(2, { Liked: 1 }, "bob");
    await pool.advance(3);
    expect([evictions(pool), (await pool.why(2, 1)).canRun]).toEqual([[1], false]);
    await pool.queue(1, { Liked: 2 });
    await pool.advance(3);
    expect(await inUse(pool)).toEqual({ ann: 2, bob: 0 });
  });

  test("retirement shields a job; with early preemption its slot is promised, and it stays if the other is removed", async () => {
    const machine = cores(1, "MAXJOBRETIREMENTTIME = 1000");
    const shielded = await filled(machine, ALLOWED, 1);
    await shielded.queue(1, {}, "bob");
    await shielded.advance(3);
    expect((await shielded.why(2)).fallAway[0].knobs).toContain("MAXJOBRETIREMENTTIME");

    const pool = await filled(machine, `${ALLOWED}\nNEGOTIATOR_CONSIDER_EARLY_PREEMPTION = true`, 1);
    await pool.queue(1, {}, "bob");
    await pool.advance(3);
    expect(await pool.slotValues("Activity", "DynamicSlot")).toEqual(["Retiring"]);
    await pool.act("remove", { cluster: 2 }, "bob");
    await pool.advance(500);
    expect([await pool.slotValues("Activity", "DynamicSlot"), evictions(pool)]).toEqual([["Busy"], []]);
  });

  test("a better user takes their share and no more, and nobody is evicted twice", async () => {
    const pool = await filled(cores(12), `${ALLOWED}\nPRIORITY_HALFLIFE = 1e12`, 30);
    await pool.setAccount("ann", "factor", 2000);
    await pool.queue(30, {}, "bob");
    await pool.advance(20);
    expect([await inUse(pool), evictions(pool).length]).toEqual([{ ann: 4, bob: 8 }, 8]);
  });

  test("a group gets its quota back even from a better user, and keeps it", async () => {
    const groups = "GROUP_NAMES = a, b\nGROUP_QUOTA_a = 3\nGROUP_QUOTA_b = 5\nGROUP_ACCEPT_SURPLUS = true";
    const pool = await filled(cores(8), `${ALLOWED}\n${groups}`, 20, as("a.x"));
    await pool.setAccount("b.y", "factor", 1e9);
    await pool.queue(20, as("b.y"), "bob");
    await pool.advance(20);
    expect([await inUse(pool), evictions(pool).length]).toEqual([{ ann: 0, "a.x": 3, "b.y": 5 }, 5]);
  });

  test("PREEMPTION_REQUIREMENTS sees how long the victim has run", async () => {
    const pool = await filled(
      cores(1),
      "PREEMPTION_REQUIREMENTS = TotalJobRunTime > 30 && RemoteUserPrio > 2 * SubmitterUserPrio",
      1,
    );
    await pool.queue(1, { Requirements: expr("TARGET.Cpus >= 1") }, "bob");
    await pool.advance(28);
    expect(evictions(pool)).toEqual([]);
    await pool.advance(5);
    expect(await inUse(pool)).toEqual({ ann: 0, bob: 1 });
  });
});
