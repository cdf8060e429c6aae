import { expect, test } from "vitest";
import { surplusOf } from "../../src/manager/history-pruner.ts";
import { commit, past } from "../store/fixtures.ts";
import { LEISURELY, simulate } from "../support/simulation.ts";

const DAY_SECONDS = 86_400;

function addPast(pool, owner, count) {
  const leftAtMs = pool.clock.nowMs();
  return commit(
    pool.store,
    [],
    Array.from({ length: count }, (_, proc) => past(1, proc, { owner, leftAtMs })),
  );
}

test("whoever has the most gives way, down to an equal share", () => {
  const surplus = (sizes, max) => Object.fromEntries(surplusOf(new Map(Object.entries(sizes)), max));

  expect(surplus({ a: 5, b: 100, c: 60 }, 165)).toEqual({});
  expect(surplus({ a: 5, b: 100, c: 60 }, 150)).toEqual({ b: 15 });
  expect(surplus({ a: 5, b: 100, c: 60 }, 25)).toEqual({ b: 90, c: 50 });
  expect(surplus({ a: 5, b: 1 }, 0)).toEqual({ a: 5, b: 1 });
});

test("a sweep pushes out only its own oldest jobs, and the log says so once", async () => {
  const pool = await simulate({}, "KUNTUR_HISTORY_MAX_JOBS = 20");
  const logged = [];
  pool.log.info = (fields, message) => message === "pruned the history" && logged.push(fields);
  await addPast(pool, "bob", 5);
  for (let sweeps = 0; sweeps < 3; sweeps++) {
    await addPast(pool, "ann", 600);
    await pool.advance(10);
  }

  expect(pool.store.past.map(({ proc }) => proc)).toEqual([
    0,
    1,
    2,
    3,
    4,
    ...Array.from({ length: 15 }, (_, n) => 585 + n),
  ]);
  expect(logged).toMatchObject([{ jobs: 585, byOwner: { ann: 585 } }]);
});

test("a clock that leaps forward ages no history until it has stood for a day, even across a restart", async () => {
  const pool = await simulate({}, "KUNTUR_HISTORY_MAX_DAYS = 30", { timing: LEISURELY });
  await addPast(pool, "ann", 3);
  await pool.advance(600);
  pool.clock.steppedMs = 365 * DAY_SECONDS * 1000;
  await pool.advance(3600);
  pool.crash("manager");
  pool.start("manager");
  await pool.advance(3600);
  expect(pool.store.past).toHaveLength(3);

  await pool.advance(DAY_SECONDS);
  expect(pool.store.past).toHaveLength(0);
});

test("a reserved id outlasts a step of the clock, but not two hours", async () => {
  const pool = await simulate({}, "", { timing: LEISURELY });
  await pool.call({ kind: "reserveCluster" });
  pool.clock.steppedMs = DAY_SECONDS * 1000;
  await pool.advance(7000);
  expect(pool.store.sizeOf("reservations")).toBe(1);

  pool.clock.steppedMs = -DAY_SECONDS * 1000;
  await pool.advance(4000);
  expect(pool.store.sizeOf("reservations")).toBe(0);
});
