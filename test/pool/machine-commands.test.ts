import { appendFileSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { addWorker, logOf, startOpenPool, startWaitingJob } from "../support/control.ts";
import { lacks } from "../support/needs.ts";
import { until } from "../support/pool.ts";

const CRON = `STARTD_CRON_JOBLIST = gpus
STARTD_CRON_gpus_MODE = OneShot
STARTD_CRON_gpus_EXECUTABLE = /nowhere/condor_gpu_discovery
STARTD_CRON_gpus_ARGS = -simulate:3 -properties -not-nested -cron`;

describe.skipIf(lacks("an account that may submit"))("commands about one machine", () => {
  let pool;
  let worker;
  let jobPid;
  beforeAll(async () => {
    pool = await startOpenPool(`START = Closed =!= true\n${CRON}`);
    [worker, jobPid] = await Promise.all([
      addWorker(pool, "START = false\nALLOW_READ = *\nALLOW_ADMINISTRATOR = *\nDENY_ADMINISTRATOR_STARTD = *"),
      startWaitingJob(pool),
    ]);
  });
  afterAll(async () => {
    await worker?.stop();
    await pool?.stop();
  });
  const ofNode = (...attributes) => pool.output(["status", "slot1@node.pool.test", "-af", ...attributes]);

  test("condor_who lists the running job with its process", async () => {
    const [heading, row] = (await pool.output(["who"])).split("\n").map((line) => line.split(/\s+/));
    expect(heading).toEqual(["OWNER", "CLIENT", "SLOT", "JOB", "RUNTIME", "PID", "PROGRAM"]);
    expect([row[2], row[3], row[5], row.at(-1)]).toEqual(["1_1", "1.0", String(jobPid), pool.work]);
    const byPid = ["who", "-pid", String(pool.pidOf("agent")), "-jobs", "-af:j", "JobPid"];
    expect(await pool.output(byPid)).toBe(`1.0 ${jobPid}`);
  });

  test("condor_who -quick follows another pool's supervisor, found by its logs", async () => {
    const who = (...words) => pool.output(["who", "-logdir", `${worker.home}/state/log`, ...words]);
    const fields = ["-af", "IsReady", "STARTD", "STARTD_State", "STARTD_PID", "NumAlive"];
    expect(await who("-quick", ...fields)).toBe(`true Alive Ready ${worker.pidOf("agent")} 2`);
    await worker.output(["off", "-startd"]);
    expect(await who("-wait:30", 'STARTD == "Hold"', ...fields)).toBe("true Hold undefined 0 1");
    await worker.output(["on", "-startd"]);
  });

  test("condor_reschedule succeeds only for an access point that exists", async () => {
    expect(await pool.output(["reschedule"])).toBe('Sent "Reschedule" command to local schedd');
    const { status, stdout, stderr } = await pool.run(["reschedule", "nosuch", "node"]);
    expect([status, stdout]).toEqual([1, 'Sent "Reschedule" command to schedd node\n']);
    expect(stderr).toContain("Can't find address for schedd nosuch");
  });

  test("condor_fetchlog brings a far log of several pieces whole, and the audit log has none of it", async () => {
    const text = Array.from({ length: 250_000 }, (_, line) => `line ${line}\n`).join("");
    writeFileSync(`${worker.home}/state/log/StartLog.old`, text);
    const { stdout } = await pool.run(["fetchlog", "worker", "STARTER.slot1.old"]);
    expect(stdout === text).toBe(true);
    const audit = readFileSync(await pool.output(["config_val", "KUNTUR_AUDIT_LOG"]), "utf8");
    expect([audit.includes("fetchLog"), audit.includes("base64")]).toEqual([true, false]);
    expect(logOf(pool, "CollectorLog")).toContain(await pool.output(["fetchlog", "node", "NEGOTIATOR"]));
  });

  test("condor_fetchlog reads no other file", async () => {
    const logs = `${pool.home}/state/log`;
    pool.write("private", "private");
    symlinkSync(pool.path("private"), `${logs}/SchedLog.old`);
    mkdirSync(`${logs}/SchedLog.1`);
    for (const log of ["SCHEDD.old", "SCHEDD.1", "SCHEDD.1/../../../work/private", "JOB_QUEUE"])
      expect(await pool.run(["fetchlog", "node", log])).toMatchObject({ status: 1, stdout: "" });
  });

  test("a cron job can run condor_gpu_discovery", async () => {
    await until(async () => (await ofNode("CUDADeviceName")) !== "undefined");
    expect(await ofNode("CUDADeviceName", "CUDACapability")).toBe("TITAN RTX 7.5");
  });

  test("condor_update_machine_ad closes and opens a machine through START, and outlasts a reconfig", async () => {
    await pool.output(["update_machine_ad"], { input: "\ufeffClosed = true\r\nHasVM = false" });
    await pool.output(["reconfig"]);
    await until(async () => (await ofNode("Start", "size(OfflineUniverses)")) === "false 2");
    const job = await pool.submit("executable = /bin/true\nqueue");
    expect(await pool.queued(job, "JobStatus")).toBe("1");
    await pool.output(["update_machine_ad", "-name", "node"], { input: "Closed = false\n" });
    expect(await pool.finished(job, "ExitCode")).toBe("0");
    for (const history of ["HISTORY", "STARTD_HISTORY"])
      expect(await pool.output(["fetchlog", "node", history])).toMatch(/^ExitCode = 0$[^]*^\*\*\* ClusterId = 2 /m);
    expect(await pool.output(["fetchlog", "worker", "STARTD_HISTORY"])).toBe("");
  });

  test("both commands are for the machine's administrators", async () => {
    const update = await pool.run(["update_machine_ad", "-name", "worker"], { input: "Closed = true\n" });
    appendFileSync(worker.env.CONDOR_CONFIG, "DENY_ADMINISTRATOR = *\n");
    await worker.output(["reconfig"]);
    for (const refused of [update, await pool.run(["fetchlog", "worker", "MASTER"])])
      expect(refused).toMatchObject({
        status: 1,
        stdout: "",
        stderr: expect.stringContaining("no ADMINISTRATOR access"),
      });
  });
});
