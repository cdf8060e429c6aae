import { execFileSync } from "node:child_process";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { KUNTUR, startPool, until } from "../support/pool.ts";
import { POSTGRES, startPostgres } from "../support/postgres.ts";

/** Notes each start in TALLY, and fails in the way that its first argument names until the file MENDED is there. */
const STEP = `#!/bin/sh
echo "$1 $2 $COLOUR" >> "$TALLY"
echo "result of $2"
[ -e "$MENDED" ] && exit 0
case $1 in
  exit) seq 10 >&2; echo "no such sample: $2" >&2; exit 3;;
  signal) printf '\\033[31mabout to crash\\033[0m\\n' >&2; kill -SEGV $$;;
esac
`;

function helpersFor(pool) {
  pool.write("step.sh", STEP);
  const sweepOf = async (cluster, options) =>
    JSON.parse(await pool.output(["why", `${cluster}`, "--json"], options)).sweep;
  const count = (name, event) => pool.events(`${name}.log`).filter((code) => code === event).length;
  return {
    sweepOf,
    submit: (name, fates, more = "", options = {}) =>
      pool.submit(
        `executable = step.sh
        arguments = $(fate) $(Process)
        environment = "TALLY=${pool.path(`${name}.tally`)} MENDED=${pool.path(`${name}.mended`)} COLOUR=c$(Process)"
        output = ${name}.$(Process).out
        error = ${name}.$(Process).err
        log = ${name}.log
        request_memory = 512
        should_transfer_files = YES
        ${more}
        queue fate in (${fates})`,
        options,
      ),
    starts: (name) => pool.read(`${name}.tally`).trim().split("\n").sort(),
    // The log is watched first, since each look at the queue costs a process.
    emptied: async (name, cluster) => {
      await until(() => count(name, "005") >= count(name, "000"));
      await until(async () => (await pool.queued(cluster, "ProcId")) === "");
    },
    count,
  };
}

async function startOnPostgres(onTestFinished) {
  const server = await startPostgres();
  onTestFinished(() => server.stop());
  const pool = await startPool({ knobs: { KUNTUR_DATABASE_URL: server.url } });
  onTestFinished(() => pool.stop());
  return pool;
}

describe.concurrent("sweeps", () => {
  let pool, submit, sweepOf, starts, emptied, count;
  beforeAll(async () => {
    pool = await startPool({ knobs: { NUM_CPUS: 16, MEMORY: 16_384, KUNTUR_AUTO_QUARANTINE_FAILURES: 0 } });
    ({ submit, sweepOf, starts, emptied, count } = helpersFor(pool));
  });
  afterAll(() => pool.stop());

  test.for(["SQLite", POSTGRES])(
    "on %s, a sweep is summed up, and only its failed jobs run again, once",
    async (store, { skip, onTestFinished }) => {
      skip(store === POSTGRES && lacks(POSTGRES));
      const used = store === POSTGRES ? await startOnPostgres(onTestFinished) : pool;
      const { submit, sweepOf, starts, emptied } = helpersFor(used);
      const cluster = await submit("a", "ok exit ok signal exit");
      await emptied("a", cluster);
      expect(await sweepOf(cluster)).toMatchObject({
        jobs: 5,
        succeeded: 2,
        failed: 3,
        failures: [
          {
            kind: "exit",
            code: 3,
            jobs: 2,
            example: `${cluster}.1`,
            errorLines: ["7", "8", "9", "10", "no such sample: 1"],
          },
          { kind: "signal", cause: "killed by signal 11 (SIGSEGV)", jobs: 1, errorLines: ["about to crash"] },
        ],
        memoryMiB: { requested: 512, better: 128 },
        command: `kuntur retry ${cluster}`,
      });

      used.write("a.mended", "");
      const retry = () => used.output(["retry", `${cluster}`, "--memory", "1GB", "--json"]).then(JSON.parse);
      const answers = await Promise.all([retry(), retry()]);
      expect(answers.flatMap(({ jobs }) => jobs)).toEqual([1, 3, 4].map((proc) => `${cluster}.${proc}`));
      await used.output(["wait", "a.log"]);
      const again = ["exit 1 c1", "exit 4 c4", "signal 3 c3"];
      expect(starts("a")).toEqual([...again, ...again, "ok 0 c0", "ok 2 c2"].sort());
      await emptied("a", cluster);
      expect(await used.output(["why", `${cluster}`])).toContain("5 jobs: 5 succeeded (3 after kuntur retry).");
      expect(await used.output(["retry", `${cluster}`])).toBe("Nothing to retry: 5 succeeded.");
      const past = await used.output([
        "history",
        `${cluster}`,
        "-af",
        "ProcId",
        "ExitCode",
        "RequestMemory",
        "NumJobStarts",
      ]);
      expect(past.split("\n").sort()).toEqual(["0 0 512 1", "1 0 1024 1", "2 0 512 1", "3 0 1024 1", "4 0 1024 1"]);
      expect(await used.output(["history", "-epochs", `${cluster}.1`, "-af", "RunInstanceID", "ExitCode"])).toBe(
        "1 0\n0 3",
      );
      expect(await used.run(["logs", `${cluster}.3`, "--run", "1"])).toEqual({
        status: 0,
        stdout: "result of 3\n",
        stderr: "\x1b[31mabout to crash\x1b[0m\n",
      });
    },
  );

  test("held jobs and those left in the queue are retried too, with a fresh count of tries", async () => {
    const policy = "max_retries = 1\nleave_in_queue = true\non_exit_hold = ExitBySignal";
    const cluster = await submit("b", "exit signal ok", policy);
    const settled = async (ends) => {
      await until(() => count("b", "005") >= ends);
      await until(async () => (await pool.queued(cluster, "JobStatus")) === "4\n5\n4");
    };
    await settled(2);
    expect((await sweepOf(cluster)).failures.map(({ kind }) => kind)).toEqual(["exit", "hold"]);
    expect(await pool.output(["retry", `${cluster}`, "--time", "2h"])).toContain("2 jobs will run again");
    await settled(3);
    expect(starts("b").map((line) => line.split(" ")[0])).toEqual("exit exit exit exit ok signal signal".split(" "));
    expect(await pool.queued(cluster, "AllowedExecuteDuration")).toBe("7200\n7200\nundefined");
    for (const run of ["1", "2", "3", "4"])
      expect((await pool.run(["logs", `${cluster}.0`, "--run", run])).stderr).toMatch(/no such sample: 0\n$/);
  });

  test("a retried job has nothing of its earlier runs in its ad", async () => {
    const cluster = await submit("c", "signal", "max_retries = 1");
    await emptied("c", cluster);
    const fresh = await submit("c", "signal", "max_retries = 1\nrequest_cpus = 99");
    await pool.output(["retry", `${cluster}`, "--cpus", "99"]);
    expect((await pool.run(["retry", `${cluster}`, "--cpus", "1"])).stderr).toContain("change those with condor_qedit");
    const [retried, plain] = await Promise.all([cluster, fresh].map((id) => pool.output(["q", `${id}`, "-long"])));
    const added = retried.split("\n").filter((line) => !plain.split("\n").includes(line));
    const expected =
      /^(ClusterId|GlobalJobId|QDate|EnteredCurrentStatus|ServerTime|AutoCluster|ImageSize|DiskUsage|\w+Provisioned|MachineAttr|NumShadowStarts|KunturRe|Requirements)/;
    expect(added.filter((line) => !expected.test(line))).toEqual([]);
  });

  test("what an evicted run printed is kept, up to a bound", async () => {
    pool.write("loud.sh", "#!/bin/sh\nseq 100000\necho busy >&2\nexec sleep 600\n");
    const id = `${await pool.submit("executable = loud.sh\nlog = loud.log\noutput = loud.out\nerror = loud.err\nshould_transfer_files = YES\nqueue")}.0`;
    await until(() => count("loud", "001") === 1);
    await until(async () => (await pool.run(["logs", id])).stderr === "busy\n");
    await pool.output(["vacate_job", id]);
    await until(() => count("loud", "001") === 2);
    const { stdout, stderr } = await pool.run(["logs", id, "--run", "1"]);
    expect([stdout.length, stdout.slice(-7)]).toEqual([8192, "100000\n"]);
    expect(stderr).toBe("WARNING: of the 588895 bytes of standard output, only the last 8192 are kept\nbusy\n");
    expect((await pool.run(["logs", id, "--run", "3"])).stderr).toContain("has had 2 runs");
    await pool.output(["rm", id]);
  });

  test.each([
    ["999", "there is no cluster 999"],
    ["1 2", "name one cluster"],
    ["99999999999999999999", "too large to be a job id"],
    ["1 --memory lots", "takes a size"],
    ["1 --time 5", "with a unit"],
  ])("retry %s is refused", async (words, problem) => {
    expect(await pool.run(["retry", ...words.split(" ")])).toMatchObject({
      status: 1,
      stderr: expect.stringContaining(problem),
    });
  });

  // It takes the whole machine.
  test.sequential("the command that why gives works when it is pasted", async () => {
    const cluster = await submit("d", "ok", `request_memory = 1TB\nrequirements = Machine == "gone" && Name != "it's"`);
    const command = /condor_qedit \S+ R.*/.exec(await pool.output(["why", `${cluster}`]))[0];
    const script = `condor_qedit() { "${process.execPath}" "${KUNTUR}" qedit "$@"; }; ${command}`;
    execFileSync("sh", ["-c", script], { env: pool.env });
    expect(await pool.finished(cluster, "RequestMemory", "ExitCode")).toBe("16384 0");
  });
});

test.skipIf(lacks("other accounts"))(
  "others see a sweep's counts, but none of its output, and cannot retry it",
  async () => {
    const pool = await startPool({ config: "ALLOW_WRITE = *" });
    try {
      const { submit, sweepOf, emptied } = helpersFor(pool);
      const [owner, other] = [65534, 1].map((id) => ({ uid: id, gid: id }));
      const cluster = await submit("e", "exit", "max_retries = 1", owner);
      await emptied("e", cluster);
      expect((await sweepOf(cluster, owner)).failures[0].errorLines).toHaveLength(5);
      expect((await sweepOf(cluster, other)).failures).toMatchObject([{ code: 3, errorLines: [] }]);
      for (const words of [`retry ${cluster}`, `logs ${cluster} --run 1`])
        expect(await pool.run(words.split(" "), other)).toMatchObject({
          status: 1,
          stderr: expect.stringContaining("belongs to nobody"),
        });
      expect(await pool.output(["history", "-epochs", "-long"], other)).not.toMatch(/Kuntur(Error|Output)/);
    } finally {
      await pool.stop();
    }
  },
);
