import { mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { checkBackup, readBackup, writeBackup } from "../../src/store/backup/file.ts";
import { restore } from "../../src/store/backup/restore.ts";
import { postgresSnapshot } from "../../src/store/postgres/snapshot.ts";
import { sqliteSnapshot } from "../../src/store/sqlite/snapshot.ts";
import { openSqliteStore } from "../../src/store/sqlite/store.ts";
import { lacks } from "../support/needs.ts";
import { isAlive, preparePool, until } from "../support/pool.ts";
import { hasPostgres, POSTGRES, startPostgres } from "../support/postgres.ts";
import { commit, job, lead, past, rowsOf } from "./fixtures.ts";

const FORCE = { name: "here", mayOverwrite: true, skippedClusters: 10, defaultId: "old" };
const counter = (name, body) => ({ table: "counters", key: [name], body });
const token = (id, more = {}) => ({ table: "tokens", key: [id], body: { id, ...more } });
const historyOf = (store) => store.history({ accessPoint: "ap", oldestFirst: true, limit: 9999 });

let postgres;
let folder;
let file;

beforeAll(async () => {
  if (hasPostgres) postgres = await startPostgres();
  folder = mkdtempSync(join(tmpdir(), "kuntur-backup-"));
  file = join(folder, "backup");
});
afterAll(async () => {
  await postgres?.stop();
  rmSync(folder, { recursive: true });
});

function inSqlite() {
  const path = join(mkdtempSync(join(folder, "spool-")), "kuntur.sqlite");
  return { store: openSqliteStore(path), snapshot: () => sqliteSnapshot(path) };
}

async function inPostgres() {
  const url = await postgres.createDatabase();
  return { store: await lead(url), snapshot: () => postgresSnapshot({ url }) };
}

describe.each([
  ["SQLite", inSqlite],
  [POSTGRES, inPostgres],
])("a backup of %s", (name, open) => {
  let store;
  let snapshot;
  beforeEach(async ({ skip }) => {
    skip(name === POSTGRES && lacks("PostgreSQL"));
    ({ store, snapshot } = await open());
  });
  afterEach(() => store?.close());

  test("shows one moment, though commits go on, and restores to it", async () => {
    const history = Array.from({ length: 2001 }, (_, proc) => past(1 + (proc % 3 === 0), proc));
    const odd = { A: "\0\ud800\u2028\r\nñ".repeat(100_000) };
    await commit(store, [counter("cluster", 3), job(3, 0, odd)], history);
    async function* disturbed() {
      for await (const batch of snapshot()) {
        yield batch;
        if (batch.changes[0]?.table === "counters") await commit(store, [job(3, 0, undefined)], [past(3, 0)]);
      }
    }

    expect(await writeBackup(file, disturbed())).toMatchObject({ jobs: 1, pastJobs: 2001 });
    expect(await rowsOf(store, "jobs")).toEqual([]);
    await restore(store, readBackup(file), FORCE);

    expect(statSync(file).mode & 0o777).toBe(0o600);
    expect(await rowsOf(store, "jobs")).toEqual([[3, 0, odd]]);
    expect(await historyOf(store)).toMatchObject(history);
  });

  test("takes back no epoch, cluster id or revocation", async () => {
    await commit(store, [counter("cluster", 3), counter("epoch", 1), token("a"), token("b")]);
    await writeBackup(file, snapshot());
    await commit(store, [counter("cluster", 50), counter("epoch", 9e9), token("a", { revokedAtMs: 7 })]);

    await expect(restore(store, readBackup(file), { ...FORCE, mayOverwrite: false })).rejects.toThrow("--force");
    expect(await restore(store, readBackup(file), FORCE)).toMatchObject({ nextCluster: 51, unrevokedTokens: 1 });
    expect(await rowsOf(store, "counters")).toEqual([
      ["cluster", 50],
      ["epoch", 9e9 + 1],
    ]);
    expect((await rowsOf(store, "tokens")).map(([, { revokedAtMs }]) => revokedAtMs)).toEqual([7, undefined]);
    expect(await restore(store, readBackup(file), { ...FORCE, skippedClusters: 100 })).toMatchObject({
      nextCluster: 104,
    });
  });

  test("shows a job that has completed since as completed, and no longer as held", async () => {
    await commit(store, [job(1, 0, { GlobalJobId: "a#1.0", JobStatus: 5, HoldReason: "asked", HoldReasonCode: 1 })]);
    await writeBackup(file, snapshot());
    const completed = new Map([["a#1.0", { ExitCode: 3 }]]);
    await restore(store, readBackup(file), { ...FORCE, aftermath: { completed } });
    expect(await rowsOf(store, "jobs")).toEqual([[1, 0, { GlobalJobId: "a#1.0", JobStatus: 4, ExitCode: 3 }]]);
  });

  test("that is damaged or foreign is refused, and the store stays as it was", async () => {
    await commit(store, [job(1, 0, { A: "x".repeat(2 ** 21) })]);
    await writeBackup(file, snapshot());
    await commit(store, [job(1, 0, { A: "kept" })]);
    const whole = readFileSync(file);
    const text = gunzipSync(whole).toString();

    for (const [bytes, cause] of [
      [whole.subarray(0, -5), "not a whole backup"],
      [gzipSync(text.slice(0, text.lastIndexOf("{"))), "cut short"],
      [gzipSync(text.replace('"key":[1,0]', '"key":["1"]')), "line 2"],
      [gzipSync(text.replace('"kunturBackup":2', '"kunturBackup":99')), "version 99"],
      [gzipSync("notes\n"), "line 1"],
      ["notes\n", "not a whole backup"],
      ["", "not a whole backup"],
    ]) {
      writeFileSync(file, bytes);
      await expect(checkBackup(file)).rejects.toThrow(cause);
      await expect(restore(store, readBackup(file), FORCE)).rejects.toThrow(cause);
    }
    await commit(store, [job(2, 0, {})]);
    expect(await rowsOf(store, "jobs")).toEqual([
      [1, 0, { A: "kept" }],
      [2, 0, {}],
    ]);
  });
});

test.skipIf(lacks("PostgreSQL"))(
  `a pool moves from SQLite to ${POSTGRES} with its history, orders, usage and running job`,
  // It runs some thirty commands, and starts the pool three times.
  { timeout: 180_000 },
  async () => {
    const pool = preparePool();
    onTestFinished(() => pool.stop());
    await pool.start();
    pool.write("wait.sh", "#!/bin/sh\nuntil [ -e $1 ]; do sleep 0.1; done\n");
    const done = await pool.submit("executable = /bin/true\nqueue");
    const running = await pool.submit(`executable = wait.sh\narguments = ${pool.path("go")}\nlog = log\nqueue`);
    await until(() => pool.events("log").includes("001"));
    await pool.finished(done, "ExitCode");
    const user = await pool.queued(running, "User");
    await pool.output(["userprio", "-setfactor", user, "77"]);
    await pool.output(["cap", await pool.output(["status", "-limit", "1", "-af", "Machine"]), "--cpus", "2"]);
    const view = () =>
      Promise.all(
        [
          ["history", "-long"],
          ["orders", "--json"],
          ["userprio", "-af", "Name", "PriorityFactor", "ResourcesUsed"],
        ].map((words) => pool.output(words)),
      );
    const before = await view();

    await pool.output(["backup", "live"]);
    expect((await pool.run(["backup", "live"])).stderr).toContain("live exists");
    expect((await pool.run(["restore", "--force", "live"])).stderr).toContain("another manager has it open");
    const killed = ["master", "manager"].map(pool.pidOf);
    for (const pid of killed) process.kill(pid, "SIGKILL");
    await until(() => !killed.some(isAlive));
    pool.env._CONDOR_KUNTUR_DATABASE_URL = await postgres.createDatabase();
    expect((await pool.run(["master"])).stderr).toContain("kuntur backup --sqlite");
    await pool.output(["backup", "--sqlite", "last"]);
    expect(await pool.output(["restore", "--skip-clusters", "0", "last"])).toContain(`will be ${running + 1}`);
    await pool.start();

    expect(await view()).toEqual(before);
    expect(before[2]).toContain(`${user} 77.0 1`);
    expect((await pool.run(["restore", "--force", "live"])).stderr).toContain("is in use by");
    expect(await pool.output(["backup", "--force", "live"])).toContain("1 in the queue and 1 in the history");
    pool.write("go", "");
    expect(await pool.finished(running, "ExitCode", "NumJobStarts")).toBe("0 1");
    expect(pool.events("log").filter((event) => ["000", "001", "005"].includes(event))).toEqual(["000", "001", "005"]);
  },
);
