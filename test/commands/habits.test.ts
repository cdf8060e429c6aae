import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readdirSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { squeezed } from "../cli/listing/offline.ts";
import { KUNTUR, startPool, until } from "../support/pool.ts";

let pool;
beforeAll(async () => {
  pool = await startPool();
});
afterAll(() => pool.stop());

function folder(name) {
  mkdirSync(pool.path(name), { mode: 0o777 });
  return pool.path(name);
}

// The pool's own `run` would take condor_run for `kuntur run`.
function condorRun(cwd, words, env = {}) {
  const options = { cwd, env: { ...pool.env, SHELL: "/bin/sh", ...env } };
  const child = spawn(process.execPath, [KUNTUR, "condor_run", ...words], options);
  const printed = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) child[name].on("data", (text) => (printed[name] += text));
  return { child, printed, result: once(child, "close").then(([status]) => ({ status, ...printed })) };
}

test.concurrent("condor_run gives a line's output and exit status, and leaves no files", async () => {
  const cwd = folder("exit");
  const line = 'echo "$WORD $(echo b)" | tr a-z A-Z; echo oops >&2; exit 3';
  const [exited, killed] = await Promise.all([
    condorRun(cwd, ["-getenv", "-a", "+Habit = 1", line], { WORD: "a", CONDOR_OPSYS: "LINUX" }).result,
    condorRun(cwd, ["kill", "-9", "$$"]).result,
  ]);
  expect(exited).toEqual({ status: 3, stdout: "A B\n", stderr: "oops\n" });
  expect(killed).toMatchObject({ status: 137, stderr: "Condor job killed by signal 9.\n" });
  expect(readdirSync(cwd)).toEqual([]);
  const requirements = await until(() => pool.output(["history", "-constraint", "Habit", "-af:r", "Requirements"]));
  expect(requirements).toContain('OpSys == "LINUX"');
});

test.concurrent("condor_run says that its job is held, and removes it when interrupted", async () => {
  const { child, printed, result } = condorRun(folder("held"), [
    "-a",
    "+Waits = 1",
    "-a",
    "requirements = false",
    "true",
  ]);
  const id = await until(() => pool.output(["q", "-constraint", "Waits", "-af", "ClusterId"]));
  await pool.output(["hold", id]);
  await until(() => printed.stderr.includes(`Job ${id}.0 is held`));
  child.kill("SIGINT");
  expect((await result).status).toBe(130);
  expect(await pool.finished(id, "JobStatus")).toBe("3");
});

test.concurrent("condor_q lists factories and autoclusters", async () => {
  const job = "executable = /bin/true\nrequirements = false\n";
  const late = await pool.submit(`${job}max_materialize = 2\nqueue 10`);
  const plain = await pool.submit(`${job}queue request_memory in 100, 100, 100, 200`);
  await pool.output(["hold", `${late}.0`]);
  const [, heading, row, ...others] = squeezed(await pool.output(["q", "-factory"]));
  expect([heading, others]).toEqual(["ID OWNER SUBMITTED LIMIT PRESNT RUN IDLE HOLD NEXTID MODE", []]);
  expect(row).toMatch(new RegExp(`^${late}\\. .* 2 2 0 1 1 2 Norm$`));
  expect(await pool.output(["q", "-factory", "-constraint", "JobsHeld == 1", "-af", "JobsPresent", "ProcId"])).toBe(
    "2 undefined",
  );

  await pool.output(["hold", `${plain}.1`]);
  const ids = (await pool.queued(plain, "AutoClusterId")).split("\n");
  const [small, , , large] = ids;
  expect([ids, new Set(ids).size]).toEqual([[small, small, small, large], 2]);
  expect(squeezed(await pool.output(["q", "-autocluster", String(plain)])).slice(2)).toEqual([
    expect.stringMatching(new RegExp(`^${small} 3 Vanilla 1 100 \\d+ .*false`)),
    expect.stringMatching(new RegExp(`^${large} 1 Vanilla 1 200 `)),
  ]);
  await pool.output(["qedit", "-constraint", `AutoClusterId == ${large}`, "RequestMemory", "100"]);
  expect(await pool.output(["q", `${plain}.3`, "-long"])).toMatch(
    new RegExp(`^AutoClusterAttrs = ".*RequestMemory.*"\\nAutoClusterId = ${small}$`, "m"),
  );
});

test("a signal ends a condor_run whose pool does not answer", async () => {
  const cwd = folder("unanswered");
  const waiting = condorRun(cwd, ["-a", "+Lost = 1", "-a", "requirements = false", "true"]);
  const id = await until(() => pool.output(["q", "-constraint", "Lost", "-af", "ClusterId"]));
  const accessPoint = pool.pidOf("access");
  process.kill(accessPoint, "SIGSTOP");
  try {
    const connecting = condorRun(cwd, ["true"]);
    await until(() => readdirSync(cwd).includes(`.condor_run.${connecting.child.pid}`));
    connecting.child.kill("SIGTERM");
    expect(await connecting.result).toEqual({ status: 143, stdout: "", stderr: "" });
    waiting.child.kill("SIGINT");
    waiting.child.kill("SIGTERM");
    expect((await waiting.result).stderr).toContain(`condor_rm ${id}`);
    expect(readdirSync(cwd).filter((name) => name.startsWith(".condor_run"))).toEqual([]);
  } finally {
    process.kill(accessPoint, "SIGCONT");
  }
  await pool.run(["rm", id]);
  await pool.finished(id, "JobStatus");
});
