import { mkdirSync, readdirSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { csvOf } from "../../src/cli/commands/usage.ts";
import { preparePool, until } from "../support/pool.ts";

let pool;
beforeAll(async () => {
  pool = preparePool();
  pool.env._CONDOR_PER_JOB_HISTORY_DIR = pool.path("done");
  pool.env._CONDOR_EVENT_LOG = pool.path("events");
  pool.env._CONDOR_EVENT_LOG_JOB_AD_INFORMATION_ATTRS = "Note, Environment";
  await pool.start();
});
afterAll(() => pool.stop());

test("a job without a log reaches the site's files without its secrets, once their folder exists, and the usage", async () => {
  const cluster = await pool.submit(
    'executable = /bin/true\nenvironment = "KEY=secret"\n+Note = "https://u:secret@h/x"\nqueue',
  );
  await until(() => pool.events("events").includes("005"));
  mkdirSync(pool.path("done"));
  const ad = await until(() => pool.read(`done/history.${cluster}.0`));
  expect(readdirSync(pool.path("done"))).toHaveLength(1);
  expect(ad).toContain("JobStatus = 4\n");
  expect(pool.events("events").filter((number) => number < "006")).toEqual(["000", "001", "005"]);
  expect(pool.read("events")).toContain('Note = "https://h/x"');
  expect(ad + pool.read("events")).not.toContain("secret");
  expect(await pool.output(["history", "-epochs", "-af", "RunInstanceID"])).toBe("0");
  expect(JSON.parse(await pool.output(["usage", "--json", "--by", "group"])).rows).toMatchObject([
    { name: "<none>", runs: 1 },
  ]);
  expect(await pool.output(["usage", "--until", "2020-02"])).toBe(
    "From 2020-01-02T00:00:00Z until 2020-02-01T00:00:00Z\n\nNothing ran.",
  );
});

test("condor_qusers lists a disabled user with the reason", async () => {
  await pool.output(["qusers", "-disable", "eve", "-reason", "see me"]);
  expect(await pool.output(["qusers", "eve"])).toMatch(/\neve@\S+ +eve +no( +0){5} see me$/);
});

test("names in CSV stay text", () => {
  const rows = ["=1+1", 'a,"b"', "007", "ann@x"].map((name) => ({ name }));
  const [, ...lines] = csvOf({ by: "user", from: "F", until: "U", rows }).split("\n");
  expect(lines.map((line) => line.split(",F")[0])).toEqual(["'=1+1", '"a,""b"""', "'007", "ann@x", ""]);
});
