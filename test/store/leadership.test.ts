import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { silentLog } from "../../src/base/log.ts";
import { MIGRATIONS } from "../../src/store/postgres/migrations.ts";
import { lacks } from "../support/needs.ts";
import { preparePool, until } from "../support/pool.ts";
import { POSTGRES, sql, startPostgres } from "../support/postgres.ts";
import { startRelay } from "../support/relay.ts";
import { commit, job, lead, past, rowsOf } from "./fixtures.ts";

const SYNC_MESSAGE = Buffer.from("S\0\0\0\x04");

describe.skipIf(lacks("PostgreSQL"))(`the leader on ${POSTGRES}`, () => {
  let postgres;
  let url;
  beforeAll(async () => {
    postgres = await startPostgres();
    ({ url } = postgres);
  });
  afterAll(() => postgres?.stop());
  beforeEach(() => sql(url, "DROP SCHEMA IF EXISTS kuntur CASCADE"));

  /** `store.losses` says why it no longer leads. */
  async function leader(options = {}, address = url) {
    const losses = [];
    const store = await lead(address, { lost: (why) => losses.push(why), ...options });
    onTestFinished(() => store.close());
    return Object.assign(store, { losses });
  }

  async function relayed(options = {}) {
    const relay = await startRelay(url);
    const store = await leader(options, relay.url);
    onTestFinished(() => relay.stop());
    return { relay, store };
  }

  async function setServer(setting, value) {
    await sql(url, `ALTER SYSTEM SET ${setting} = ${value}`);
    await sql(url, "SELECT pg_reload_conf()");
    await until(async () => (await sql(url, `SHOW ${setting}`))[0][setting] === value);
  }

  test("is one of several that start together, and the next follows as soon as it stops", async () => {
    const obstacles = [];
    const options = { leaseMs: 3_000_000, waiting: (obstacle) => obstacles.push(obstacle) };
    const candidates = [leader(options), leader(options)];
    const first = await Promise.race(candidates);
    await until(() => obstacles.some((obstacle) => obstacle.leader === "a test"));
    await commit(first, [job(1, 0, {})]);
    await first.close();

    const second = (await Promise.all(candidates)).find((store) => store !== first);
    expect(await rowsOf(second, "jobs")).toHaveLength(1);
  });

  test("is replaced at once from its own seat, and then changes nothing", async () => {
    const deposed = await leader({ seat: "one", leaseMs: 3_000_000 });
    await commit(deposed, [], [past(1, 0)]);
    const successor = await leader({ seat: "one" });

    await expect(commit(deposed, [job(1, 0, {})])).rejects.toThrow("another manager has taken over");
    await expect(deposed.dropHistory([1])).rejects.toThrow("taken over");
    expect(await rowsOf(successor, "jobs")).toEqual([]);
    expect(await successor.countHistory(0)).toMatchObject([{ jobs: 1 }]);
  });

  test("learns that it is deposed though it is idle", async () => {
    const deposed = await leader({ seat: "one", leaseMs: 3000 });
    await leader({ seat: "one" });

    expect(await until(() => deposed.losses[0])).toContain("taken over");
  });

  test("that is cut off with its locks held blocks no takeover, and gives up", async () => {
    const { relay, store } = await relayed({ leaseMs: 2000 });
    relay.tamper = (bytes) => {
      if (!bytes.includes("half sent")) return bytes;
      relay.isCut = true;
      return bytes.subarray(0, bytes.lastIndexOf(SYNC_MESSAGE));
    };
    const outcome = commit(store, [job(1, 0, { A: "half sent" })]).catch((error) => error.message);
    await until(async () => (await sql(url, "SELECT FROM pg_locks WHERE relation = 'kuntur.jobs'::regclass")).length);

    const successor = await leader();
    await commit(successor, [job(2, 0, {})]);

    expect(await outcome).toContain("could not be renewed");
    expect(store.losses).toHaveLength(1);
    expect(await rowsOf(successor, "jobs")).toEqual([[2, 0, {}]]);
  });

  test("applies once a commit whose answer was lost", async () => {
    const { relay, store } = await relayed();
    let [sent, writer] = [0, undefined];
    relay.tamper = (bytes, isToDatabase, client) => {
      if (isToDatabase && bytes.includes("ProcId") && sent++ === 0) writer = client;
      if (!isToDatabase && client === writer && bytes.includes("Z\0\0\0\x05I")) client.destroy();
    };
    await commit(store, [job(1, 0, undefined)], [past(1, 0)]);

    expect(sent).toBe(2);
    expect(await sql(url, "SELECT proc FROM kuntur.history")).toHaveLength(1);
  });

  test("waits out a crash of the server, and loses nothing", async () => {
    const store = await leader({ leaseMs: 60_000 });
    await commit(store, [job(1, 0, {})]);
    await postgres.kill();
    await Promise.all([commit(store, [job(2, 0, {})]), postgres.start()]);

    expect(await rowsOf(store, "jobs")).toHaveLength(2);
    expect(store.losses).toEqual([]);
  });

  test("gives up on a frozen server, and the next waits for it", async () => {
    const store = await leader({ leaseMs: 2000 });
    await commit(store, [job(1, 0, {})]);
    postgres.signal("SIGSTOP");
    onTestFinished(() => void postgres.signal("SIGCONT"));
    await until(() => store.losses.length);
    const next = await leader({ leaseMs: 2000, waiting: () => postgres.signal("SIGCONT") });

    expect(await rowsOf(next, "jobs")).toHaveLength(1);
  });

  test("stops when the database has gone back in time, as to a replica that lagged", async () => {
    const store = await leader();
    await commit(store, [job(1, 0, {})]);
    await sql(url, "UPDATE kuntur.progress SET commits = commits - 1");

    await expect(commit(store, [job(2, 0, {})])).rejects.toThrow("lost commits");
  });

  test("migrates the store whole or not at all, and an older Kuntur is then refused", async () => {
    const first = await leader();
    await commit(first, [job(1, 0, {})]);
    await first.close();
    await expect(lead(url, { migrations: [...MIGRATIONS, "DELETE FROM jobs; SELECT 1 / 0"] })).rejects.toThrow("zero");
    const migrated = await leader({ migrations: [...MIGRATIONS, "UPDATE jobs SET proc = 7"] });

    expect(await rowsOf(migrated, "jobs")).toEqual([[1, 7, {}]]);
    await expect(lead(url)).rejects.toThrow("this Kuntur reads only up to");
  });

  test("refuses fsync off, warns of torn pages, and commits synchronously whatever the default", async () => {
    await setServer("fsync", "off");
    await expect(lead(url)).rejects.toThrow("fsync off");
    await setServer("fsync", "on");
    for (const setting of ["full_page_writes", "synchronous_commit"]) await setServer(setting, "off");
    const warnings = [];
    const store = await leader({ log: { ...silentLog, warn: ({ warning }) => warnings.push(warning) } });

    expect(warnings).toContainEqual(expect.stringContaining("full_page_writes"));
    expect(await store.writer.query("SHOW synchronous_commit")).toEqual([{ synchronous_commit: "on" }]);
    for (const setting of ["full_page_writes", "synchronous_commit"]) await setServer(setting, "on");
  });

  test("takes the password from a private file", async () => {
    await sql(url, "CREATE ROLE guarded LOGIN PASSWORD 'p@ss w'");
    const rules = "host all guarded all scram-sha-256\nhost all all all trust\nlocal all all trust\n";
    writeFileSync(join(postgres.data, "pg_hba.conf"), rules);
    await sql(url, "SELECT pg_reload_conf()");
    const database = (await postgres.createDatabase("OWNER guarded")).replace("kuntur@", "guarded@");
    const pool = preparePool({ knobs: { KUNTUR_DATABASE_URL: database, DAEMON_LIST: "MASTER COLLECTOR" } });
    onTestFinished(() => pool.stop());
    const startWith = (name, text, mode) => {
      writeFileSync(pool.path(name), text, { mode });
      return pool.run(["master"], { env: { _CONDOR_KUNTUR_DATABASE_PASSWORD_FILE: pool.path(name) } });
    };

    expect((await startWith("open", "p@ss w\n", 0o644)).stderr).toContain("open to everyone");
    expect((await startWith("wrong", "other\n", 0o600)).stderr).toContain("password authentication failed");
    expect((await startWith("right", "\uFEFFp@ss w\r\n", 0o600)).status).toBe(0);
    await until(async () => (await sql(database.replace("guarded@", "kuntur@"), "SELECT FROM kuntur.counters")).length);
  });
});
