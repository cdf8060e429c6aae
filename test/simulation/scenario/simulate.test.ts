import { expect, test } from "vitest";
import { HOUR, resultsOf } from "../../support/scenario.ts";

const scenario = (duration, machines, arrivals, more = "") =>
  `duration: ${duration}\nmachines: [${machines}]\narrivals: [${arrivals}]\n${more}`;
const run = async (...parts) => (await resultsOf(scenario(...parts)))[0];

test("the figures are those that can be worked out by hand", async () => {
  const { pool, idleJobs } = await run("4h", "{cpus: 4}", "{user: ann, count: 5, cpus: 2, runs_for: 1h}");
  expect(pool).toMatchObject({
    cores: 4,
    submitted: 5,
    completed: 5,
    idle: 0,
    coreSeconds: 10 * HOUR,
    utilisation: 0.625,
  });
  expect(pool.waitSeconds).toEqual({ mean: 0.8 * HOUR, median: HOUR, p95: 2 * HOUR, longest: 2 * HOUR });
  expect([0, 45, 75, 119].map((step) => [pool.busyCores[step], idleJobs[step]])).toEqual([
    [4, 3],
    [4, 1],
    [2, 0],
    [0, 0],
  ]);
});

test("a job that never starts counts with its wait until the end, and is warned of", async () => {
  const { users, warnings } = await run("2h", "{cpus: 4}", "{user: ann, at: 30m, cpus: 8, runs_for: 1h}");
  expect(users.ann).toMatchObject({ idle: 1, share: 0, waitSeconds: { longest: 1.5 * HOUR } });
  expect(warnings).toMatchObject([
    { problem: expect.stringMatching(/^none of these jobs of ann started.*requests 8 cores/), at: { line: 3 } },
  ]);
});

test("a seed fixes the jobs, whatever the configuration does with them", async () => {
  const text = (seed) =>
    scenario(
      "1d",
      "{cpus: 4}",
      "{user: ann, rate: 10/h, runs_for: about 20m}",
      `seed: ${seed}\ncompare: {a: , b: , c: NUM_CPUS = 1}`,
    );
  const [[a, b, c], [other]] = [await resultsOf(text(1)), await resultsOf(text(2))];
  expect(b.pool).toEqual(a.pool);
  expect(c.pool).toMatchObject({ cores: 1, submitted: a.pool.submitted });
  expect(other.pool.coreSeconds).not.toBe(a.pool.coreSeconds);
  expect(Math.abs(a.pool.submitted - 240)).toBeLessThan(50);
  expect(Math.abs(a.pool.coreSeconds / a.pool.completed - 1200)).toBeLessThan(250);
});

test("listed run times are taken in turn, and a series stops before its until", async () => {
  const { pool } = await run("6h", "{cpus: 4}", "{user: ann, at: 1h, every: 1h, until: 4h, runs_for: [10m, 20m]}");
  expect(pool).toMatchObject({ completed: 3, coreSeconds: 40 * 60 });
});

test("shares follow the factors, and a ceiling holds", async () => {
  const arrivals = ["ann", "bob", "cat"].map((user) => `{user: ${user}, count: 1000, runs_for: 1h to 2h}`).join();
  const { users, coresAt } = await run(
    "2d",
    "{cpus: 32}",
    arrivals,
    "users: {ann: {factor: 100}, bob: {factor: 400}, cat: {factor: 1, ceiling: 2}}",
  );
  expect(users.ann.share / users.bob.share).toBeGreaterThan(1.8);
  expect(Math.max(...users.cat.busyCores)).toBe(2);
  expect(coresAt(users.ann, 40) + coresAt(users.bob, 40)).toBeCloseTo(30);
});

test("groups get their quotas", async () => {
  const { groups } = await run(
    "6h",
    "{cpus: 8}",
    "{user: ann, count: 99, runs_for: 1h}, {user: bob, count: 99, runs_for: 1h}",
    "users: {ann: {group: physics}, bob: {group: art}}\nconfig: |\n  GROUP_NAMES = physics art\n  GROUP_QUOTA_physics = 6\n  GROUP_QUOTA_art = 2",
  );
  expect([groups.physics.share, groups.art.share]).toEqual([0.75, 0.25]);
});

test("jobs and machines see each other's attributes", async () => {
  const { machines } = await run(
    "2h",
    `{name: east, cpus: 2, attributes: {Site: east}}, {name: west, cpus: 2, attributes: {Site: west}, config: START = Urgent}`,
    `{user: ann, count: 2, runs_for: 1h, attributes: {Urgent: true}, submit: 'requirements = Site == "west"'},
     {user: ann, count: 9, runs_for: 45m}`,
  );
  expect([machines.west.completed, machines.east.completed]).toEqual([2, 4]);
});

test("a machine's own policy preempts, and the vacate time bounds a slow job", async () => {
  const config = "config: |\n  PREEMPT = TotalJobRunTime >= 1800\n  WANT_SUSPEND = false\n  MachineMaxVacateTime = 120";
  const { pool } = await run("1h", "{cpus: 1}", "{user: ann, runs_for: 2h, stops_in: 1h}", config);
  expect(pool).toMatchObject({ preemptions: 1, evictions: 0, lostCoreSeconds: 1800 + 120, running: 1 });
});

test("a policy can follow the time of day", async () => {
  const { pool } = await run(
    "4h",
    "{cpus: 1}",
    "{user: ann, runs_for: 1h}",
    "config: START = ClockDay == 1 && ClockMin >= 120",
  );
  expect(pool.waitSeconds.longest).toBe(2 * HOUR);
});

test.each([
  ["go on after a freeze shorter than their lease", "{at: 10m, freeze: a, for: 20m}", 80, 0],
  ["run elsewhere when their lease ends", "{at: 10m, freeze: a}", 110, 600],
  [
    "run elsewhere at once after a quarantine with requeue",
    "{at: 10m, freeze: a, for: 20m}, {at: 12m, quarantine: a, requeue: true}",
    72,
    600,
  ],
])("a frozen machine's jobs %s, and complete once", async (_, orders, endMinute, lostCoreSeconds) => {
  const { pool } = await run(
    "2h",
    "{name: a, cpus: 1}, {name: b, cpus: 1}",
    "{user: ann, runs_for: 1h}",
    `orders: [${orders}]`,
  );
  expect(pool).toMatchObject({ completed: 1, lostCoreSeconds, coreSeconds: HOUR + lostCoreSeconds });
  expect(pool.busyCores.findLastIndex((cores) => cores > 0.5) + 1).toBe(endMinute);
});

test("an order at the start comes before the jobs, and one can follow another at once", async () => {
  const orders = "orders: [{at: 1h, drain: node, for: 1h}, {at: 0, drain: node, for: 1h}]";
  const { pool } = await run("4h", "{count: 2, cpus: 1}", "{user: ann, count: 2, runs_for: 1h}", orders);
  expect(pool).toMatchObject({ completed: 2, evictions: 0, waitSeconds: { mean: 2 * HOUR } });
});

test("an order that the manager refuses ends the run with its line", async () => {
  const orders = "orders:\n  - {at: 1m, drain: node}\n  - {at: 2m, drain: node}";
  await expect(run("1h", "{cpus: 1}", "{user: ann, runs_for: 1h}", orders)).rejects.toThrow(
    /^s.yaml:6: Draining already/,
  );
});

test("large submissions are split, and refused ones are warned of and not counted", async () => {
  const config = "config: |\n  MAX_JOBS_PER_SUBMISSION = 4\n  MAX_JOBS_PER_OWNER = 9";
  const { pool, warnings } = await run("1h", "{cpus: 1}", "{user: ann, count: 12, runs_for: 1m}", config);
  expect(pool).toMatchObject({ submitted: 8, completed: 8 });
  expect(warnings).toMatchObject([{ problem: expect.stringContaining("MAX_JOBS_PER_OWNER") }]);
});

test("any name can be a user's", async () => {
  const { users } = await run("1h", "{cpus: 1}", "{user: __proto__, runs_for: 1m}", "users:\n  __proto__: {factor: 5}");
  expect(Object.entries(users)).toMatchObject([["__proto__", { completed: 1 }]]);
});
