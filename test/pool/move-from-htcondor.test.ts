import { execFile, spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { chownSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { preparePool, until } from "../support/pool.ts";
import { freePort } from "../support/ports.ts";

/** The first of the releases has daemons too. */
const RELEASE = process.env.KUNTUR_TEST_HTCONDOR?.split(":")[0];
const OWNER = { uid: 1, gid: 1 };

const DAG = `
JOB first node.sub
JOB nothing node.sub NOOP
JOB skipped node.sub
JOB wide node.sub
SUBDAG EXTERNAL inner inner.dag
JOB last node.sub
SCRIPT POST first job.sh post
SCRIPT PRE skipped /bin/false
PRE_SKIP skipped 1
VARS wide jobs="2" waits="$(Process)"
PARENT first nothing skipped CHILD last
PARENT wide inner CHILD last
`;

test.skipIf(lacks("other accounts") || lacks("KUNTUR_TEST_HTCONDOR", RELEASE))(
  "a live pool of HTCondor moves to Kuntur, which finishes its work",
  async () => {
    const pool = preparePool({
      knobs: { NUM_CPUS: 8 },
      config: `COLLECTOR_HOST = 127.0.0.1:${await freePort()}
        RELEASE_DIR = ${RELEASE}/../usr\nLIBEXEC = $(RELEASE_DIR)/libexec/condor\nRUN = $(LOCAL_DIR)/run
        NO_DNS = true\nDEFAULT_DOMAIN_NAME = pool.test\nNETWORK_HOSTNAME = node.pool.test\nENABLE_IPV6 = false
        USE_SHARED_PORT = false\nBASE_CGROUP =\nRUNBENCHMARKS = false\nMAIL = /bin/true\nDAGMAN_USE_STRICT = 0
        SEC_DEFAULT_AUTHENTICATION = REQUIRED\nSEC_DEFAULT_AUTHENTICATION_METHODS = FS\nALLOW_READ = *\nALLOW_WRITE = *
        ALLOW_DAEMON = daemon@*\nALLOW_NEGOTIATOR = daemon@*\nALLOW_ADMINISTRATOR = daemon@*
        NEGOTIATOR_INTERVAL = 1\nNEGOTIATOR_CYCLE_DELAY = 1\nNEGOTIATOR_MIN_INTERVAL = 1\nSCHEDD_MIN_INTERVAL = 1
        DAGMAN_USER_LOG_SCAN_INTERVAL = 1`,
    });
    const spool = join(pool.home, "state/spool");
    for (const folder of ["", "log", "spool", "execute", "lock", "run"]) {
      mkdirSync(join(pool.home, "state", folder));
      chownSync(join(pool.home, "state", folder), OWNER.uid, OWNER.gid);
    }
    const settings = { cwd: pool.work, env: { ...pool.env, PATH: `${RELEASE}:${pool.env.PATH}` }, ...OWNER };
    const real = ([command, ...words], input = "") =>
      new Promise((resolve) => {
        const child = execFile(`${RELEASE}/condor_${command}`, words, settings, (_error, stdout) =>
          resolve(stdout.trim()),
        );
        child.stdin.on("error", () => {}).end(input);
      });
    const submit = async (lines, ...words) =>
      Number.parseInt(await real(["submit", "-terse", ...words], `executable = job.sh\n${lines}`), 10);
    const master = spawn(`${RELEASE}/condor_master`, ["-f"], { ...settings, stdio: "ignore" });
    const stopHtcondor = () => master.kill("SIGQUIT") && until(() => master.exitCode !== null, "HTCondor's end");
    onTestFinished(async () => {
      pool.write("go", "");
      await stopHtcondor();
      await pool.stop();
    });

    // Each run leaves its name. With a 1 after that, it waits for the move.
    pool.write(
      "job.sh",
      `#!/bin/sh\necho $1 >> ${pool.path("ran")}\nwhile [ "$2" = 1 -a ! -e ${pool.path("go")} ]; do sleep 0.2; done\ncat *.in > $1.result || true\n`,
    );
    pool.write("data.in", "input\n");
    pool.write("node.sub", "executable = job.sh\narguments = $(JOB)$(Process) $(waits)\nqueue $(jobs:1)\n");
    pool.write("outer.dag", DAG);
    pool.write("inner.dag", 'JOB x node.sub\nJOB y node.sub\nVARS y waits="1"\nPARENT x CHILD y\n');
    await until(async () => (await real(["q"])).includes("Total"), "HTCondor's schedd");
    await real(["submit_dag", "outer.dag"]);
    const later = "requirements = TARGET.Moved =?= true";
    const finished = await submit("arguments = finished\nqueue");
    const left = await submit("arguments = left\nleave_in_queue = JobStatus == 4\nqueue");
    const held = await submit("arguments = held\nhold = true\nenvironment = SECRET=hunter2\nqueue");
    await submit(`arguments = waiting\ncopy_to_spool = true\n${later}\nqueue`);
    await submit(`arguments = late-$(Item)\nmax_idle = 1\n${later}\nqueue Item in (a b c)`);
    const spooled = await submit(
      `arguments = spooled\ntransfer_input_files = data.in\nshould_transfer_files = YES\n${later}\nqueue`,
      "-spool",
    );
    await until(
      async () => (await real(["userprio", "-setfactor", "ann@pool.test", "50"])).includes("was set"),
      "the negotiator",
    );
    const ran = () => (pool.read("ran") ?? "").trim().split("\n").sort();
    const before = ["finished", "first0", "left", "post", "wide0", "wide1", "x0", "y0"];
    await until(
      async () => ran().join() === before.join() && (await real(["history", "-af", "Args"])).split("\n").length === 4,
      "half of the work",
    );
    await until(
      async () =>
        (await real(["q", String(left), "-af", "JobStatus"])) === "4" &&
        /^016 /m.test(pool.read("outer.dag.nodes.log")),
    );

    expect((await pool.run(["import"])).stderr).toMatch(/HTCondor is still running/);
    expect((await pool.run(["master"])).stderr).toMatch(`HTCondor is still running, as process ${master.pid}`);
    expect(await pool.output(["import", "--dry-run"])).toMatch(/Would import 4 jobs of the history/);
    await stopHtcondor();
    const files = readdirSync(spool, { recursive: true }).filter((name) => statSync(join(spool, name)).isFile());
    const digests = () =>
      files.map((name) =>
        createHash("sha256")
          .update(readFileSync(join(spool, name)))
          .digest("hex"),
      );
    const original = digests();

    Object.assign(pool.env, { _CONDOR_Moved: "true", _CONDOR_STARTD_ATTRS: "Moved" });
    pool.write("go", "");
    // As after a boot and a rotation, Kuntur makes files that HTCondor will have to open.
    const remade = ["lock/InstanceLock", "log/MasterLog", "log/SchedLog"].map((name) => join(pool.home, "state", name));
    for (const path of remade) rmSync(path);
    await pool.start();
    expect(remade.map((path) => statSync(path).uid)).toEqual(remade.map(() => OWNER.uid));
    await real(["master", "-f"]);
    expect(readFileSync(remade[1], "utf8")).toMatch(/Can't get lock on/);
    expect(await pool.output(["import"])).toMatch(/DAGs that go on where they stopped: 2/);
    expect(await pool.finished(1, "ExitCode", "DAG_NodesDone")).toBe("0 6");
    const queue = () => pool.output(["q", "-allusers", "-af", "ClusterId", "JobStatus"]);
    await until(async () => (await queue()) === `${left} 4\n${held} 5\n${spooled} 4`, "the rest of the work");

    const again = ["wide1", "y0"];
    expect(ran()).toEqual([...before, ...again, "last0", "late-a", "late-b", "late-c", "spooled", "waiting"].sort());
    const sandbox = await pool.queued(spooled, "Iwd");
    expect(readFileSync(join(sandbox, "spooled.result"), "utf8")).toBe("input\n");
    expect(statSync(sandbox)).toMatchObject({ uid: OWNER.uid, mode: 0o40700 });
    expect(await pool.finished(finished, "Owner", "ExitCode")).toBe("daemon 0");
    expect(await pool.output(["userprio", "-allusers", "-af", "Name", "PriorityFactor"])).toMatch(/^ann@pool.test 50/m);
    expect(await pool.output(["q", String(held), "-af", "Environment"], OWNER)).toBe("SECRET=hunter2");
    expect(await pool.output(["q", String(held), "-long"], { uid: 2, gid: 2 })).not.toMatch(/hunter2/);
    expect(await pool.output(["import"])).toMatch(/Imported 0 jobs of the history[^]*Imported 0 jobs of the queue/);
    await pool.output(["transfer_data", String(spooled)], OWNER);
    expect(pool.read("spooled.result")).toBe("input\n");
    expect(statSync(pool.path("data.in")).uid).toBe(0);
    await pool.output(["rm", String(spooled)]);
    await until(() => readdirSync(join(spool, "jobs/daemon")).length === 0, "the copies to go");
    expect(digests()).toEqual(original);
  },
  180_000,
);
