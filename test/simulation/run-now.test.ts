import { expect, test } from "vitest";
import { simulate } from "../support/simulation.ts";

const id = (text) => ({ cluster: Number(text.split(".")[0]), proc: Number(text.split(".")[1]) });
const now = (pool, [job, ...victims], user = "ann") =>
  pool.call({ kind: "runNow", job: id(job), victims: victims.map(id) }, user);

/** Cluster 1 fills four cores, cluster 2 is next in line, and 3.0 is last. */
async function busyPool(wanted = {}, machine = "") {
  const pool = await simulate({ node: `NUM_CPUS = 4\nMEMORY = 65536\nMAXJOBRETIREMENTTIME = 1000\n${machine}` });
  await pool.queue([1, 20, 0, 0].map((StopsInSeconds) => ({ StopsInSeconds })));
  await pool.queue(2, {}, "bob");
  await pool.queue(1, { JobPrio: -5, ...wanted });
  await pool.advance(1);
  return pool;
}

test.each([
  ["nothing else", () => {}],
  ["the request again", (pool) => now(pool, ["3.0", "1.0", "1.1"])],
  ["the manager's restart", (pool) => [pool.crash("manager"), pool.start("manager")]],
])("with %s, the room of two jobs goes to a wide one and to nobody else", async (_name, disturb) => {
  const pool = await busyPool({ RequestCpus: 2 });
  await now(pool, ["3.0", "1.0", "1.1"]);
  await pool.advance(5);
  await disturb(pool);
  await pool.advance(40);
  expect(pool.startsOn("node").slice(4)).toEqual(["3.0"]);
  expect(await pool.jobValues("JobStatus", "ClusterId == 1")).toEqual([1, 1, 2, 2]);
  expect(await pool.jobValues("VacateReason", "ClusterId == 1 && ProcId == 0")).toEqual([
    expect.stringContaining("condor_now"),
  ]);
});

test("a static slot goes to the named job", async () => {
  const pool = await busyPool(
    {},
    "NUM_SLOTS = 4\nNUM_SLOTS_TYPE_1 = 4\nSLOT_TYPE_1 = cpus=1\nSLOT_TYPE_1_PARTITIONABLE = false",
  );
  await expect(now(pool, ["3.0", "1.2", "1.3"])).rejects.toThrow("not in one partitionable slot");
  await now(pool, ["3.0", "1.2"]);
  await pool.advance(5);
  expect(pool.startsOn("node").slice(4)).toEqual(["3.0"]);
});

test.each([
  [{ RequestCpus: 3 }, ["3.0", "1.2", "1.3", "1.3"], "ann", "needs 3 of Cpus, and only 2"],
  [{ Requirements: false }, ["3.0", "1.2"], "ann", "cannot run on"],
  [{ DeferralTime: 4e9 }, ["3.0", "1.2"], "ann", "not waiting for a slot"],
  [{ JobStatus: 5 }, ["3.0", "1.2"], "ann", "3.0 is not idle"],
  [{}, ["3.0", "3.0"], "ann", "3.0 is not running"],
  [{}, ["3.0", "9.0"], "ann", "not in the queue"],
  [{}, ["2.0", "1.2"], "bob", "Permission denied"],
  [{}, ["2.0", "1.2"], "condor", "belongs to ann, not to bob"],
])("%j with %j by %s evicts nothing: %s", async (wanted, jobs, user, problem) => {
  const pool = await busyPool(wanted);
  await expect(now(pool, jobs, user)).rejects.toThrow(problem);
  await pool.advance(5);
  expect(pool.story()).not.toContain("evicted");
});
