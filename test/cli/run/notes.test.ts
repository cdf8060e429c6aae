import { afterAll, beforeAll, expect, test } from "vitest";
import { startPool } from "../../support/pool.ts";

let pool;
beforeAll(async () => {
  pool = await startPool();
  pool.write("make.sub", "shell = mkdir plots; echo x >plots/$(Process)\nshould_transfer_files = YES\nqueue 3\n");
});
afterAll(() => pool.stop());

test("the folders that a sweep left behind are named once, with the command that brings them", async () => {
  const { stderr } = await pool.run(["run", "make.sub"]);
  expect(stderr.match(/^Folders.*/gm)).toEqual([expect.stringContaining("of 3 jobs did not return: plots.")]);
  await pool.output(/`kuntur (fetch \S+)`/.exec(stderr)[1].split(" "));
  expect(pool.read("plots/0")).toBe("x\n");
});

test("so are those of a DAG's nodes", async () => {
  pool.write("make.dag", "JOB only make.sub\n");
  expect((await pool.run(["run", "make.dag"])).stderr).toContain("Folders of 3 jobs did not return: plots.");
});

test("jobs that would write one file in place are warned of only where a machine shares the file system", async () => {
  const input = 'executable = /bin/true\nhold = true\ntransfer_output_remaps = "r = r.$(Process)"\nqueue 2';
  expect((await pool.run(["submit"], { input })).stderr).toContain("transfer nothing, so both write");
  expect((await pool.run(["submit"], { input, env: { _CONDOR_FILESYSTEM_DOMAIN: "elsewhere" } })).stderr).toBe("");
});

test("a job that pauses before its retries is waited for", async () => {
  const { stderr } = await pool.run(["run", "--memory", "64MB", "--append", "max_retries = 3", "--", "false"]);
  expect(stderr).toContain("exited with status 1");
});
