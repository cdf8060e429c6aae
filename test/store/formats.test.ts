// Each folder in formats/ is one small pool, as a release stored it. All later releases must carry that pool on.
// A release that changes what is stored adds its own: RECORD_FORMAT=VERSION npx vitest run test/store/formats.test.ts

import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { readBackup, writeBackup } from "../../src/store/backup/file.ts";
import { openDatabase } from "../../src/store/sqlite/driver.ts";
import { sqliteSnapshot } from "../../src/store/sqlite/snapshot.ts";
import { openSqliteStore } from "../../src/store/sqlite/store.ts";
import { lacks } from "../support/needs.ts";
import { hasPostgres, POSTGRES, sql, startPostgres } from "../support/postgres.ts";
import { simulate } from "../support/simulation.ts";
import { lead } from "./fixtures.ts";
import { contentsOf, MACHINES, record } from "./formats/record.ts";

const FORMATS = join(import.meta.dirname, "formats");
const RELEASES = ["0.1.0"];

let postgres;
let scratch;

beforeAll(async () => {
  scratch = mkdtempSync(join(tmpdir(), "kuntur-formats-"));
  if (hasPostgres) postgres = await startPostgres();
  if (process.env.RECORD_FORMAT) await record(process.env.RECORD_FORMAT, scratch, await postgres.createDatabase());
});
afterAll(async () => {
  await postgres?.stop();
  rmSync(scratch, { recursive: true });
});

const newFile = () => join(mkdtempSync(join(scratch, "store-")), "file");

function sqliteFile(text) {
  const path = newFile();
  const database = openDatabase(path);
  database.exec(text);
  database.close();
  return path;
}

const fromSqlite = (text) => openSqliteStore(sqliteFile(text));

async function fromSnapshot(text) {
  const path = newFile();
  await writeBackup(path, sqliteSnapshot(sqliteFile(text)));
  const store = openSqliteStore(newFile());
  await store.replaceWith(readBackup(path));
  return store;
}

async function fromPostgres(text) {
  const url = await postgres.createDatabase();
  await sql(url, `SET check_function_bodies = off; ${text}`);
  return lead(url);
}

async function fromBackup(text) {
  const path = newFile();
  writeFileSync(path, gzipSync(text));
  const store = openSqliteStore(newFile());
  await store.replaceWith(readBackup(path));
  return store;
}

/** The manager and the access point run on what the store gives, while the machines are away. */
async function poolOn(store) {
  const contents = await contentsOf(store);
  await store.close();
  const pool = await simulate(MACHINES);
  for (const role of pool.roles) pool.crash(role);
  await pool.advance(60);
  pool.invariants.committing({ ...contents, history: [] });
  await pool.store.commit(contents);
  for (const role of ["manager", "access"]) pool.start(role);
  await pool.advance(1);
  return pool;
}

describe.each(RELEASES)("the pool of release %s goes on", (release) => {
  test.for([
    ["SQLite", "sqlite.sql", fromSqlite],
    [POSTGRES, "postgres.sql", fromPostgres],
    ["a backup", "backup.jsonl", fromBackup],
    ["a backup that was taken before any migration", "sqlite.sql", fromSnapshot],
  ])("from %s", async ([name, file, open], { skip }) => {
    skip(name === POSTGRES && lacks("PostgreSQL"));
    const pool = await poolOn(await open(readFileSync(join(FORMATS, release, file), "utf8")));

    expect(await pool.jobValues("JobStatus")).toEqual([2, 1, 5, 1]);
    expect(await pool.jobValues("RemoteHost", "JobStatus == 2")).toEqual(["slot1_1@node"]);
    expect(await pool.jobValues("Sample", "Weight == 2")).toEqual(["año\n1"]);
    expect(await pool.jobValues("HoldReason", "JobStatus == 5")).toEqual(["test (by user ann)"]);
    expect(await pool.pastValues("ExitCode")).toEqual([0, 3]);
    expect(pool.story("bob")).toEqual(["submit"]);
    expect(await pool.books("PriorityFactor")).toMatchObject({ bob: 5 });
    expect(await pool.books("ResourcesUsed")).toMatchObject({ ann: 1 });
    expect((await pool.books("WeightedAccumulatedUsage")).ann).toBeGreaterThan(20);
    const orders = (await pool.order({ kind: "queryOrders", withEnded: false })).rows;
    expect(orders.map(({ kind, machine }) => `${kind} ${machine}`)).toEqual([
      "cap node",
      "drain old",
      "quarantine sick",
    ]);
    const tokens = (withEnded) => pool.order({ kind: "queryTokens", withEnded });
    expect((await tokens(false)).rows).toMatchObject([{ id: "00000000000a", holder: { account: "bob" } }]);
    expect((await tokens(true)).rows).toHaveLength(2);

    for (const machine of Object.keys(MACHINES)) pool.start(machine);
    await pool.act("remove", { cluster: 2, proc: 0 });
    await pool.call({ kind: "editJobs", selection: { targets: [{ cluster: 2 }] }, set: { RunsForSeconds: 10 } });
    await pool.act("release", { cluster: 2, proc: 2 });
    await pool.runUntil(() => pool.store.past.length === 7, 120);
    expect(await pool.jobValues("ProcId")).toEqual([]);
    expect(pool.startsOn("node").toSorted()).toEqual(["2.1", "2.2", "3.0", "3.1"]);
    expect(await pool.call({ kind: "reserveCluster" })).toEqual({ cluster: 4 });
  });
});
