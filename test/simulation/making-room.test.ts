import { describe, expect, test } from "vitest";
import { runWithFaults } from "../../src/simulation/faults.ts";
import { expr, LEISURELY, seeds, simulate } from "../support/simulation.ts";

const ALLOWED = "PREEMPTION_REQUIREMENTS = true\nALLOW_PSLOT_PREEMPTION = true";
const EARLY = `${ALLOWED}\nNEGOTIATOR_CONSIDER_EARLY_PREEMPTION = true`;
const cores = (count, more = "") => `NUM_CPUS = ${count}\nMEMORY = 65536\n${more}`;
const inUse = (pool) => pool.books("WeightedResourcesUsed");
const stopping = (...seconds) => seconds.map((StopsInSeconds) => ({ StopsInSeconds }));
const stream = (count, seconds) =>
  Array.from({ length: count }, (_, proc) => ({ RunsForSeconds: seconds + 7 * (proc % 13) }));
const evictions = (pool, user = "ann") =>
  pool.disk.logs.get(`/${user}.log`).flatMap(({ kind, proc }) => (kind === "evicted" ? proc : []));

/** A machine full of the jobs of ann, whose priority is poor. */
async function filled(machine, config, jobs, template = {}) {
  const pool = await simulate({ node: machine }, config);
  await pool.setAccount("ann", "factor", 1e6);
  await pool.queue(jobs, template);
  return pool;
}

describe("a preemption", () => {
  test.each([
    ["the manager's reconfig", (pool) => pool.manager.reconfigure(pool.configOf("manager"))],
    ["the agent's reconfig", (pool) => pool.agents.get("node").reconfigure(pool.configOf("node", cores(8)))],
    ["a lost link", (pool) => pool.network.cut("node")],
    ["the negotiator being switched off", (pool) => pool.manager.switchOff(["NEGOTIATOR"])],
    ["the manager's restart", (pool) => [pool.crash("manager"), pool.start("manager")]],
  ])("outlasts %s, with no further victims", async (_name, disturb) => {
    const pool = await filled(cores(8), `${ALLOWED}\nPREEMPTION_RANK = -DSlotId`, stopping(1, 1, 30, 40, 0, 0, 0, 0));
    await pool.queue(1, { RequestCpus: 4 }, "bob");
    await pool.advance(10);
    disturb(pool);
    await pool.advance(40);
    expect([await inUse(pool), evictions(pool).sort(), pool.startsOn("node").length]).toEqual([
      { ann: 4, bob: 4 },
      [0, 1, 2, 3],
      9,
    ]);
  });

  test("is called off by a reconfig that forbids it, while its victim is still retiring", async () => {
    const pool = await filled(cores(1, "MAXJOBRETIREMENTTIME = 1000"), EARLY, 1);
    await pool.queue(1, {}, "bob");
    await pool.advance(3);
    pool.manager.reconfigure(pool.configOf("manager", "PREEMPTION_REQUIREMENTS = false"));
    await pool.advance(3);
    expect(await pool.slotValues("Activity", "DynamicSlot")).toEqual(["Busy"]);
  });

  test("does not lose its room to another in the same slot", async () => {
    const jobs = stopping(5, 5, 30, 30, 5, 5, 40, 40, 0, 0, 0, 0);
    const pool = await filled(cores(12), `${ALLOWED}\nPREEMPTION_RANK = -DSlotId`, jobs);
    await pool.queue(2, { RequestCpus: 4 }, "bob");
    await pool.advance(50);
    expect([await inUse(pool), evictions(pool).length, pool.startsOn("node").length]).toEqual([
      { ann: 4, bob: 8 },
      8,
      14,
    ]);
  });

  test("takes the place of a job that is leaving anyway", async () => {
    const pool = await filled(cores(2), `${ALLOWED}\nPREEMPTION_RANK = DSlotId`, stopping(20, 0));
    await pool.act("remove", { cluster: 1, proc: 0 });
    await pool.queue(1, {}, "bob");
    await pool.advance(25);
    expect([await inUse(pool), pool.startsOn("node")]).toEqual([{ ann: 1, bob: 1 }, ["1.0", "1.1", "2.0"]]);
  });

  test("leaves its retiring victim to a drain that comes after it", async () => {
    const pool = await filled(cores(1, "MAXJOBRETIREMENTTIME = 60\nMachineMaxVacateTime = 1"), EARLY, 1);
    await pool.queue(1, {}, "bob");
    await pool.advance(3);
    await pool.order({ kind: "drain", machines: { name: "node" }, speed: "graceful", onCompletion: "nothing" });
    await pool.advance(60);
    expect(evictions(pool)).toEqual([0]);
  });

  test("is open to a job that PREEMPTION_REQUIREMENTS tells from the one ahead of it", async () => {
    const pool = await filled(cores(1), "PREEMPTION_REQUIREMENTS = TARGET.Urgent", 1);
    await pool.queue([{ Urgent: false }, { Urgent: true }], {}, "bob");
    await pool.advance(3);
    expect(pool.startsOn("node")).toEqual(["1.0", "2.1"]);
  });

  test("does not go back and forth between equals", async () => {
    const pool = await simulate({ node: cores(1) }, ALLOWED);
    await pool.queue(1);
    await pool.queue(1, {}, "bob");
    await pool.advance(120);
    expect([evictions(pool), evictions(pool, "bob")]).toEqual([[0], []]);
  });

  test("evicts nobody to bring a machine down to its cap", async () => {
    const pool = await filled(cores(4), ALLOWED, 4);
    await pool.order({ kind: "cap", machines: { name: "node" }, cpus: 2, isPercent: false });
    await pool.queue(1, {}, "bob");
    await pool.advance(3);
    expect([evictions(pool), (await pool.why(2)).fallAway[0].stage]).toEqual([[], "orders"]);
  });

  test("evicts nobody for a job that its dynamic slot would refuse", async () => {
    const pool = await filled(cores(2, 'START = PartitionableSlot || TARGET.Owner == "ann"'), ALLOWED, 2);
    await pool.queue(1, {}, "bob");
    await pool.advance(3);
    expect(evictions(pool)).toEqual([]);
  });

  test.each([
    ["by its requirements", { Requirements: expr("countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= 1") }],
    ["by RequireGPUs alone", {}],
  ])("frees the device that the job asks for %s", async (_name, more) => {
    const config = `${ALLOWED}\nPREEMPTION_RANK = -DSlotId`;
    const pool = await filled(cores(4, "MACHINE_RESOURCE_GPUs = old, new"), config, 2, { RequestGPUs: 1 });
    await pool.queue(1, { RequestGPUs: 1, RequireGPUs: expr('Id == "new"'), ...more }, "bob");
    await pool.advance(5);
    expect([evictions(pool), await inUse(pool)]).toEqual([[1], { ann: 1, bob: 1 }]);
  });

  test("does not hand out a concurrency limit that its victim still holds", async () => {
    const machines = { node: cores(1), other: cores(1, 'START = TARGET.Owner == "cat"') };
    const pool = await simulate(machines, `${ALLOWED}\nX_LIMIT = 1`);
    await pool.setAccount("ann", "factor", 1e6);
    await pool.queue(1, { ConcurrencyLimits: "x", StopsInSeconds: 60 });
    await pool.queue(1, {}, "bob");
    await pool.advance(3);
    await pool.queue(1, { ConcurrencyLimits: "x", Requirements: expr('TARGET.Machine == "other"') }, "cat");
    await pool.advance(3);
    expect(pool.startsOn("other")).toEqual([]);
  });
});

describe("holding back", () => {
  const prompt = (machines, config = "") =>
    simulate(machines, `KUNTUR_HOLD_BACK_SECONDS = 20\n${config}`, { timing: { ...LEISURELY, tickMs: 5000 } });
  const isHeldFor = async (pool, cluster) => (await pool.why(cluster)).summary.includes("being held back");

  test("is not blocked by a better job that waits for some other machine", async () => {
    const pool = await prompt({ node: cores(4), rare: cores(1, "START = TARGET.Rare =?= true") });
    await pool.setAccount("cat", "factor", 1);
    await pool.queue(2, { Rare: true, Requirements: expr('TARGET.Machine == "rare"') }, "cat");
    await pool.queue(stream(60, 60));
    await pool.queue(1, { RequestCpus: 4 }, "bob");
    await pool.advance(220);
    expect(await inUse(pool)).toEqual({ ann: 0, bob: 4, cat: 1 });
  });

  test("gets a wide job into a quota that its group's narrow jobs keep full", async () => {
    const pool = await prompt(
      { node: cores(16) },
      "GROUP_NAMES = g\nGROUP_QUOTA_g = 4\nQUEUE_ALL_USERS_TRUSTED = true",
    );
    await pool.queue(stream(60, 60), { AccountingGroup: "g.narrow" });
    await pool.queue(1, { RequestCpus: 4, AccountingGroup: "g.wide" }, "bob");
    await pool.advance(200);
    expect(await inUse(pool)).toEqual({ "g.narrow": 0, "g.wide": 4 });
  });

  test("does not count against the job's own ceiling when another machine comes free", async () => {
    const pool = await prompt({ a: cores(4), b: cores(4) });
    await pool.setAccount("bob", "ceiling", 4);
    await pool.queue(3, { Requirements: expr('TARGET.Machine == "a"') });
    await pool.queue(1, { RequestCpus: 4, RunsForSeconds: 60 });
    await pool.queue(1, { RequestCpus: 4 }, "bob");
    await pool.advance(40);
    expect(await isHeldFor(pool, 3)).toBe(true);
    await pool.advance(25);
    expect(pool.startsOn("b")).toEqual(["2.0", "3.0"]);
  });

  test("keeps its cores through a reconfig", async () => {
    const pool = await prompt({ node: cores(2) });
    await pool.queue([{ RunsForSeconds: 50 }, {}, {}]);
    await pool.queue(1, { RequestCpus: 2 }, "bob");
    await pool.advance(60);
    pool.manager.reconfigure(pool.configOf("manager"));
    await pool.advance(10);
    expect([await inUse(pool), await isHeldFor(pool, 2)]).toEqual([{ ann: 1 }, true]);
  });

  test("does not keep the job from preempting once it may", async () => {
    const pool = await prompt({ node: cores(4) }, `${ALLOWED}\nPREEMPTION_REQUIREMENTS = TotalJobRunTime > 60`);
    await pool.setAccount("ann", "factor", 1e6);
    await pool.queue([{ RunsForSeconds: 50 }, {}, {}, {}, {}]);
    await pool.queue(1, { RequestCpus: 3 }, "bob");
    await pool.advance(80);
    expect([await inUse(pool), evictions(pool).length]).toEqual([{ ann: 1, bob: 3 }, 2]);
  });

  test("costs no further victims when a better job preempts on that machine", async () => {
    const pool = await prompt({ node: cores(8) }, `${ALLOWED}\nPREEMPTION_REQUIREMENTS = TARGET.Owner == "cat"`);
    await pool.setAccount("ann", "factor", 1e6);
    await pool.queue(8);
    await pool.queue(1, { RequestCpus: 4 }, "bob");
    await pool.advance(40);
    await pool.queue(1, {}, "cat");
    await pool.advance(10);
    expect([await inUse(pool), await isHeldFor(pool, 2)]).toEqual([{ ann: 7, cat: 1 }, true]);
  });
});

test.each(seeds("1-6"))("seed %i: after crashes and reconfigs every job is done and nothing is kept", async (seed) => {
  const machines = { big: cores(8), small: cores(4, "RANK = TARGET.Liked"), split: cores(2, "NUM_SLOTS = 2") };
  const config = `${EARLY}\nGROUP_NAMES = a, b\nGROUP_QUOTA_a = 6\nGROUP_QUOTA_b = 5\nGROUP_ACCEPT_SURPLUS_a = true
    QUEUE_ALL_USERS_TRUSTED = true\nX_LIMIT = 3\nKUNTUR_HOLD_BACK_SECONDS = 3\nKUNTUR_HOLD_BACK_MAX_FRACTION = 0.6\nMAXJOBRETIREMENTTIME = TARGET.Shield`;
  const pool = await simulate(machines, config, { seed });
  const { random, clock } = pool;
  await pool.setAccount("ann", "factor", 1e5);
  let submitted = 0;
  for (let count = 0; count < 12; count++) {
    const template = {
      ...random.pick([{}, {}, { AccountingGroup: "a.x" }, { AccountingGroup: "b.y" }, { AccountingGroup: "b.z" }]),
      ...random.pick([{}, {}, { ConcurrencyLimits: "x" }, { Liked: 1 }, { Shield: 15 }]),
      RequestCpus: random.pick([1, 1, 2, 4]),
    };
    const jobs = Array.from({ length: random.between(1, 8) }, () => ({
      RunsForSeconds: random.between(5, 40),
      StopsInSeconds: random.between(0, 10),
    }));
    submitted += jobs.length;
    clock.after(random.between(0, 60_000), () => pool.track(pool.submit(random.pick(["ann", "bob"]), template, jobs)));
    clock.after(random.between(0, 90_000), () => {
      const name = random.pick(Object.keys(machines));
      const change = random.pick(["", "ALLOW_PSLOT_PREEMPTION = false", "PREEMPTION_REQUIREMENTS = false"]);
      pool.manager?.reconfigure(pool.configOf("manager", change));
      pool.agents.get(name)?.reconfigure(pool.configOf(name, machines[name]));
    });
  }

  await runWithFaults(pool, ["crash", "cutLinks", "failCommit"], 90);
  expect(await pool.runUntil(() => pool.store.past.length === submitted, 3600)).toBe(true);
  await pool.advance(5);

  const { context, parts } = pool.manager;
  const [{ accountant }] = context.negotiators.all;
  const slots = [...parts.machines.all].flatMap((machine) => machine.slots);
  expect(pool.store.past.filter(({ attributes }) => attributes.JobStatus !== 4)).toEqual([]);
  expect([parts.heldRooms.all, slots.flatMap(({ withheld }) => Object.values(withheld))]).toEqual([[], []]);
  expect(
    [...[...accountant.all].map(({ name }) => accountant.usageOf(name)), accountant.groups.root.usage].filter(Boolean),
  ).toEqual([]);
  expect(accountant.boundOn({ submitter: "ann", weight: 1, limits: [["x", 4]] })).toMatchObject({ used: 0 });
});
