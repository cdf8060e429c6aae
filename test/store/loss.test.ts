import { spawnSync } from "node:child_process";
import {
  copyFileSync,
  cpSync,
  existsSync,
  mkdirSync,
  readFileSync,
  renameSync,
  rmSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { describe, expect, onTestFinished, test } from "vitest";
import { writeBackup } from "../../src/store/backup/file.ts";
import { openDatabase } from "../../src/store/sqlite/driver.ts";
import { sqliteSnapshot } from "../../src/store/sqlite/snapshot.ts";
import { openSqliteStore } from "../../src/store/sqlite/store.ts";
import { lacks } from "../support/needs.ts";
import { isAlive, KUNTUR, preparePool, until } from "../support/pool.ts";
import { POSTGRES, sql, startPostgres } from "../support/postgres.ts";
import { startSite } from "../support/site.ts";
import { commit, job, rowsOf } from "./fixtures.ts";

const HELD = "executable = /bin/true\nhold = true\nqueue";
const SLOW = { timeout: 180_000 };

function prepare(options) {
  const pool = preparePool(options);
  onTestFinished(() => pool.stop());
  return pool;
}

const inState = (pool, name) => join(pool.home, "state", name);
const logOf = (pool, name) => readFileSync(inState(pool, `log/${name}`), "utf8");
const storeOf = (pool) => inState(pool, "spool/kuntur.sqlite");
const queueOf = (pool) => pool.output(["q", "-af", "ClusterId"]).then((text) => text.split("\n").map(Number));

/** In one step, since the daemons write there as soon as they notice. */
function deleteSpool(pool) {
  renameSync(inState(pool, "spool"), inState(pool, "deleted"));
  rmSync(inState(pool, "deleted"), { recursive: true });
}

/** Asks the supervisor, since a manager that refuses its store is replaced faster than its pid file. */
async function stopManager(pool) {
  await pool.output(["off", "-collector"]);
  await until(async () => (await pool.output(["who", "-quickdaemons"])).includes('COLLECTOR = "Hold"'));
}

/** Submits a job that runs until the file `go` exists. */
async function startJob(pool) {
  pool.write(
    "wait.sh",
    `#!/bin/sh\necho $$ >${pool.path("pid")}\nuntil [ -e ${pool.path("go")} ]; do sleep 0.1; done\n`,
  );
  const cluster = await pool.submit("executable = wait.sh\nlog = log\nqueue");
  await until(() => pool.read("pid") && pool.events("log").includes("001"));
  return cluster;
}

/** A submit must be refused. Runs the restore that the refusal names. */
async function restoreAsTold(pool) {
  const { status, stderr } = await pool.run(["submit"], { input: HELD });
  expect([status, stderr]).toEqual([1, expect.stringContaining("kuntur restore")]);
  await pool.output(/`kuntur (restore [^`]*rescued[^`]*)`/.exec(stderr)[1].split(" "));
}

describe("a SQLite store in use", () => {
  test.for([
    ["deleted", (path) => rmSync(path)],
    ["deleted", (path) => rmSync(`${path}-wal`)],
    ["emptied", (path) => truncateSync(path)],
    ["replaced", (path) => [copyFileSync(path, `${path}2`), renameSync(`${path}2`, path)]],
    ["damaged", (path) => truncateSync(`${path}-wal`)],
  ])("that is %s takes no commit", async ([fate, harm]) => {
    const path = prepare().path("store");
    const store = openSqliteStore(path);
    await commit(store, [job(1, 0, {})]);
    harm(path);

    await expect(commit(store, [job(2, 0, {})])).rejects.toThrow("kuntur restore");
    await expect(store.verify()).rejects.toThrow(fate);
    await store.close();
  });

  test("outlasts touch, a backup and the loss of its lock's file", async () => {
    const path = prepare().path("store");
    const store = openSqliteStore(path);
    await commit(store, [job(1, 0, {})]);
    utimesSync(path, 1, 1);
    await writeBackup(`${path}.gz`, sqliteSnapshot(path));
    rmSync(`${path}.lock`);
    await store.verify();
    await commit(store, [job(2, 0, {})]);

    expect(await rowsOf(store, "jobs")).toHaveLength(2);
    expect(() => openSqliteStore(path)).toThrow("another manager has it open");
    await store.close();
  });
});

test("a store that is deleted under the manager is saved whole, and its job runs on", SLOW, async () => {
  const pool = await prepare().start();
  const done = await pool.submit("executable = /bin/true\nqueue");
  const [held, running] = [await pool.submit(HELD), await startJob(pool)];
  await pool.finished(done, "ExitCode");
  for (const ending of ["", "-wal", "-shm", ".lock"]) rmSync(storeOf(pool) + ending);
  await restoreAsTold(pool);

  expect(await queueOf(pool)).toEqual([held, running]);
  expect(await pool.finished(done, "ExitCode")).toBe("0");
  pool.write("go", "");
  expect(await pool.finished(running, "ExitCode", "NumJobStarts")).toBe("0 1");

  deleteSpool(pool);
  await restoreAsTold(pool);
  expect(await queueOf(pool)).toEqual([held]);
});

test("a pool whose whole folder is deleted refuses submits, and can be restored and stopped", SLOW, async () => {
  const pool = await prepare().start();
  const [held, supervisor] = [await pool.submit(HELD), pool.pidOf("master")];
  renameSync(inState(pool, ""), pool.path("gone"));
  await until(() => ["master", "agent"].every((role) => existsSync(inState(pool, `lock/kuntur-${role}.pid`))));
  await restoreAsTold(pool);

  expect(await queueOf(pool)).toEqual([held]);
  await pool.output(["down"]);
  // It gives up its pid file, for which `kuntur down` waits, just before it exits.
  await until(() => !isAlive(supervisor));
});

test("a job whose record is deleted with SPOOL is killed, and runs again", SLOW, async () => {
  const pool = await prepare().start();
  const [running, first] = [await startJob(pool), Number(pool.read("pid"))];
  deleteSpool(pool);
  await restoreAsTold(pool);
  await until(() => !isAlive(first));
  pool.write("go", "");

  expect(await pool.finished(running, "ExitCode", "NumJobStarts")).toBe("0 2");
});

test("what the manager saved is offered, and no backup is replaced by the remains of a store", SLOW, async () => {
  const pool = await prepare().start();
  const held = await pool.submit(HELD);
  await pool.output(["backup", "nightly"]);
  rmSync(`${storeOf(pool)}-wal`);
  expect((await pool.run(["submit"], { input: HELD })).stderr).toContain("has saved all that it held");

  expect((await pool.run(["backup", "--force", "nightly"])).stderr).toMatch(/--as-is.*kuntur restore/s);
  expect(await pool.output(["restore", "--check", "nightly"])).toContain("1 in the queue");
  expect(await pool.output(["backup", "--as-is", "remains"])).toContain("0 in the queue");
  await stopManager(pool);
  writeFileSync(storeOf(pool), "x".repeat(9999));
  await pool.output(["on", "-collector"]);
  await restoreAsTold(pool);
  expect(await queueOf(pool)).toEqual([held]);
});

test.skipIf(lacks("root"))("a pool that cannot start on a full disk says so", SLOW, async (context) => {
  const pool = prepare();
  const state = inState(pool, "");
  mkdirSync(state);
  const script = `mount -t tmpfs -o size=4k none "$0" || exit 77; cat /dev/zero >"$0/fill"; exec "$@"`;
  const args = ["--mount", "sh", "-c", script, state, process.execPath, KUNTUR, "up"];
  const { status, stderr } = spawnSync("unshare", args, { env: pool.env, encoding: "utf8" });
  context.skip(lacks("mounts", status !== 77 && !stderr.startsWith("unshare:")));

  expect(stderr).toMatch(/ERROR: cannot write to .*ENOSPC/);
});

test("a copy of a pool's folder starts only when that pool has stopped, and so kills no job", SLOW, async () => {
  const [pool, copy] = [await prepare().start(), prepare()];
  const running = await startJob(pool);
  cpSync(inState(pool, ""), inState(copy, ""), { recursive: true });

  expect((await copy.run(["up"])).stderr).toContain("is a copy of the folder of a pool that is still running");
  pool.write("go", "");
  expect(await pool.finished(running, "ExitCode", "NumJobStarts")).toBe("0 1");
  await pool.output(["down"]);
  await copy.output(["up"]);
});

test("of a file whose history is damaged, the queue is saved", SLOW, async () => {
  const pool = await prepare().start();
  const held = await pool.submit(HELD);
  await stopManager(pool);
  const database = openDatabase(storeOf(pool));
  const [{ rootpage }] = database.prepare("SELECT rootpage FROM sqlite_schema WHERE name = 'history'").all();
  database.close();
  writeFileSync(storeOf(pool), readFileSync(storeOf(pool)).fill("z", (rootpage - 1) * 4096, rootpage * 4096));
  await pool.output(["on", "-collector"]);

  const { stderr } = await pool.run(["q"]);
  await pool.output(["restore", /is damaged.* is in (\S+)/.exec(stderr)[1]]);
  expect(await queueOf(pool)).toEqual([held]);
});

test.skipIf(lacks("PostgreSQL"))(`a schema that is dropped from ${POSTGRES} costs only the history`, SLOW, async () => {
  const postgres = await startPostgres();
  onTestFinished(() => postgres.stop());
  const url = await postgres.createDatabase();
  const pool = await prepare({ knobs: { KUNTUR_DATABASE_URL: url } }).start();
  const running = await startJob(pool);
  await sql(url, "DROP SCHEMA kuntur CASCADE");
  await restoreAsTold(pool);
  expect(await queueOf(pool)).toEqual([running]);

  await sql(url, "DELETE FROM kuntur.identity; DELETE FROM kuntur.jobs");
  await restoreAsTold(pool);
  pool.write("go", "");
  expect(await pool.finished(running, "ExitCode", "NumJobStarts")).toBe("0 1");

  await stopManager(pool);
  await sql(url, "DROP SCHEMA kuntur CASCADE");
  await pool.output(["on", "-collector"]);
  expect((await pool.run(["q"])).stderr).toMatch(/is empty.*kuntur restore/s);
});

test("a store that is harmed while the manager is stopped is refused, until one begins afresh", SLOW, async () => {
  const pool = await prepare().start();
  const store = storeOf(pool);
  const refusalAfter = async (harm) => {
    await stopManager(pool);
    harm();
    await pool.output(["on", "-collector"]);
    return (await pool.run(["q"])).stderr;
  };
  await pool.submit(HELD);
  expect(await refusalAfter(() => copyFileSync(store, pool.path("old")))).toBe("");
  const last = await pool.submit(HELD);

  expect(await refusalAfter(() => copyFileSync(pool.path("old"), store))).toMatch(/back in time.*kuntur restore/s);
  expect(await refusalAfter(() => writeFileSync(store, "x".repeat(9999)))).toMatch(/damaged.*kuntur restore/s);
  expect(await refusalAfter(() => truncateSync(store))).toMatch(/is empty.*kuntur restore/s);
  expect(await refusalAfter(() => rmSync(inState(pool, "spool"), { recursive: true }))).toMatch(
    /is missing.*forget-store/s,
  );
  await pool.output(["forget-store"]);
  expect(await pool.submit(HELD)).toBe(last + 1);
  expect(await queueOf(pool)).toEqual([last + 1]);
});

test("a restore into an empty store takes back no completion and no revocation", SLOW, async () => {
  const site = await startSite("DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD");
  onTestFinished(() => site.stop());
  const pool = site.head;
  const { id, token } = await site.token("--user", "bob");
  const user = { env: { KUNTUR_TOKEN: (await site.token("--user", "nobody")).token } };
  const cluster = await pool.submit("executable = /bin/false\nhold = true\nlog = log\nqueue", user);
  await pool.output(["backup", "early"]);
  await pool.output(["release", String(cluster)]);
  await pool.finished(cluster, "ExitCode");
  await pool.output(["token", "revoke", id]);
  await stopManager(pool);
  writeFileSync(storeOf(pool), "x".repeat(9999));

  expect(await pool.output(["restore", "early"])).toMatch(/Moved the damaged store.*will not run again: 1/s);
  await pool.output(["on", "-collector"]);
  expect(await pool.finished(cluster, "JobStatus", "ExitCode")).toBe("4 1");
  expect(pool.events("log").filter((event) => event === "001")).toHaveLength(1);
  await expect(site.link(token, { role: "client" })).rejects.toThrow("was revoked");
});

test("roles refuse a manager with another store, also after their restart, and keep their job", SLOW, async () => {
  const site = await startSite();
  onTestFinished(() => site.stop());
  const { head } = site;
  const node = site.machine(
    "node",
    "DAEMON_LIST = MASTER SCHEDD STARTD\nALLOW_WRITE = *\nALLOW_ADMINISTRATOR = $(USERNAME)@*",
  );
  await node.output(await site.invite("--access"));
  const user = { env: { KUNTUR_TOKEN: (await site.token("--user", "nobody")).token } };
  await until(() => node.output(["status", "-af", "Name"]));
  node.write(
    "wait.sh",
    `#!/bin/sh\necho $$ >${node.path("pid")}\nuntil [ -e ${node.path("go")} ]; do sleep 0.1; done\n`,
  );
  const cluster = await node.submit("executable = wait.sh\nqueue", user);
  await until(() => node.read("pid"));
  await head.output(["backup", "own"]);

  // The same key, as a pool has that was cloned from this one.
  await stopManager(head);
  const database = openDatabase(storeOf(head));
  database.exec(`UPDATE identity SET body = '{"id":"other"}'; DELETE FROM runs; DELETE FROM clusters`);
  database.close();
  await head.output(["on", "-collector"]);
  expect((await head.run(["q"])).stderr).toMatch(/has the identity other.*kuntur restore/s);
  expect((await node.run(["q"])).stderr).toMatch(/may have lost its store.*kuntur restore/s);
  for (const role of ["agent", "access"]) process.kill(node.pidOf(role), "SIGKILL");
  await head.output(["forget-store"]);
  await until(() => logOf(node, "StartLog").includes("has the store other, but this machine belongs"));
  expect((await node.run(["q"])).stderr).toMatch(/has the store other.*kuntur restore.*forget-store/s);
  expect(isAlive(Number(node.read("pid")))).toBe(true);

  // A new store, which has no key at all.
  await stopManager(head);
  rmSync(storeOf(head));
  await head.output(["forget-store"]);
  await head.output(["on", "-collector"]);
  await head.output(["status"]);
  expect((await node.run(["q"])).stderr).toMatch(/may have lost its store.*kuntur restore/s);

  await stopManager(head);
  await head.output(["restore", "--force", "own"]);
  await head.output(["on", "-collector"]);
  node.write("go", "");
  expect(await node.finished(cluster, "ExitCode", "NumJobStarts")).toBe("0 1");
});

test("a store and the backups of release 0.1.0 can be backed up, and restore to one identity", async () => {
  const formats = join(import.meta.dirname, "formats/0.1.0");
  const [first, second] = [prepare(), prepare()];
  const idAfter = async (pool, file) => JSON.parse(await pool.output(["restore", "--force", "--json", file])).storeId;
  writeFileSync(first.path("old"), gzipSync(readFileSync(join(formats, "backup.jsonl"))));
  const id = await idAfter(first, "old");
  rmSync(inState(first, ""), { recursive: true });
  expect(await idAfter(first, "old")).toBe(id);

  const database = openDatabase(second.path("store"));
  database.exec(readFileSync(join(formats, "sqlite.sql"), "utf8"));
  database.close();
  expect(await writeBackup(second.path("old"), sqliteSnapshot(second.path("store")))).toMatchObject({ pastJobs: 2 });
  expect(await idAfter(second, "old")).not.toBe(id);
  await first.output(["backup", "new"]);
  expect(await idAfter(second, first.path("new"))).toBe(id);
});
