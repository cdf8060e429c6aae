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

test("what could not be transferred is named", async () => {
  pool.write("pipe.sub", "shell = mkfifo queue\nshould_transfer_files = YES\nqueue\n");
  expect((await pool.run(["run", "pipe.sub"])).stderr).toMatch(/WARNING: files of job \S+ were not transferred: queue/);
});

test.each([
  ["o", "JOB a n.sub\nJOB b n.sub", ["a.0 and b.0"]],
  ["o", "JOB a n.sub\nJOB b n.sub\nJOB c n.sub\nPARENT a CHILD b c", ["b.0 and c.0"]],
  ["$(x)", 'JOB a n.sub\nVARS a x="o"\nJOB b {\nexecutable = /bin/true\nerror = o\n}', ["a.0 and b.0"]],
  ["o", "JOB a n.sub\nJOB b n.sub\nFINAL c n.sub\nJOB d n.sub NOOP\nPARENT a CHILD b", []],
  ["o", "JOB a n.sub\nJOB b ../n.sub DIR part", []],
  ["$(x)", 'JOB a n.sub\nJOB b n.sub\nVARS ALL_NODES x="$(JOB)"', []],
  ["o.$(Cluster)", "JOB a n.sub\nJOB b n.sub\nJOB c missing.sub", []],
])("nodes with output = %s in %j are told if they overwrite each other", async (output, dag, pairs) => {
  pool.write("n.sub", `executable = /bin/true\noutput = ${output}\nqueue\n`);
  pool.write("part/data", "");
  pool.write("n.dag", `${dag}\n`);
  const { stderr, status } = await pool.run(["submit_dag", "-force", "-no_submit", "n.dag"]);
  expect([status, stderr.match(/\S+ and \S+(?= both write)/g) ?? []]).toEqual([0, pairs]);
});

test("jobs that would write one file in place are warned of only where a machine shares the file system", async () => {
  const input = 'executable = /bin/true\nhold = true\ntransfer_output_remaps = "r = r.$(Process)"\nqueue 2';
  expect((await pool.run(["submit"], { input })).stderr).toContain("transfer nothing, so both write");
  expect((await pool.run(["submit"], { input, env: { _CONDOR_FILESYSTEM_DOMAIN: "elsewhere" } })).stderr).toBe("");
});
