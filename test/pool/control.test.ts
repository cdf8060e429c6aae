import { afterEach, expect, test } from "vitest";
import { addWorker, hasMaster, hasSlots, logOf, OPEN, startOpenPool, startWaitingJob } from "../support/control.ts";
import { lacks } from "../support/needs.ts";
import { isAlive, until } from "../support/pool.ts";

let pool;
let worker;
afterEach(async () => {
  await worker?.stop();
  worker = undefined;
  await pool.stop();
});

const ROLES = ["manager", "access", "agent"];

test.skipIf(lacks("an account that may submit"))("condor_restart replaces every role and keeps the job", async () => {
  pool = await startOpenPool();
  const job = await startWaitingJob(pool);
  const before = ROLES.map(pool.pidOf);

  expect(await pool.output(["restart"])).toBe('Sent "Restart" command to local master');
  expect(await pool.output(["config_val", "-collector", "NUM_CPUS"])).toBe("4");

  expect([before.some(isAlive), isAlive(job)]).toEqual([false, true]);
  pool.write("gate", "");
  expect(await pool.finished("1.0", "ExitCode", "NumJobStarts")).toBe("0 1");
});

test.skipIf(lacks("an account that may submit"))(
  "condor_off evicts the jobs and stops the roles, and condor_on works with the manager off",
  async () => {
    pool = await startOpenPool();
    const processes = [await startWaitingJob(pool), ...ROLES.map(pool.pidOf)];

    expect(await pool.output(["off"])).toBe('Sent "Kill-All-Daemons" command to local master');
    await until(() => !processes.some(isAlive));
    expect((await pool.run(["config_val", "-startd", "START"])).stderr).toContain("STARTD is switched off");
    pool.write("gate", "");
    await pool.output(["on"]);

    expect(await pool.finished("1.0", "NumJobStarts")).toBe("2");
  },
);

test.skipIf(lacks("an account that may submit"))(
  "a peaceful stop outlives a crash of the agent, and lets the job finish",
  async () => {
    pool = await startOpenPool();
    await startWaitingJob(pool);
    const master = pool.pidOf("master");

    await pool.output(["off", "-peaceful", "-master"]);
    const crashed = pool.pidOf("agent");
    process.kill(crashed, "SIGKILL");
    await until(() => pool.pidOf("agent") > 0 && pool.pidOf("agent") !== crashed);
    pool.write("gate", "");
    await until(() => !isAlive(master));

    await pool.start();
    expect(await pool.finished("1.0", "ExitCode", "NumJobStarts")).toBe("0 1");
  },
);

test.skipIf(lacks("an account that may submit"))(
  "condor_on calls a peaceful stop off, and -fast cuts one short",
  async () => {
    pool = await startOpenPool();
    const job = await startWaitingJob(pool);

    await pool.output(["off", "-peaceful", "-startd"]);
    await pool.output(["on", "-startd"]);
    await pool.submit("executable = /bin/true\nqueue");
    expect([await pool.finished("2.0", "ExitCode"), isAlive(job)]).toEqual(["0", true]);

    await pool.output(["off", "-peaceful", "-startd"]);
    await pool.output(["off", "-fast", "-startd"]);
    await until(async () => (await pool.queued("1.0", "JobStatus")) === "1");
    expect(isAlive(job)).toBe(false);
  },
);

test.skipIf(lacks("an account that may submit"))(
  "the roles take commands while a peaceful restart waits for the job",
  async () => {
    pool = await startOpenPool();
    await startWaitingJob(pool);
    const before = ROLES.map(pool.pidOf);

    await pool.output(["restart", "-peaceful"]);
    await pool.output(["reconfig"]);
    expect(before.every(isAlive)).toBe(true);
    pool.write("gate", "");

    await until(() => !before.some(isAlive));
    expect(await pool.finished("1.0", "ExitCode", "NumJobStarts")).toBe("0 1");
  },
);

test.skipIf(lacks("an account that may submit"))(
  "a negotiator that is off matches nothing, even after the manager crashes",
  async () => {
    pool = await startOpenPool();
    await pool.output(["off", "-subsystem", "negotiator"]);
    await pool.submit("executable = /bin/true\nqueue");

    process.kill(pool.pidOf("manager"), "SIGKILL");
    await until(() => hasSlots(pool, "node.pool.test"));
    expect(await pool.queued("1.0", "JobStatus")).toBe("1");

    await pool.output(["on", "-negotiator"]);
    expect(await pool.finished("1.0", "ExitCode")).toBe("0");
  },
);

test.skipIf(lacks("an account that may submit"))(
  "a reconfig with an error names it, and neither it nor a restart costs the job",
  async () => {
    pool = await startOpenPool();
    const processes = [await startWaitingJob(pool), ...ROLES.map(pool.pidOf)];

    for (const [mistake, message] of [
      ["START = (1 +", /condor_config:\d+: START is not a valid expression/],
      ["PREEMPT = (", /condor_config:\d+: PREEMPT/],
      ["this is no setting", /condor_config:\d+: /],
    ]) {
      pool.configure(`${OPEN}\n${mistake}`);
      for (const command of ["reconfig", "restart"])
        expect(await pool.run([command])).toMatchObject({
          status: 1,
          stdout: "",
          stderr: expect.stringMatching(message),
        });
      expect(await pool.output(["config_val", "-startd", "START"])).toMatch(/^true$/i);
    }

    expect(logOf(pool, "StartLog")).toMatch(/START is not a valid expression.*last good settings/);
    expect(processes.every(isAlive)).toBe(true);
  },
);

test("a reconfig names the changes that need a restart, even one that moves the pool", async () => {
  pool = await startOpenPool();
  pool.configure(`${OPEN}\nCOLLECTOR_HOST = $(COLLECTOR_HOST)-moved\nRESERVED_MEMORY = 96\nwarning : mind the gap`);

  const { status, stderr } = await pool.run(["reconfig"]);
  expect([status, stderr]).toEqual([0, expect.stringMatching(/mind the gap\n.*condor_restart.*: COLLECTOR_HOST\n$/)]);
  expect(logOf(pool, "StartLog")).toContain("mind the gap");

  await pool.output(["restart"]);
  await until(() => pool.output(["status", "-master", "-af", "Name"]));
  expect((await pool.run(["reconfig"])).stderr).not.toContain("condor_restart");
});

test("a slot's size changes at a reconfig, with no call for a restart", async () => {
  pool = await startOpenPool();
  pool.configure(`${OPEN}\nSLOT_TYPE_1 = cpus=3, memory=1000\nNUM_SLOTS_TYPE_1 = 1`);

  expect(await pool.run(["reconfig"])).toMatchObject({ status: 0, stderr: "" });
  await until(async () => (await pool.output(["status", "-af", "Cpus", "Memory"])) === "3 1000");
});

test("condor_on says why a role cannot start", async () => {
  pool = await startOpenPool();
  const agent = pool.pidOf("agent");
  await pool.output(["off", "-startd"]);
  await until(() => !isAlive(agent));
  pool.configure(`${OPEN}\nSTART = (1 +`);

  expect(await pool.run(["on"])).toMatchObject({ status: 1, stderr: expect.stringMatching(/cannot start.*START/) });
});

test("commands reach another machine through the manager, and that machine decides who may give them", async () => {
  pool = await startOpenPool();
  worker = await addWorker(pool, OPEN);

  expect(await pool.output(["off", "-startd", "-constraint", 'Machine == "worker.pool.test"'])).toBe(
    'Sent "Kill-Daemon" command for "startd" to master worker.pool.test',
  );
  await until(async () => !(await hasSlots(pool, "worker.pool.test")));
  await pool.output(["on", "worker"]);
  await until(() => hasSlots(pool, "worker.pool.test"));
  expect((await pool.output(["restart", "-all"])).match(/\S+\.pool\.test/g)).toEqual([
    "worker.pool.test",
    "node.pool.test",
  ]);
  const askRestarted = async () => (await worker.run(["config_val", "-negotiator", "FULL_HOSTNAME"])).stdout.trim();
  expect(await until(askRestarted)).toBe("node.pool.test");

  worker.configure("ALLOW_READ = *");
  await worker.output(["reconfig"]);
  await until(() => hasMaster(pool, "worker.pool.test"));
  expect(await pool.run(["off", "worker"])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("ALLOW_ADMIN"),
  });
  expect((await pool.run(["off", "wroker"])).stderr).toContain("did you mean worker?");
  expect((await pool.run(["off", "-daemon", "stratd"])).stderr).toContain("did you mean STARTD?");
});

test("a frozen machine fails the command, and drops it when it wakes", async () => {
  pool = await startOpenPool();
  worker = await addWorker(pool, OPEN);
  const master = worker.pidOf("master");

  process.kill(master, "SIGSTOP");
  const [relayed, local] = await Promise.all([pool.run(["off", "worker"]), worker.run(["off"])]);
  process.kill(master, "SIGCONT");

  for (const result of [relayed, local])
    expect(result).toMatchObject({ status: 1, stderr: expect.stringContaining("frozen") });
  await until(() => logOf(worker, "MasterLog").includes("dropped a command"));
  expect(await pool.output(["config_val", "-name", "worker", "-startd", "NUM_CPUS"])).toBe("4");
});

test.skipIf(lacks("an account that may submit"))("condor_restart replaces a frozen role", async () => {
  pool = await startOpenPool();
  const job = await startWaitingJob(pool);
  const agent = pool.pidOf("agent");

  process.kill(agent, "SIGSTOP");
  await pool.output(["restart", "-startd"]);

  await until(() => !isAlive(agent));
  expect(isAlive(job)).toBe(true);
});
