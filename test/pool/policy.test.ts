import { readFileSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { OPEN } from "../support/control.ts";
import { lacks } from "../support/needs.ts";
import { preparePool, until } from "../support/pool.ts";

const AS_USER = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};

let pool;
const siteConfig = (more = "") =>
  pool.configure(`${OPEN}
    use FEATURE : AssignAccountingGroup(${pool.path("groups")})
    use FEATURE : SetJobAttrFromUserMap(Project, Owner, AssignAccountingGroup)
    ${more}`);

beforeAll(async () => {
  pool = preparePool();
  pool.write("groups", "* /.*/ physics,chemistry\n");
  siteConfig();
  await pool.start();
});
afterAll(() => pool.stop());

const shell = (script, more = "") =>
  pool.submit(`executable = /bin/sh\narguments = "-c '${script}'"\n${more}\nqueue`, AS_USER);

test.skipIf(lacks("an account that may submit"))(
  "the templates that rely on transforms work, and go on after a reconfig with a broken one",
  async () => {
    const groupOf = async (wish) =>
      pool.finished(await shell("true", `accounting_group = ${wish}`), "AcctGroup", "Project");
    expect(await groupOf("chemistry")).toBe("chemistry physics");
    siteConfig("JOB_TRANSFORM_SetProject = SET Project");
    expect(await pool.run(["reconfig"])).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("JOB_TRANSFORM_SetProject"),
    });
    siteConfig();
    expect(await groupOf("physics")).toBe("physics physics");
    await expect(shell("true", "accounting_group = biology")).rejects.toThrow("not a member of the accounting group");
  },
);

test.skipIf(lacks("an account that may submit"))(
  "a suspended process stays stopped under a new agent, until condor_continue",
  async () => {
    const job = await shell("echo $$ >pid; exec sleep 600");
    const pid = Number(await until(() => pool.read("pid")));
    const isStopped = () => /\) T /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
    expect(await pool.output(["suspend", `${job}.0`])).toBe(`Job ${job}.0 suspended`);
    await until(isStopped);
    process.kill(pool.pidOf("agent"), "SIGKILL");
    await pool.finished(await shell("true"), "ExitCode");
    expect([isStopped(), await pool.queued(job, "JobStatus", "TotalSuspensions")]).toEqual([true, "7 1"]);
    await pool.output(["continue", `${job}.0`]);
    await until(() => !isStopped());
    await pool.output(["rm", `${job}`]);
  },
);

test.skipIf(lacks("an account that may submit"))("a job that its policy removes returns what it printed", async () => {
  const script = `echo so far; touch ${pool.path("printed")}; exec sleep 600`;
  const job = await shell(script, "periodic_remove = Late\nshould_transfer_files = yes\noutput = partial");
  await until(() => pool.read("printed") !== undefined);
  await pool.output(["qedit", `${job}`, "Late", "true"]);
  expect(await pool.finished(job, "JobStatus")).toBe("3");
  expect(pool.read("partial")).toBe("so far\n");
});

test.skipIf(lacks("an account that may submit"))("a local job waits for its deferral time", async () => {
  const job = await shell("true", "universe = local\ndeferral_time = QDate + 2");
  expect(Number(await pool.finished(job, "JobStartDate - QDate"))).toBeGreaterThanOrEqual(2);
  expect(await pool.output(["why", `${job}.0`])).toMatch(/used \d+ MiB of memory/);
});

test.skipIf(lacks("an account that may submit"))(
  "kuntur run gives a command more memory until it fits, and shows the last run's output whole",
  async () => {
    const script = `const limit = /^Memory = (\\d+)/m.exec(fs.readFileSync(process.env._CONDOR_MACHINE_AD, "utf8"))[1];
    console.log("began with", limit);
    globalThis.kept = Buffer.alloc(150 << 20, 1);
    if (limit < 200) setTimeout(() => {}, 600_000); else console.log("done");`;
    expect(await pool.run(["run", "--memory", "128MB", "--", process.execPath, "-e", script], AS_USER)).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(/began with (256|512)\ndone\n$/),
      stderr: expect.stringContaining("1 job ran out of memory and was run again with more"),
    });
  },
);
