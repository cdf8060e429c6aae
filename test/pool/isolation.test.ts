import { execFileSync } from "node:child_process";
import { chmodSync, chownSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { isAlive, KUNTUR, preparePool, startPool, until } from "../support/pool.ts";

const NOBODY = { uid: 65534, gid: 65534 };
const DAEMON = { uid: 1, gid: 1 };
const JOB = "executable = /bin/true\n";

/** Starts the pool from a shell, by way of a command such as `setpriv`. */
function startUnder(prefix, options, account = {}) {
  const pool = preparePool(options);
  chownSync(pool.home, account.uid ?? 0, account.gid ?? 0);
  const command = `ulimit -Sn 777; ${prefix} "$0" "$1" master; exit`;
  execFileSync("/bin/sh", ["-c", command, process.execPath, KUNTUR], { env: pool.env, stdio: "ignore", ...account });
  const master = pool.pidOf("master");
  onTestFinished(async () => {
    process.kill(master, "SIGQUIT");
    await until(() => !isAlive(master));
    await pool.stop();
  });
  return pool;
}

test.skipIf(lacks("other accounts"))(
  "an agent that is not root takes only its account's jobs, and why says so",
  async () => {
    const config = "ALLOW_READ = *\nALLOW_WRITE = *\nALLOW_ADMINISTRATOR = *\nKUNTUR_SHARE_POOL_ACCOUNT = true";
    const pool = startUnder("", { config: `${config}\nSTARTD.KUNTUR_SHARE_POOL_ACCOUNT = false` }, NOBODY);
    const other = await pool.submit(`${JOB}queue`, DAEMON);
    expect(await pool.finished(await pool.submit(`${JOB}queue`, NOBODY), "ExitCode")).toBe("0");
    expect(await pool.queued(other, "JobStatus", "NumShadowStarts ?: 0")).toBe("1 0");
    expect((await pool.run(["why", String(other)])).stdout).toContain('TARGET.Owner =?= "nobody"');
    pool.configure(config);
    await pool.output(["reconfig"]);
    expect(await pool.finished(other, "ExitCode")).toBe("0");
    const requirements = await pool.output(["status", "-limit", "1", "-af:r", "Requirements"]);
    expect(requirements.match(/Owner|MountUnderScratch/g)).toEqual(["MountUnderScratch"]);
  },
);

test.skipIf(lacks("other accounts"))(
  "a machine that may not mount says so, and takes no job that asks for it",
  async () => {
    const pool = startUnder("setpriv --bounding-set -sys_admin", { config: "ALLOW_READ = *\nALLOW_WRITE = *" });
    const asking = await pool.submit(`${JOB}mount_under_scratch = /mnt\nqueue`, DAEMON);
    const plain = await pool.submit(`executable = /bin/sh\narguments = "-c 'ulimit -Sn'"\noutput = out\nqueue`, DAEMON);
    expect(await pool.finished(plain, "ExitCode")).toBe("0");
    expect(pool.read("out")).toBe("777\n");
    const said = await pool.output(["status", "-limit", "1", "-af", "HasPrivateMounts", "PrivateMountsOfflineReason"]);
    expect(said).toBe("false the kernel refuses a mount namespace (EPERM)");
    expect(readFileSync(`${pool.home}/state/log/StartLog`, "utf8")).toContain("jobs share the machine's /tmp");
    expect((await pool.run(["why", String(asking)])).stdout).toContain("MountUnderScratch");
  },
);

test("an agent does not start on the EXECUTE of another, whose job keeps its sandbox", async () => {
  const first = await startPool();
  onTestFinished(() => first.stop());
  const execute = `${first.home}/state/execute`;
  await first.submit("executable = /bin/sleep\narguments = 600\nshould_transfer_files = YES\nqueue");
  const sandbox = await until(() => readdirSync(execute).find((name) => name.startsWith("run_")));
  const second = preparePool({ knobs: { EXECUTE: execute } });
  const starting = second.start().catch(() => {});
  const log = `${second.home}/state/log/StartLog`;
  await until(() => existsSync(log) && readFileSync(log, "utf8").includes(`another agent is using ${execute}`));
  await second.stop();
  await starting;
  expect(readdirSync(execute)).toContain(sandbox);
});

test("an agent that stops ends its test of a container runtime", async () => {
  const pool = preparePool({ knobs: { KUNTUR_CONTAINER_RUNTIMES: "apptainer" } });
  onTestFinished(() => pool.stop());
  const hang = 'case "$*" in *exec*) echo $$ >"$APPTAINER_TMPDIR/pid"; exec sleep 600;; esac';
  pool.write("apptainer", `#!/bin/sh\n${hang}\necho apptainer version 1.4.0\n`);
  chmodSync(pool.path("apptainer"), 0o755);
  pool.env._CONDOR_SINGULARITY = pool.path("apptainer");
  await pool.start();
  const execute = `${pool.home}/state/execute`;
  const runs = () => readdirSync(execute).filter((name) => name.startsWith("run_"));
  const pidIn = (file) => existsSync(file) && Number(readFileSync(file, "utf8"));
  const runtime = await until(() => pidIn(`${execute}/${runs()[0]}/meeting/pid`));
  const master = pool.pidOf("master");
  process.kill(master, "SIGQUIT");
  await until(() => !isAlive(master));
  expect([isAlive(runtime), runs()]).toEqual([false, []]);
});
