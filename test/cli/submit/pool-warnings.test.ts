import { afterAll, beforeAll, expect, test } from "vitest";
import { preparePool } from "../../support/pool.ts";

const pool = preparePool({
  knobs: {
    STARTD_ATTRS: "Rack",
    Rack: '"east"',
    "SUBMIT.SUBMIT_ATTRS": "Site",
    Site: 7,
    JOB_TRANSFORM_NAMES: "Rack",
    JOB_TRANSFORM_Rack: 'SET Usual "east"',
  },
});
beforeAll(() => pool.start());
afterAll(() => pool.stop());

const submit = (lines: string) =>
  pool.run(["submit", "-terse"], { input: `executable = /bin/true\nhold = true\n${lines}\nqueue` });

test.each([
  ['requirements = Rack == "west" && OpSys == "LINUX"', /^WARNING: .*no machine meets Rack == "west"\n.*\n$/],
  ["requirements = TARGET.Memroy > 5", /did you mean Memory\?/],
  ["input = not-yet-made", /not-yet-made as input/],
  ['requirements = Rack == Wanted\n+Wanted = "east"', /^$/],
  ["requirements = Rack == Usual", /^$/],
  ['requirements = State == "Claimed"', /^$/],
])("%j is queued, with the warning that it deserves", async (lines, warning) => {
  expect(await submit(lines)).toEqual({
    status: 0,
    stdout: expect.stringMatching(/^\d+\.0 - \d+\.0\n$/),
    stderr: expect.stringMatching(warning),
  });
});

test("output_directory receives a job's files", async () => {
  const cluster = await pool.submit(
    "shell = echo 42 > answer\nshould_transfer_files = yes\noutput_directory = results\nqueue",
  );
  expect(await pool.finished(cluster, "OutputDirectory")).toBe(pool.path("results"));
  expect(pool.read("results/answer")).toBe("42\n");
});

test("the configuration is read as the SUBMIT subsystem", async () => {
  const { stdout } = await submit("");
  expect(await pool.queued(Number.parseInt(stdout, 10), "Site")).toBe("7");
});
