// Each of these waits out one of `kuntur run`'s timers, so they run side by side.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, expect, test } from "vitest";
import { KUNTUR, preparePool } from "../../support/pool.ts";

let pool;
beforeAll(async () => {
  pool = preparePool();
  await pool.output(["up"]);
});
afterAll(() => pool.stop());

function run(name: string, lines: string[]) {
  pool.write(name, ["executable = /bin/true", ...lines, "queue"].join("\n"));
  return pool.run(["run", name]);
}

const PAUSED = "time() - EnteredCurrentStatus > 4";

test.concurrent("kuntur run waits for jobs that only need time, and gives up on those that time will not help", async () => {
  const [released, deferred, spent] = await Promise.all([
    run("released.sub", ["on_exit_hold = NumJobStarts < 2", `periodic_release = ${PAUSED}`]),
    run("deferred.sub", [`requirements = ${PAUSED}`]),
    run("spent.sub", ["on_exit_hold = true", `periodic_release = NumJobStarts < 1 && ${PAUSED}`]),
  ]);
  expect([released.status, deferred.status, spent.status]).toEqual([0, 0, 1]);
});

test.concurrent("a job that pauses before its retries is waited for", async () => {
  const { stderr } = await pool.run(["run", "--memory", "64MB", "--append", "max_retries = 3", "--", "false"]);
  expect(stderr).toContain("exited with status 1");
});

test.concurrent("a command that can never start is removed, with the reason", async () => {
  const { stderr, status } = await pool.run(["run", "--gpus", "1", "--", "true"]);
  expect([status, stderr]).toEqual([1, expect.stringMatching(/^Job \S+ cannot start: it .*gpus/im)]);
  expect(stderr).not.toContain("condor_qedit");
});

test.concurrent("a command that cannot be given a silent pipe fails if it reads, and is told why", async () => {
  const words = ["run", "--memory", "64MB", "--append", "should_transfer_files = YES", "--", "cat"];
  const child = spawn(process.execPath, [KUNTUR, ...words], { cwd: pool.work, env: pool.env });
  const [stderr, [status]] = await Promise.all([text(child.stderr), once(child, "exit")]);
  expect([stderr, status]).toEqual([expect.stringMatching(/standard input is silent[^]*Bad file descriptor/), 1]);
});
