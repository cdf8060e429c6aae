import { spawnSync } from "node:child_process";
import { appendFileSync, existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { preparePool, until } from "../support/pool.ts";
import { POSTGRES, startPostgres } from "../support/postgres.ts";

const HELD = "executable = /bin/true\nhold = true\nqueue";

function smallDisk(size) {
  const folder = mkdtempSync(join(tmpdir(), "kuntur-disk-"));
  expect(spawnSync("mount", ["-t", "tmpfs", "-o", `size=${size},mode=777`, "tmpfs", folder]).status).toBe(0);
  onTestFinished(() => {
    spawnSync("umount", ["--lazy", folder]);
    rmSync(folder, { recursive: true });
  });
  const filler = join(folder, "filler");
  return {
    folder,
    fill: () => expect(() => appendFileSync(filler, Buffer.alloc(2 ** 27))).toThrow("ENOSPC"),
    clear: () => rmSync(filler),
  };
}

async function poolWith(knobs) {
  const pool = preparePool({ knobs: { KUNTUR_STORE_RESERVE: 2, ...knobs } });
  onTestFinished(() => pool.stop());
  return pool.start();
}

const hasRoom = (pool) => until(async () => (await pool.run(["submit"], { input: HELD })).status === 0, "a submit");

describe.skipIf(lacks("mounts"))("a full disk", () => {
  test("under SQLite and the logs refuses submits, lets the rest go on, and is got over", async () => {
    const disk = smallDisk("16m");
    const pool = await poolWith({ SPOOL: disk.folder, LOG: disk.folder });
    const reserve = join(disk.folder, "kuntur.sqlite.reserve");
    const logged = (text) => readFileSync(join(disk.folder, "CollectorLog"), "utf8").includes(text);
    pool.write("wait.sh", "#!/bin/sh\nuntil [ -e $1 ]; do sleep 0.1; done\n");
    const running = await pool.submit(`executable = wait.sh\narguments = ${pool.path("go")}\nlog = log\nqueue`);
    const [removed, edited] = [await pool.submit(HELD), await pool.submit(HELD)];
    await until(() => pool.events("log").includes("001") && existsSync(reserve));
    const manager = pool.pidOf("manager");

    disk.fill();
    const refusal = await pool.run(["submit"], { input: HELD });
    expect(refusal).toMatchObject({ status: 1, stderr: expect.stringMatching(/SPOOL .* is full.*\n.*make room/) });
    await pool.output(["rm", String(removed)]);
    pool.write("go", "");
    expect(await pool.finished(removed, "JobStatus")).toBe("3");
    expect(await pool.finished(running, "ExitCode")).toBe("0");

    // With the reserve gone too, changes wait, and the rest is still answered.
    expect(existsSync(reserve)).toBe(false);
    disk.fill();
    const edit = pool.output(["qedit", String(edited), "Note", `"${"x".repeat(100_000)}"`]);
    await until(async () => (await pool.queued(edited, "size(Note)")) === "100000");
    expect((await pool.run(["submit"], { input: HELD })).stderr).toContain("is full");
    expect(await pool.output(["status", "-af", "Name"])).not.toBe("");
    disk.clear();
    await edit;
    await hasRoom(pool);
    expect(pool.pidOf("manager")).toBe(manager);

    await until(() => existsSync(reserve));
    disk.fill();
    process.kill(manager, "SIGKILL");
    expect(await pool.queued(edited, "size(Note)")).toBe("100000");
    disk.clear();
    await hasRoom(pool);
    expect(logged("the store has room again")).toBe(true);
  });

  test.skipIf(lacks("PostgreSQL"))(`under ${POSTGRES} does the same`, async () => {
    const disk = smallDisk("64m");
    const postgres = await startPostgres({ parent: disk.folder });
    onTestFinished(() => postgres.stop());
    const pool = await poolWith({ KUNTUR_DATABASE_URL: postgres.url });
    const removed = await pool.submit(HELD);

    disk.fill();
    const refusal = await until(async () => (await pool.run(["submit"], { input: `${HELD} 100` })).stderr);
    expect(refusal).toMatch(/PostgreSQL server is full.*\n.*make room/);
    await pool.output(["rm", String(removed)]);
    expect(await pool.finished(removed, "JobStatus")).toBe("3");

    disk.clear();
    await hasRoom(pool);
  });
});
