import { afterEach, expect, test } from "vitest";
import { isAlive, preparePool, startPool, until } from "../support/pool.ts";

let pool;
afterEach(() => pool.stop());

const GATED =
  '#!/bin/sh\necho $$ >>"$1/starts"\nuntil [ -e "$1/gate" ]; do sleep 0.05; done\necho made >result\nexit 7\n';

/** Starts a sandboxed job that waits for the file `gate`, and returns its process id. */
async function startGatedJob() {
  pool.write("gated.sh", GATED);
  await pool.submit(
    `executable = gated.sh\narguments = ${pool.work}\nshould_transfer_files = YES\nlog = job.log\nqueue`,
  );
  return Number(await until(() => pool.events("job.log").includes("001") && pool.read("starts")));
}

async function expectOneWholeRun() {
  expect(await pool.finished("1.0", "ExitCode", "NumJobStarts")).toBe("7 1");
  expect(pool.read("result")).toBe("made\n");
  expect(pool.events("job.log").filter((event) => !["006", "040"].includes(event))).toEqual(["000", "001", "005"]);
}

test.each(["manager", "access", "agent", "master"])("kill -9 of the %s costs no running job", async (role) => {
  pool = await startPool();
  await startGatedJob();

  process.kill(pool.pidOf(role), "SIGKILL");
  expect(await pool.queued("1.0", "JobStatus")).toBe("2");
  if (role === "master") await pool.start();
  pool.write("gate", "");

  await expectOneWholeRun();
});

test("a job that ends while every role is dead keeps its exit status and its output", async () => {
  pool = await startPool();
  const job = await startGatedJob();

  for (const role of ["master", "manager", "access", "agent"]) process.kill(pool.pidOf(role), "SIGKILL");
  pool.write("gate", "");
  await until(() => !isAlive(job));
  const waiting = pool.run(["q"]);
  await pool.start();

  expect((await waiting).status).toBe(0);
  await expectOneWholeRun();
});

test.each(["SIGTERM", "SIGQUIT"])("%s stops the jobs too, and they run again after a new start", async (signal) => {
  pool = await startPool();
  const job = await startGatedJob();
  const processes = [job, ...["master", "manager", "access", "agent"].map(pool.pidOf)];

  process.kill(pool.pidOf("master"), signal);
  await until(() => !processes.some(isAlive));
  pool.write("gate", "");
  await pool.start();

  expect(await pool.finished("1.0", "ExitCode", "NumJobStarts")).toBe("7 2");
  expect(pool.events("job.log").filter((event) => !["006", "040"].includes(event))).toEqual([
    "000",
    "001",
    "004",
    "001",
    "005",
  ]);
});

test("SIGHUP takes up a changed configuration", async () => {
  pool = await startPool({ config: "ALLOW_READ = *" });
  pool.configure('ALLOW_READ = *\nSTARTD_ATTRS = Rack\nRack = "b"');
  process.kill(pool.pidOf("master"), "SIGHUP");
  expect(await until(() => pool.output(["status", "-constraint", 'Rack == "b"', "-af", "SlotID"]))).toBe("1");
});

test("a second condor_master is refused", async () => {
  pool = await startPool();
  expect(await pool.run(["master"])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(`as process ${pool.pidOf("master")}`),
  });
});

test.each([
  ["START = (1 +", /condor_config:\d+: .*START/],
  ["SLOT_TYPE_1 = cpus=9\nNUM_SLOTS_TYPE_1 = 1", /need 9 Cpus/],
  ["DENY_DEFAULT = 10.0.0.0/8", /DENY_DEFAULT/],
])("condor_master does not start with %j, and says why", async (config, message) => {
  pool = preparePool({ config });
  const { status, stderr } = await pool.run(["master"]);
  expect(stderr).toMatch(message);
  expect([status, /^\s+at /m.test(stderr)]).toEqual([1, false]);
});
