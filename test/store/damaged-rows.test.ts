import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { readBackup, writeBackup } from "../../src/store/backup/file.ts";
import { openDatabase } from "../../src/store/sqlite/driver.ts";
import { sqliteSnapshot } from "../../src/store/sqlite/snapshot.ts";
import { openSqliteStore } from "../../src/store/sqlite/store.ts";
import { TABLES } from "../../src/store/store.ts";
import { simulate } from "../support/simulation.ts";
import { commit, job, past, rowsOf } from "./fixtures.ts";

const DAMAGE = ['{"cut": "sho', null, [], { half: {} }];
const TOKEN = {
  id: "a",
  holder: { kind: "user", account: "bob", domain: "pool.test" },
  publicKey: "k",
  scopes: ["READ"],
  issuedBy: "admin",
  issuedAtMs: 1,
};

/** Job 1.0 runs, 1.1, 2.0 and 2.1 wait. The manager then starts again on a store in which `choose` has harmed rows. */
async function restartWith(choose) {
  const pool = await simulate({ node: "NUM_CPUS = 1" });
  await pool.queue(2);
  await pool.queue(2);
  await pool.advance(1);
  pool.crash("manager");
  const changes = await choose(pool);
  const errors = [];
  // Both take a damaged store for a fault of the simulation.
  pool.log.error = (fields) => errors.push(fields);
  Object.assign(pool.invariants, { check() {}, committing() {} });
  await commit(pool.store, changes);
  pool.start("manager");
  await pool.advance(5);
  const ids = (await pool.call({ kind: "queryJobs", selection: {} })).rows.map((ad) => `${ad.ClusterId}.${ad.ProcId}`);
  const setAside = (await rowsOf(pool.store, "set_aside")).map(([, { table, key }]) => `${table} ${key.join(".")}`);
  return { pool, errors, ids, setAside };
}

test.for([...DAMAGE, { ProcId: 1, A: { expr: "((" } }, { ProcId: 1, JobStatus: 99 }].map((body) => [body]))(
  "a job's row of %j costs that job, which ends with a reason",
  async ([body]) => {
    const { pool, errors, ids, setAside } = await restartWith(() => [job(1, 1, body)]);

    expect(ids).toEqual(["1.0", "2.0", "2.1"]);
    expect(errors).toMatchObject([{ job: "1.1" }]);
    expect(setAside).toEqual(["jobs 1.1"]);
    expect(await pool.pastValues("RemoveReason")).toEqual([expect.stringContaining("damaged")]);
    expect(pool.story().at(-1)).toBe("aborted");
  },
);

test("a cluster's row costs that cluster, whose jobs and run are kept with it", async () => {
  const { errors, ids, setAside } = await restartWith(() => [{ table: "clusters", key: [1], body: DAMAGE[0] }]);

  expect(ids).toEqual(["2.0", "2.1"]);
  expect(errors[0]).toMatchObject({ cluster: "1" });
  expect(setAside).toEqual(["clusters 1", "jobs 1.0", "jobs 1.1", expect.stringMatching(/^runs /)]);
});

test("a cluster's row that has gone leaves its jobs kept aside", async () => {
  const { errors, setAside } = await restartWith(() => [{ table: "clusters", key: [2], body: undefined }]);

  expect(errors).toMatchObject([{ job: "2.0" }, { job: "2.1" }]);
  expect(setAside).toEqual(["jobs 2.0", "jobs 2.1"]);
});

test("a cluster whose jobs' rows have gone is named", async () => {
  const { errors, ids } = await restartWith(() => [job(2, 0, undefined), job(2, 1, undefined)]);

  expect(ids).toEqual(["1.0", "1.1"]);
  expect(errors).toEqual([{ cluster: "2" }]);
});

test("the row of a running job ends its run, and the next job starts", async () => {
  const { pool, ids } = await restartWith(() => [job(1, 0, DAMAGE[0])]);
  await pool.advance(30);

  expect(await pool.jobValues("JobStatus")).toEqual([2, 1, 1]);
  expect(ids).toContain("1.1");
});

test.for([
  { claims: [{ claim: 7 }] },
  { claims: [] },
  { state: "running" },
  { state: "stopping" },
  { state: "publishing" },
  { state: "kept" },
])("a run's row with %j holds its job, and frees its slot", async (damage) => {
  const { pool, errors } = await restartWith(async ({ store }) =>
    (await rowsOf(store, "runs")).map(([id, run]) => ({ table: "runs", key: [id], body: { ...run, ...damage } })),
  );

  expect(await pool.jobValues("JobStatus")).toEqual([5, 2, 1, 1]);
  expect(errors).toMatchObject([{ table: "runs" }, { job: "1.0" }]);
});

test.for(DAMAGE.map((body) => [body]))("rows of %j in the other tables cost no job, id or secret", async ([body]) => {
  const keys = {
    counters: ["cluster"],
    reservations: [2],
    orders: [1],
    accounts: ["NEGOTIATOR", "ann@pool.test"],
    tokens: ["b"],
    sessions: ["s"],
    events: [1],
    log_cursors: ["access", "/ann.log"],
  };
  const { pool, ids, setAside } = await restartWith(() => [
    ...Object.entries(keys).map(([table, key]) => ({ table, key, body })),
    { table: "tokens", key: ["a"], body: { ...TOKEN, revokedAtMs: body } },
  ]);

  expect(ids).toEqual(["1.0", "1.1", "2.0", "2.1"]);
  expect(setAside).toHaveLength(Object.keys(keys).length + 1);
  expect((await pool.order({ kind: "queryTokens", withEnded: true })).rows).toEqual([]);
  expect((await pool.call({ kind: "reserveCluster" })).cluster).toBeGreaterThan(2);
});

test("what a manager saves of a lost store is what the store held", async () => {
  const pool = await simulate({ node: "NUM_CPUS = 1" });
  await pool.order({ kind: "cap", machines: { name: "node" }, cpus: 1, isPercent: false, reason: "warm" });
  await pool.queue(2);
  pool.crash("manager");
  pool.start("manager");
  await pool.queue(3, { JobMaterializeLimit: 1 });
  await pool.advance(1);
  const saved = JSON.parse(JSON.stringify(pool.manager.abandon().changes));

  for (const table of TABLES) {
    const keys = saved.filter((row) => row.table === table).map(({ key }) => key.join());
    const stored = (await rowsOf(pool.store, table)).map((row) => row.slice(0, -1).join());
    expect([table, new Set(keys)]).toEqual([table, new Set(stored)]);
  }
  expect(saved.find(({ table, key }) => table === "clusters" && key[0] === 2).body).toEqual(
    pool.store.row("clusters", [2]),
  );
});

test("damaged rows hold up neither a backup nor the rest of the history", async () => {
  const folder = mkdtempSync(join(tmpdir(), "kuntur-rows-"));
  const store = openSqliteStore(`${folder}/store`);
  onTestFinished(() => store.close().then(() => rmSync(folder, { recursive: true })));
  await commit(store, [job(4, 0, {})], [past(1, 0), past(1, 1), past(2, 0), past(3, 0)]);
  const database = openDatabase(`${folder}/store`);
  database.exec(`UPDATE jobs SET body = '{cut'; UPDATE history SET attributes = 'x' WHERE proc = 1;
    DELETE FROM history_templates WHERE cluster = 2`);
  database.close();
  const history = await store.history({ oldestFirst: true, limit: 9 });

  expect(history.map(({ isDamaged }) => isDamaged)).toEqual([undefined, true, true, undefined]);
  expect(await writeBackup(`${folder}/backup`, sqliteSnapshot(`${folder}/store`))).toMatchObject({ pastJobs: 4 });
  await store.replaceWith(readBackup(`${folder}/backup`));
  expect(await rowsOf(store, "jobs")).toEqual([[4, 0, "{cut"]]);
});
