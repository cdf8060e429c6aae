import { chmodSync, existsSync, mkdirSync, readdirSync, rmSync, statSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { canSwitchUsers, preparePool, until } from "../support/pool.ts";

// Root may write anywhere, so under root the jobs are another account's.
const pool = preparePool({ config: canSwitchUsers ? "ALLOW_READ = *\nALLOW_WRITE = *" : undefined });
const user = canSwitchUsers ? { uid: 1, gid: 1 } : {};
const keptFolder = `${pool.home}/state/execute/.kuntur-kept`;
const keptCount = () =>
  (existsSync(keptFolder) ? readdirSync(keptFolder) : []).filter((n) => n.endsWith(".json")).length;

beforeAll(() => pool.start());
afterAll(() => pool.stop());

/** Each job has a folder of its own, which anybody may write to. */
function submit(name, script, ...lines) {
  pool.write(`${name}/job.sh`, `#!/bin/sh\n${script}\n`);
  chmodSync(pool.path(name), 0o777);
  const description = ["executable = job.sh", "should_transfer_files = YES", "log = log", ...lines, "queue"];
  return pool.submit(description.join("\n"), { ...user, cwd: pool.path(name) });
}

const ask = (...words) => pool.run(words.map(String), user);
const heldTimes = (job, count) => until(async () => (await pool.queued(job, "JobStatus", "NumHolds")) === `5 ${count}`);

/** A job whose result cannot be written until `open` is called. */
async function blocked(name, script = "echo answer >result", ...lines) {
  mkdirSync(pool.path(`${name}/locked`), { recursive: true, mode: 0o555 });
  const job = await submit(name, script, 'transfer_output_remaps = "result = locked/result"', ...lines);
  await heldTimes(job, 1);
  return { job, open: () => chmodSync(pool.path(`${name}/locked`), 0o777) };
}

async function restart(role) {
  const pid = pool.pidOf(role);
  process.kill(pid, "SIGKILL");
  await until(() => pool.pidOf(role) !== pid);
}

describe("output that cannot be delivered", () => {
  test("is delivered on release without another run, also after a release that came too early", async () => {
    const before = keptCount();
    const { job, open } = await blocked("early", "echo answer >result; echo said; exit 3", "output = out");
    await ask("release", job);
    await heldTimes(job, 2);
    open();
    await ask("release", job);
    expect(await pool.finished(job, "JobStatus", "ExitCode", "NumJobStarts", "NumJobCompletions")).toBe("4 3 1 1");
    expect([pool.read("early/locked/result"), pool.read("early/out")]).toEqual(["answer\n", "said\n"]);
    expect(
      pool
        .events("early/log")
        .filter((event) => !["006", "040"].includes(event))
        .join(" "),
    ).toBe("000 001 012 013 012 013 005");
    await until(() => keptCount() === before);
  });

  test("outlasts restarts of the agent and the manager", async () => {
    const { job, open } = await blocked("restarts");
    await until(() => keptCount() > 0);
    await restart("agent");
    await restart("manager");
    open();
    await ask("release", job);
    expect(await pool.finished(job, "ExitCode", "NumJobStarts")).toBe("0 1");
    expect(pool.read("restarts/locked/result")).toBe("answer\n");
  });

  test("goes where an edit has sent it", async () => {
    const { job } = await blocked("edited");
    await ask("qedit", job, "TransferOutputRemaps", '"result = elsewhere"');
    await ask("release", job);
    expect(await pool.finished(job, "NumJobStarts")).toBe("1");
    expect(pool.read("edited/elsewhere")).toBe("answer\n");
  });

  test("is not taken for the result of other arguments", async () => {
    const { job, open } = await blocked("changed", "echo $1 >result", "arguments = old");
    open();
    await ask("qedit", job, "Args", '"new"');
    await ask("release", job);
    expect(await pool.finished(job, "NumJobStarts")).toBe("2");
    expect(pool.read("changed/locked/result")).toBe("new\n");
  });

  test("is made again if the machine has lost it", async () => {
    const { job, open } = await blocked("lost");
    await until(() => keptCount() > 0);
    rmSync(keptFolder, { recursive: true });
    open();
    await ask("release", job);
    expect(await pool.finished(job, "ExitCode", "NumJobStarts")).toBe("0 2");
    expect(pool.read("lost/locked/result")).toBe("answer\n");
  });

  test("can be fetched, and goes when its job is removed", async () => {
    const { job } = await blocked("removed");
    expect((await ask("fetch", job, "result")).status).toBe(0);
    expect(pool.read("removed/result")).toBe("answer\n");
    const before = keptCount();
    await ask("rm", job);
    await until(() => keptCount() === before - 1);
  });

  test("is what kuntur logs prints, and not an older file", async () => {
    pool.write("stale/out", "older\n");
    chmodSync(pool.path("stale/out"), 0o444);
    const job = await submit("stale", "echo newer", "output = out");
    await heldTimes(job, 1);
    expect(await ask("logs", job)).toMatchObject({ status: 1, stdout: "newer\n" });
    expect((await ask("fetch", job, ".", "--into", "stale/all")).status).toBe(0);
    expect(pool.read("stale/all/_condor_stdout")).toBe("newer\n");
    expect((await ask("logs", await submit("stale", "echo newer", "output = out", "hold = true"))).stdout).toBe("");
  });

  test("a missing output means another run, unless its name is mended", async () => {
    const job = await submit("typo", "echo answer >result", "transfer_output_files = reslut");
    await heldTimes(job, 1);
    expect((await ask("why", `${job}.0`)).stdout).toContain("lets it run again");
    await ask("release", job);
    await heldTimes(job, 2);
    await ask("qedit", job, "TransferOutput", '"result"');
    expect((await ask("why", `${job}.0`)).stdout).toContain("without running it again");
    await ask("release", job);
    expect(await pool.finished(job, "NumJobStarts")).toBe("2");
    expect(pool.read("typo/result")).toBe("answer\n");
  });
});

test("kuntur logs follows the remap of a stream", async () => {
  pool.write("remapped/out", "older\n");
  const job = await submit("remapped", "echo newer", "output = out", 'transfer_output_remaps = "out = moved"');
  await pool.finished(job, "ExitCode");
  expect((await ask("logs", job)).stdout).toBe("newer\n");
});

describe("folders that stay behind", () => {
  const MAKE =
    "mkdir -p results/deep 'a, b' empty; echo $1 >results/deep/model; echo x >results/notes; echo y >'a, b/f'";

  test("are named, and fetched whole or in part", async () => {
    const job = await submit("left", MAKE, "arguments = weights");
    expect(await pool.finished(job, "size(KunturLeftFolders)")).toBe("2");
    expect((await ask("why", `${job}.0`)).stdout).toContain("results");
    expect((await ask("fetch", job, "results/deep/model")).stdout).toBe(`${pool.path("left/results/deep/model")}\n`);
    expect([pool.read("left/results/deep/model"), pool.read("left/results/notes")]).toEqual(["weights\n", undefined]);
    expect(await ask("fetch", job)).toMatchObject({ status: 0, stderr: "" });
    expect([pool.read("left/results/notes"), pool.read("left/a, b/f")]).toEqual(["x\n", "y\n"]);
  });

  test("are all fetched, also if they are too many to list or hold a stray entry", async () => {
    const job = await submit(
      "many",
      "for n in $(seq 120); do mkdir d$n; echo $n >d$n/f; done; mkfifo d1/pipe; ln -s nowhere d2/link",
    );
    await pool.finished(job, "ExitCode");
    expect(await ask("fetch", job)).toMatchObject({ status: 0, stderr: expect.stringContaining("d1/pipe") });
    expect(readdirSync(pool.path("many")).filter((name) => name.startsWith("d"))).toHaveLength(120);
    expect(statSync(pool.path("many")).mode & 0o777).toBe(0o777);
  });

  test("may have any names", async () => {
    const names = ['q"\\', "back\\slash", "new\nline", "$$(x)"];
    const job = await submit("names", names.map((name) => `mkdir '${name}'; echo y >'${name}/f'`).join("\n"));
    expect(await pool.finished(job, "size(KunturLeftFolders)")).toBe("4");
    expect((await ask("fetch", job, ...names)).status).toBe(0);
    for (const name of names) expect(pool.read(`names/${name}/f`)).toBe("y\n");
  });

  test("of a cluster are those of all its jobs, and one that fails stops no other", async () => {
    const script = "[ $1 = 0 ] || { mkdir d$1; echo $1 >d$1/f; }";
    const job = await submit("sweep", script, "arguments = $(Process)", "queue 3");
    await until(async () => (await ask("history", job, "-af", "ProcId")).stdout.trim().split("\n").length === 4);
    pool.write("sweep/d1/f", "mine");
    expect(await ask("fetch", job)).toMatchObject({ status: 1, stderr: expect.stringContaining(`job ${job}.1`) });
    expect([1, 2, 3].map((proc) => pool.read(`sweep/d${proc}/f`))).toEqual(["mine", "2\n", "3\n"]);
  });

  test("replace no other job's files unless that is asked for", async () => {
    const [first, second] = [await submit("two", MAKE, "arguments = 1"), await submit("two", MAKE, "arguments = 2")];
    for (const job of [first, second]) await pool.finished(job, "ExitCode");
    await ask("fetch", first);
    expect(await ask("fetch", second)).toMatchObject({ status: 1, stderr: expect.stringContaining("--force") });
    expect(JSON.parse((await ask("fetch", second, "results", "--into", "second", "--json")).stdout)).toEqual({
      fetched: [{ id: `${second}.0`, paths: [pool.path("second/results")], skipped: [] }],
      failed: [],
    });
    expect([pool.read("two/results/deep/model"), pool.read("second/results/deep/model")]).toEqual(["1\n", "2\n"]);
    await ask("fetch", second, "--force");
    expect(pool.read("two/results/deep/model")).toBe("2\n");
    expect(readdirSync(pool.path("two")).filter((name) => name.startsWith("."))).toEqual([]);
  });

  test("are all that is kept", async () => {
    const job = await submit("private", MAKE);
    await pool.finished(job, "ExitCode");
    for (const path of ["job.sh", "../x", "/etc/passwd"]) expect((await ask("fetch", job, path)).status).toBe(1);
  });

  test.skipIf(lacks("other accounts"))("are only for their owner", async () => {
    const job = await submit("owned", MAKE);
    await pool.finished(job, "ExitCode");
    const { stderr } = await pool.run(["fetch", String(job)], { uid: 65534, gid: 65534 });
    expect(stderr).toContain("Permission denied");
    // This also shows that the machine has put them away, which it does after the job has left the queue.
    expect((await ask("fetch", job)).status).toBe(0);
  });

  test("a job that leaves none has nothing kept", async () => {
    const before = keptCount();
    const job = await submit("tidy", "echo answer >result; mkdir empty");
    expect(await pool.finished(job, "KunturLeftFolders")).toBe("undefined");
    expect((await ask("fetch", job)).stderr).toContain("has left no folders");
    expect(keptCount()).toBe(before);
  });
});
