import { afterAll, beforeAll, expect, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { startPool, until } from "../support/pool.ts";

const SCRIPT = `#!/bin/sh
seq 1000; echo oops >&2; echo half >progress
while [ ! -e "$1" ]; do sleep 0.05; done
head -c 3000000 /dev/zero | tr '\\0' x; echo last
`;
const COUNTED = `${Array.from({ length: 1000 }, (_, index) => index + 1).join("\n")}\n`;

let pool;
beforeAll(async () => {
  pool = await startPool();
});
afterAll(() => pool.stop());

function submitWaiter(to, name, more = "", options = {}) {
  to.write("job.sh", SCRIPT);
  return to.submit(
    `executable = job.sh\narguments = ${to.path(name)}\noutput = ${name}.out\nerror = ${name}.err\n${more}\nqueue`,
    options,
  );
}

test.each(["YES", "NO"])(
  "a job's output can be read while it runs, and followed to its end (transfer %s)",
  async (transfer) => {
    const job = String(await submitWaiter(pool, transfer, `should_transfer_files = ${transfer}\nhold = true`));
    expect((await pool.run(["tail", job])).stderr).toContain(`job ${job}.0 is held`);
    await pool.output(["release", job]);
    const following = pool.run(["logs", "-f", job]);
    await until(async () => (await pool.run(["tail", "-auto-retry", job, "progress"])).stdout === "half\n");
    expect((await pool.run(["tail", job])).stdout).toBe(COUNTED.slice(-1024));
    expect((await pool.run(["tail", "-stderr", "-maxbytes", "3", job])).stdout).toBe("ps\n");
    expect((await pool.run(["tail", job, "../other"])).stderr).toContain("is not in the job's folder");
    expect(await pool.run(["logs", job])).toEqual({ status: 0, stdout: COUNTED, stderr: "oops\n" });
    pool.write(transfer, "");
    const whole = `${COUNTED}${"x".repeat(3_000_000)}last\n`;
    expect((await following).stdout === whole).toBe(true);
    expect((await pool.run(["logs", job])).stdout === whole).toBe(true);
  },
);

test("kuntur logs says why there is nothing to print", async () => {
  expect((await pool.run(["logs", "999"])).stderr).toContain("there is no job 999.0");
  const job = await pool.submit("executable = /bin/true\nqueue");
  expect((await pool.run(["logs", String(job)])).stderr).toContain("add output = FILE");
});

test.skipIf(lacks("other accounts"))(
  "nobody but its owner reads a job's files, and only with the job's rights",
  async () => {
    const shared = await startPool({ config: "ALLOW_WRITE = *" });
    const [owner, other] = [
      { uid: 1, gid: 1 },
      { uid: 2, gid: 2 },
    ];
    shared.write("job.sh", "#!/bin/sh\nln -s /etc/shadow link; echo ready; sleep 90\n");
    const job = String(
      await shared.submit("executable = job.sh\noutput = out\nshould_transfer_files = YES\nqueue", owner),
    );
    await until(async () => (await shared.run(["tail", job], owner)).stdout === "ready\n");
    const results = [await shared.run(["tail", job], other), await shared.run(["tail", job, "link"], owner)];
    await shared.stop();
    expect(results).toMatchObject([
      { stdout: "", stderr: expect.stringContaining("belongs to daemon") },
      { stdout: "", stderr: expect.stringContaining("permission denied") },
    ]);
  },
);

test("condor_watch_q counts the jobs of a batch until its condition holds", async () => {
  await pool.submit("executable = /bin/true\nlog = watched.log\nbatch_name = sweep\nqueue 3\nhold = true\nqueue");
  await until(() => pool.events("watched.log").filter((code) => code === "005").length === 3);
  const held = await pool.run(["watch_q", "-batches", "sweep", "-exit", "all,done", "-exit", "any,held,4"]);
  expect(held.status).toBe(4);
  expect(held.stdout).toMatch(
    /^BATCH +HELD +IDLE +RUN +DONE +TOTAL JOB_IDS\nsweep +1 +- +- +3 +4 \d+\.3 +\[#{18}!{6}\]$/m,
  );
  const watching = pool.run([
    "watch_q",
    "-files",
    "watched.log",
    "-exit",
    "all,done",
    "-no-table",
    "-interval",
    "0.05",
  ]);
  await pool.output(["release", "-constraint", 'JobBatchName == "sweep"']);
  expect(await watching).toMatchObject({ status: 0, stdout: expect.stringContaining("Total: 4 jobs; 4 completed") });
  expect(await pool.output(["watch_q", "-batches", "none"])).toContain("No jobs found");
  expect((await pool.run(["watch_q", "-files", "absent.log"])).stderr).toContain("cannot read a job log");
});

test("condor_watch_q finds the nodes of a DAG that has none in the queue just then", async () => {
  pool.write("node.sub", "executable = /bin/true\nqueue");
  pool.write("gate.sh", "touch reached; while [ ! -e open ]; do sleep 0.05; done");
  pool.write("gated.dag", "JOB a node.sub\nJOB b node.sub\nPARENT a CHILD b\nSCRIPT PRE b /bin/sh gate.sh");
  await pool.output(["submit_dag", "-batch-name", "gated", "gated.dag"]);
  await until(() => pool.read("reached") !== undefined);
  const shown = await pool.output(["watch_q", "-batches", "gated", "-exit", "any,done", "-exit", "none,done"]);
  pool.write("open", "");
  expect(shown).toContain("Total: 2 jobs; 1 completed, 1 running");
});
