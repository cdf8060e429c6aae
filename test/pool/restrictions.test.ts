import { mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { preparePool, until } from "../support/pool.ts";

test("config check names a hook whose program is missing, and the missing folders of records", async () => {
  const pool = preparePool({
    config:
      "A_HOOK_PREPARE_JOB = /no/such\nA_HOOK_JOB_EXIT = /bin/true\nA_HOOK_UPDATE_JOB_INFO =\n" +
      "EVENT_LOG = /no/such/events\nPER_JOB_HISTORY_DIR = /tmp",
  });
  onTestFinished(() => rmSync(pool.home, { recursive: true }));
  const { findings } = JSON.parse(await pool.output(["config", "check", "--json"]));
  expect(findings.filter(({ code }) => code === "no-such-folder")).toMatchObject([
    { severity: "warning", problem: expect.stringMatching(/EVENT_LOG needs the folder \/no\/such,/) },
  ]);
  expect(findings.filter(({ code }) => code === "no-such-hook")).toMatchObject([
    {
      severity: "warning",
      problem: expect.stringMatching(/A_HOOK_PREPARE_JOB names .* no job with that hook can start/),
    },
  ]);
});

describe.skipIf(lacks("namespaces"))("a machine with restrictions and hooks", () => {
  let pool: ReturnType<typeof preparePool>;

  /** Runs a script in a sandbox, and returns the cluster's id. */
  function submit(name, script, commands = "") {
    pool.write(name, `#!/bin/sh\n${script}\n`);
    const files = `executable = ${name}\noutput = ${name}.$(Process)\nshould_transfer_files = YES`;
    return pool.submit(
      `${files}\nwant_job_networking = false\n${commands.includes("queue") ? commands : `${commands}\nqueue`}`,
    );
  }

  beforeAll(async () => {
    pool = preparePool();
    const hook = (name, script) => {
      pool.write(name, `#!/bin/sh\n${script}\n`);
      return pool.path(name);
    };
    const knobs = {
      USE_PID_NAMESPACES: true,
      NO_JOB_NETWORKING: true,
      DISABLE_SETUID: true,
      ASSIGN_CPU_AFFINITY: true,
      STARTER_RLIMIT_AS: "2 * Memory",
      ENABLE_PEEK_JOB: "TARGET.Secret =!= true",
      RUNBENCHMARKS: true,
      LIMIT_DIRECTORY_ACCESS: pool.work,
      ALLOW_TRANSFER_REMAP_TO_MKDIR: false,
      SCHEDD_CRON_JOBLIST: "disk",
      SCHEDD_CRON_disk_EXECUTABLE: hook("disk", "echo FreeGiB = 7; echo 'Name = \"disk\"'"),
      SCHEDD_CRON_disk_MODE: "OneShot",
      START_VANILLA_UNIVERSE: "SCHEDD.FreeGiB > 5",
      STARTER_INITIAL_UPDATE_INTERVAL: 0,
      SITE_HOOK_PREPARE_JOB_BEFORE_TRANSFER: hook(
        "before",
        "sed -n 's/^Status/HookStatusCode/p'; echo 'HookStatusMessage = \"no licence\"'",
      ),
      SITE_HOOK_PREPARE_JOB: hook("prepare", 'echo "Arguments = \\"$1-$(cat in)\\""'),
      SITE_HOOK_PREPARE_JOB_ARGS: "given",
      SITE_HOOK_UPDATE_JOB_INFO: hook("update", "grep ^JobState >updated.new; mv updated.new updated"),
      SITE_HOOK_JOB_EXIT: hook("exit", `{ echo $1; grep ^ExitCode; } >exited`),
    };
    for (const [knob, value] of Object.entries(knobs)) pool.env[`_CONDOR_${knob}`] = String(value);
    await pool.start();
  });
  afterAll(() => pool.stop());

  test("a job sees no other process and no network, gains no privileges, and has limited address space", async () => {
    const script =
      "echo $$ /proc/[0-9]*; grep -c : /proc/net/dev; grep NoNewPrivs /proc/self/status; ulimit -Hv; (sleep 600 &); kill -USR1 $$";
    const id = await submit("look", script, "request_memory = 128");
    expect(await pool.finished(id, "ExitSignal")).toBe("10");
    expect(pool.read("look.0")).toBe("2 /proc/1 /proc/2\n1\nNoNewPrivs:\t1\n262144\n");
  });

  test("a job without a network chirps, also to a new agent, and what it sent last arrives whole", async () => {
    // As HTCondor's condor_chirp does, the last client hangs up without waiting for its answer.
    const script = `#!/bin/bash
      chirp=$1/condor_chirp
      echo early | $chirp put - first
      until [ -e ${pool.path("restarted")} ] && $chirp set_job_attr Stage 2; do sleep 0.05; done
      read host port cookie <$_CONDOR_CHIRP_CONFIG
      exec 3<>/dev/tcp/$host/$port
      echo cookie $cookie >&3; read <&3
      echo putfile last 420 3000000 >&3; read <&3
      exec head -c 3000000 /dev/zero >&3`;
    pool.write("chirping", script);
    const id = await pool.submit(
      `executable = chirping\narguments = ${await pool.output(["config_val", "LIBEXEC"])}
      want_job_networking = false\nwant_io_proxy = true\nrequest_memory = 2048\nqueue`,
    );
    await until(() => pool.read("first") === "early\n");
    process.kill(pool.pidOf("agent"), "SIGKILL");
    pool.write("restarted", "");
    expect(await pool.finished(id, "ExitCode", "Stage", "NumJobStarts")).toBe("0 2 1");
    expect(pool.read("last")).toHaveLength(3_000_000);
  });

  test.skipIf(lacks("two cores", availableParallelism() > 1))(
    "jobs get cores of their own, and may be hidden from condor_tail",
    async () => {
      const script = `grep Cpus_allowed_list /proc/self/status >${pool.path("cores")}.$1; exec sleep 600`;
      const id = await submit("pinned", script, "arguments = $(Process)\n+Secret = true\nqueue 2");
      const cores = await Promise.all([0, 1].map((proc) => until(() => pool.read(`cores.${proc}`))));
      expect(new Set(cores).size).toBe(2);
      for (const line of cores) expect(line).toMatch(/:\t\d+\n$/);
      await until(async () => (await pool.run(["tail", `${id}.0`])).stderr.includes("ENABLE_PEEK_JOB"));
      await pool.output(["rm", String(id)]);
      expect(await pool.finished(`${id}.0`, "JobStatus")).toBe("3");
    },
  );

  test("hooks prepare a job, follow it, and see its end before its output leaves", async () => {
    pool.write("in", "input");
    const script = "echo $1; until [ -e updated ]; do sleep 0.05; done; exit 3";
    const id = await submit("hooked", script, '+HookKeyword = "SITE"\ntransfer_input_files = in');
    await pool.finished(id, "ExitCode");
    expect(["hooked.0", "updated", "exited"].map(pool.read)).toEqual([
      "given-input\n",
      'JobState = "Running"\n',
      "exit\nExitCode = 3\n",
    ]);
    // The run's end does not wait for an update hook.
    await until(() => !readdirSync(`${pool.home}/state/execute`).some((name) => name.includes("hook")));
  });

  test("a hook's failure holds the job, or from status 300 on sends it back to the queue", async () => {
    const id = await submit(
      "refused",
      "true",
      '+HookKeyword = "SITE"\nlog = refused.log\n+Status = $(code)\nqueue code in 7 300',
    );
    await until(async () => (await pool.queued(`${id}.0`, "JobStatus")) === "5");
    expect(await pool.queued(`${id}.0`, "HoldReasonCode", "HoldReason")).toMatch(/^19 .*status 7: no licence$/);
    await until(async () => /status 300: no licence/.test(await pool.output(["q", `${id}.1`, "-long"])));
    expect(await pool.queued(`${id}.1`, "NumJobStarts", "HoldReasonCode")).toBe("0 undefined");
    await pool.output(["rm", String(id)]);
  });

  test("no file is read or written outside LIMIT_DIRECTORY_ACCESS, whatever links lead there", async () => {
    const outside = `${pool.work}-other`;
    mkdirSync(outside);
    mkdirSync(pool.path("folder"));
    writeFileSync(`${outside}/secret`, "kept");
    symlinkSync(`${outside}/secret`, pool.path("folder/link"));
    symlinkSync(`${outside}/new`, pool.path("dangling"));
    const cases = [
      "transfer_input_files = ../work-other/secret",
      "transfer_input_files = folder",
      `error = ${outside}/secret\nstream_error = true`,
      'transfer_output_remaps = "made = dangling"',
      'transfer_output_remaps = "made = absent/made"',
      `transfer_output_files = made\ntransfer_output_remaps = "made = ${outside}/made"`,
    ];
    const reset = "transfer_input_files =\ntransfer_output_remaps =\nerror =\nstream_error =";
    const id = await submit("reach", "echo >made", cases.map((commands) => `${reset}\n${commands}\nqueue`).join("\n"));
    await until(async () => (await pool.queued(id, "JobStatus")) === "5\n5\n5\n5\n5\n5");
    const limit = "LIMIT_DIRECTORY_ACCESS";
    const knobs = (await pool.queued(id, "HoldReason")).match(/LIMIT_DIRECTORY_ACCESS|ALLOW_TRANSFER_REMAP_TO_MKDIR/g);
    expect(knobs).toEqual([limit, limit, limit, limit, "ALLOW_TRANSFER_REMAP_TO_MKDIR", limit]);
    expect([readdirSync(outside), pool.read("../work-other/secret")]).toEqual([["secret"], "kept"]);
  });

  test("the output of SCHEDD_CRON is in the access point's ad", async () => {
    expect(await pool.output(["status", "-schedd", "-af", "FreeGiB"])).toBe("7");
  });

  test("the benchmarks give plausible figures", async () => {
    const figures = () =>
      pool.output(["status", "-constraint", "PartitionableSlot", "-af", "Mips", "KFlops", "LastBenchmark"]);
    const [mips, kflops, at] = (await until(async () => /^[\d ]+$/.exec(await figures())?.[0])).split(" ").map(Number);
    expect([mips > 100 && mips < 1e6, kflops > 1e4 && kflops < 1e9, Math.abs(at - Date.now() / 1000) < 600]).toEqual([
      true,
      true,
      true,
    ]);
  });
});
