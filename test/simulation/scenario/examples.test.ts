import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { EXAMPLES, HOUR, resultsOfExample } from "../../support/scenario.ts";

test("every example is tested here", () => {
  expect(readdirSync(EXAMPLES).sort().join(" ")).toBe(
    "dead-node.yaml drain.yaml power-cap.yaml two-negotiators.yaml wide-job.yaml",
  );
});

test("a drain loses the running work unless jobs may retire, and backfill uses the cores meanwhile", async () => {
  const [abrupt, retiring] = await resultsOfExample("drain");
  expect(abrupt.users.ann).toMatchObject({ evictions: 30, preemptions: 0 });
  expect(abrupt.users.ann.lostCoreSeconds).toBeCloseTo(30 * 1.5 * HOUR, 0);
  expect(abrupt.coresAt(abrupt.pool, 4)).toBe(0);
  expect(retiring.users.ann.lostCoreSeconds).toBe(0);
  expect(retiring.coresAt(retiring.machines.backfilled, 4)).toBeCloseTo(15);
  expect(retiring.coresAt(retiring.machines.plain, 4)).toBeLessThan(10);
  expect(retiring.coresAt(retiring.users.cat, 4)).toBe(0);
});

test("each negotiator's books hold just the claims on its own slots", async () => {
  const [one, two] = await resultsOfExample("two-negotiators");
  const inUse = ({ accounts }, isGpu) =>
    accounts
      .filter(({ negotiator }) => negotiator.startsWith("GPU") === isGpu)
      .reduce((sum, each) => sum + each.weightInUse, 0);
  expect([inUse(one, false), inUse(two, false), inUse(two, true)]).toEqual([96, 64, 32]);
  expect(one.users.bob.share).toBeCloseTo(1 / 2, 1);
  expect(two.users.bob.share).toBeCloseTo(1 / 3, 1);
});

test("a wide job evicts just enough narrow ones, and without preemption it waits but does not starve", async () => {
  const [holding, preempting] = await resultsOfExample("wide-job");
  expect(preempting.users.filler.preemptions).toBe(3 * 32);
  expect(preempting.users.wide).toMatchObject({ completed: 3, preemptions: 0 });
  expect(preempting.users.wide.waitSeconds.longest).toBeLessThan(120);
  expect(holding.pool).toMatchObject({ preemptions: 0, lostCoreSeconds: 0 });
  expect(holding.users.wide.completed).toBe(3);
  expect(holding.users.wide.waitSeconds.longest).toBeGreaterThan(HOUR);
});

test("a cap evicts nothing, and holds until it is lifted", async () => {
  const [{ pool, coresAt }] = await resultsOfExample("power-cap");
  expect(pool).toMatchObject({ evictions: 0, lostCoreSeconds: 0 });
  expect(coresAt(pool, 6)).toBeGreaterThan(48);
  for (const hour of [12, 15, 17.8]) expect(coresAt(pool, hour)).toBeLessThanOrEqual(32);
  expect(coresAt(pool, 18)).toBeGreaterThan(60);
});

test("greedy jobs are held, and a quarantined machine takes no more jobs when it wakes", async () => {
  const [unlimited, limited] = await resultsOfExample("dead-node");
  expect(unlimited.users.greedy).toMatchObject({ completed: 10, held: 0 });
  expect(limited.users.greedy).toMatchObject({ completed: 0, held: 10 });
  expect(limited.machines.quarantined).toMatchObject({ completed: 0, evictions: 8, lostCoreSeconds: 8 * HOUR });
  expect(limited.coresAt(limited.machines.ignored, 5)).toBe(8);
});
