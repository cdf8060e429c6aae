import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { isAlive, preparePool, until } from "../support/pool.ts";
import { POSTGRES, sql, startPostgres } from "../support/postgres.ts";

const HELD = "executable = /bin/true\nhold = true\nqueue";

describe.skipIf(lacks("PostgreSQL"))(`two managers on ${POSTGRES}`, () => {
  let postgres;
  let first;
  let second;
  const logOf = (pool) => readFileSync(join(pool.home, "state/log/CollectorLog"), "utf8");
  const timesLogged = (pool, message) => logOf(pool).split(`"msg":"${message}"`).length - 1;
  const epoch = async () =>
    Number((await sql(postgres.url, "SELECT body FROM kuntur.counters WHERE name = 'epoch'"))[0].body);

  beforeAll(async () => {
    postgres = await startPostgres();
    const knobs = { KUNTUR_DATABASE_URL: postgres.url, KUNTUR_LEADER_LEASE: 6 };
    first = await preparePool({ knobs }).start();
    second = preparePool({ knobs });
    await second.output(["master"]);
  });
  afterAll(async () => {
    await second?.stop();
    await first?.stop();
    await postgres?.stop();
  });

  test("the standby counts as started, takes a reconfig, and answers nobody", async () => {
    await second.output(["reconfig"]);
    await until(() => timesLogged(second, "reconfigured"));

    expect(logOf(second)).toContain(`process ${first.pidOf("manager")}`);
    expect((await second.run(["status"], { env: { _CONDOR_KUNTUR_COMMAND_PATIENCE: "0" } })).status).toBe(1);
  });

  test("the standby replaces a frozen leader, which ends when it wakes and then stands by", async () => {
    const cluster = await first.submit(HELD);
    const [leader, epochBefore] = [first.pidOf("manager"), await epoch()];
    process.kill(leader, "SIGSTOP");
    await until(() => timesLogged(second, "leading")).finally(() => process.kill(leader, "SIGCONT"));

    await until(() => !isAlive(leader) && timesLogged(first, "standing by"));
    expect(await second.queued(cluster, "JobStatus")).toBe("5");
    expect(await epoch()).toBeGreaterThan(epochBefore);
  });

  test("a job runs on while the database is killed and started again", async () => {
    await second.output(["down", "--fast"]);
    first.write("wait.sh", "#!/bin/sh\nuntil [ -e $1 ]; do sleep 0.1; done\n");
    const cluster = await first.submit(`executable = wait.sh\narguments = ${first.path("go")}\nlog = log\nqueue`);
    await until(() => first.events("log").includes("001"));

    await postgres.kill();
    await until(() => timesLogged(first, "waiting for the database"));
    first.write("go", "");
    await postgres.start();

    expect(await first.finished(cluster, "ExitCode", "NumJobStarts")).toBe("0 1");
    expect(first.events("log").filter((event) => event === "005")).toHaveLength(1);
  });
});

test("a password in the URL is refused, and not repeated", async () => {
  const pool = preparePool({ knobs: { KUNTUR_DATABASE_URL: "postgresql://kuntur:hunter2@127.0.0.1/pool" } });
  const { status, stdout, stderr } = await pool.run(["up"]);
  const log = readFileSync(join(pool.home, "state/log/CollectorLog"), "utf8");
  await pool.stop();

  expect(status).toBe(1);
  expect(stderr).toContain("KUNTUR_DATABASE_PASSWORD_FILE");
  expect(stdout + stderr + log).not.toContain("hunter2");
});
