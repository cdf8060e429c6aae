import { fastify } from "fastify";
import { expect, test } from "vitest";
import { monitoringRoutes } from "../../src/api/metrics/routes.ts";
import { UnitOfWork } from "../../src/manager/unit-of-work.ts";
import { systemClock } from "../../src/os/system.ts";
import { until } from "../support/pool.ts";

/** The health routes of a manager whose store has a commit under way, until `finish`. */
async function whileCommitting() {
  let commit;
  const store = { commit: (_batch, stall) => new Promise((end) => (commit = { stall, end })) };
  let nowMs = 0;
  const clock = { ...systemClock, monotonicMs: () => nowMs };
  const unitOfWork = new UnitOfWork(store, clock, { beforeCommit() {}, failed: expect.unreachable });
  const app = fastify();
  monitoringRoutes(app, { manager: { context: { unitOfWork } } });
  unitOfWork.open();
  unitOfWork.save("a job", () => ({ table: "jobs", key: [1, 0] }));
  const committed = unitOfWork.committed();
  await until(() => commit);
  return {
    runOutOfRoom: commit.stall,
    pass: (ms) => (nowMs += ms),
    ask: async (url) => {
      const { statusCode, body } = await app.inject(url);
      return [statusCode, body];
    },
    finish: () => {
      commit.end();
      return committed;
    },
  };
}

test("a manager whose store's disk is full is alive, and not ready until there is room", async () => {
  const { ask, runOutOfRoom, finish } = await whileCommitting();
  runOutOfRoom();
  expect(await ask("/readyz")).toEqual([503, "the store's disk is full\n"]);
  expect(await ask("/healthz")).toEqual([200, "ok\n"]);
  await finish();
  expect(await ask("/readyz")).toEqual([200, "ok\n"]);
});

test("a manager is not ready while a commit has taken over 10 s", async () => {
  const { ask, pass, finish } = await whileCommitting();
  pass(10_000);
  expect(await ask("/readyz")).toEqual([200, "ok\n"]);
  pass(1);
  expect(await ask("/readyz")).toEqual([503, "the store does not answer\n"]);
  expect(await ask("/healthz")).toEqual([200, "ok\n"]);
  await finish();
  expect(await ask("/readyz")).toEqual([200, "ok\n"]);
});
