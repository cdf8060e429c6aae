import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { isAlive, KUNTUR, preparePool, until } from "../support/pool.ts";

describe("without a running pool", () => {
  let pool;
  afterEach(() => pool.stop());

  test("commands say how to start one", async () => {
    pool = preparePool();
    expect(await pool.run(["q"])).toMatchObject({ status: 1, stderr: expect.stringContaining("kuntur up") });
    pool.configure("");
    expect(await pool.run(["status"])).toMatchObject({ status: 1, stderr: expect.stringContaining("condor_master") });
    expect(await pool.run(["up"])).toMatchObject({ status: 1, stderr: expect.stringContaining("configures a pool") });
  });

  test("up and down can be repeated, and the queue outlives them", async () => {
    pool = preparePool();
    await Promise.all([pool.output(["up"]), pool.output(["up"])]);
    expect(await pool.output(["up"])).toContain("up already");
    await pool.submit("executable = /bin/true\nhold = true\nqueue");
    const processes = ["master", "manager", "access", "agent"].map(pool.pidOf);

    await pool.output(["down"]);
    await until(() => !processes.some(isAlive));
    expect(await pool.output(["down"])).toContain("not running");
    await pool.output(["up"]);
    expect(await pool.queued("1.0", "JobStatus")).toBe("5");
  });

  test("a mistake in a submit file is reported before any pool is started", async () => {
    pool = preparePool();
    pool.write("bad.sub", "executable = /bin/true\nthis is wrong\nqueue\n");
    expect(await pool.run(["run", "bad.sub"])).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("bad.sub:2"),
    });
    expect(readdirSync(pool.home)).toEqual(["work"]);
  });

  test("link writes launchers that work in any kind of package, and spares other files", async () => {
    pool = preparePool();
    pool.write("package.json", '{ "type": "module" }');
    await pool.output(["link", "bin"]);
    await pool.output(["link", "bin"]);
    expect(readdirSync(pool.path("bin"))).toEqual(
      expect.arrayContaining(["kuntur", "condor_master", "condor_q", "classad_eval"]),
    );
    expect(execFileSync(pool.path("bin/condor_version"), { encoding: "utf8" })).toMatch(/^\$CondorVersion: 25\./);

    pool.write("other/condor_q", "#!/bin/sh\n");
    expect(await pool.run(["link", "other"])).toMatchObject({ status: 1, stderr: expect.stringContaining("--force") });
    expect(readdirSync(pool.path("other"))).toEqual(["condor_q"]);
  });
});

describe("kuntur run", () => {
  let pool;
  beforeAll(() => {
    pool = preparePool();
  });
  afterAll(() => pool.stop());

  test("passes a command its words, folder and environment, and passes on its output and status", async () => {
    const word = "a 'b' \"c\" $(d) $$(e)\nñ";
    const script = 'printf "%s|%s|%s" "$1" "$PWD" "$FLAVOUR"; echo oops >&2; exit 3';
    const result = await pool.run(["run", "--", "sh", "-c", script, "sh", word], { env: { FLAVOUR: "$$(mint)" } });
    expect(result).toMatchObject({
      status: 3,
      stdout: `${word}|${pool.work}|$$(mint)`,
      stderr: expect.stringContaining("oops\n"),
    });
    expect(await until(() => pool.output(["history", "-limit", "1", "-af", "RequestMemory"]))).toBe("2048");
  });

  test("shows plain progress and succeeds when all jobs do", async () => {
    pool.write(
      "good.sub",
      "executable = /bin/echo\narguments = $(word)\noutput = $(Process).out\nmax_idle = 2\nqueue 12\n",
    );
    const { status, stderr } = await pool.run(["run", "word=hello", "good.sub"]);
    expect([status, pool.read("11.out")]).toEqual([0, "hello\n"]);
    expect(stderr).toMatch(/^(\d+\/12 done.*\n)+12 jobs succeeded\.\n$/);
  });

  test("names the jobs that failed, and why", async () => {
    pool.write("mixed.sh", "#!/bin/sh\n[ $1 = 3 ] || touch made\n[ $1 = 2 ] && kill -SEGV $$\nexit $(($1 == 1))\n");
    const lines = [
      "executable = mixed.sh",
      "arguments = $(Process)",
      "error = $(Process).err",
      "should_transfer_files = YES",
    ];
    pool.write(
      "mixed.sub",
      [...lines, "transfer_output_files = made", "queue 4", "request_memory = 1 TB", "queue"].join("\n"),
    );
    const { status, stderr } = await pool.run(["run", "mixed.sub"]);
    expect(status).toBe(1);
    expect(stderr).toMatch(
      /\.1 exited with status 1; see 1\.err\n.*\.2 was killed by signal 11 \(SIGSEGV\).*\n.*\.3 is held: .*made/,
    );
    expect(stderr).toMatch(/\.4 cannot start here[^]*4 of 5 jobs failed/);
  });

  test("removes its job when it is interrupted", async () => {
    const child = spawn(process.execPath, [KUNTUR, "run", "--", "sh", "-c", "echo $$; exec sleep 600"], {
      env: pool.env,
      cwd: pool.work,
    });
    const [pid] = await once(child.stdout, "data");
    child.kill("SIGINT");
    expect(await once(child, "exit")).toEqual([130, null]);
    await until(() => !isAlive(Number(pid)));
  });

  test("removes its job when nobody reads its output any more", async () => {
    const script = "echo $$; while sleep 0.05; do echo more; done";
    const child = spawn(process.execPath, [KUNTUR, "run", "--", "sh", "-c", script], { env: pool.env, cwd: pool.work });
    const [first] = await once(child.stdout, "data");
    child.stdout.destroy();
    expect(await once(child, "exit")).toEqual([130, null]);
    await until(() => !isAlive(Number.parseInt(first, 10)));
  });

  test("names a program that does not exist", async () => {
    expect(await pool.run(["run", "--", "no-such-program"])).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('no program "no-such-program"'),
    });
  });
});
