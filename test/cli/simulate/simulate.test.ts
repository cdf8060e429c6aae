import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { parse } from "yaml";
import { doubtsAbout } from "../../../src/cli/simulate/run.ts";
import { readScenario } from "../../../src/simulation/scenario/read.ts";
import { preparePool } from "../../support/pool.ts";
import { EXAMPLES } from "../../support/scenario.ts";

const SCENARIO = `title: <script>alert("x")</script> & co
duration: 4h
machines: [{cpus: 4}]
arrivals: [{user: ann, count: 8, runs_for: 1h}]
orders: [{at: 3h, cap: node, cpus: 1}]
`;

const pool = preparePool({ knobs: { STARTD_ATTRS: "Site", Site: '"east"', PRIORITY_HALFLIFE: 7200 } });
pool.write("s.yaml", SCENARIO);
afterAll(() => pool.stop());

const failed = (stderr) => ({ status: 1, stdout: "", stderr: expect.stringContaining(stderr) });

test("two configurations stand side by side in the table and on the page, where users' text stays text", async () => {
  pool.write("<a>.conf", "NUM_CPUS = 2\r\n");
  pool.write("b.conf", "");
  const table = await pool.output([
    "simulate",
    "s.yaml",
    "--config",
    "<a>.conf",
    "--config",
    "b.conf",
    "--html",
    "r.html",
  ]);
  expect(table).toMatch(/^Pool +<a>.conf +b.conf\nCores +2 +4\n/m);
  expect(table).toMatch(/^ann +<a>.conf +100.0% +8 .* 1h30m .*\n +b.conf +100.0% +8 .* 30m /m);
  const page = pool.read("r.html");
  expect(page).toContain("<figcaption>&#60;a&#62;.conf</figcaption>");
  expect(page).toContain("<title>3h: cap node</title>");
  expect(page).not.toMatch(/<script|<a>|https?:|src=|href=|url\(|NaN|undefined/);
});

test("JSON has the figures, and a misspelt knob is warned of beside it", async () => {
  pool.write("typo.yaml", `${SCENARIO}config: |\n  PRIORITY_HALFLIF = 60\n`);
  const { status, stdout, stderr } = await pool.run(["simulate", "--json", "--seed", "7", "typo.yaml"]);
  expect(status).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({ seed: 7, results: [{ pool: { completed: 8, utilisation: 0.5 } }] });
  expect(stderr).toMatch(/^typo.yaml:7: warning: .*PRIORITY_HALFLIFE/s);
});

test("the examples give no cause for a warning", () => {
  for (const name of readdirSync(EXAMPLES)) {
    expect(doubtsAbout(readScenario(readFileSync(join(EXAMPLES, name), "utf8"), name))).toEqual([]);
  }
});

test("a mistake on the command line or in a config file is named, and no input is overwritten", async () => {
  pool.write("bad.conf", "A = 1\nNUM_CPUS = many\n");
  expect(await pool.run(["simulate"])).toEqual(failed("name one scenario file"));
  expect(await pool.run(["simulate", "none.yaml"])).toEqual(failed("none.yaml does not exist"));
  expect(await pool.run(["simulate", "s.yaml", "--config", "bad.conf"])).toEqual(failed("bad.conf:2: "));
  expect(await pool.run(["simulate", "s.yaml", "--html", "./s.yaml"])).toEqual(failed("would overwrite"));
  expect(await pool.run(["simulate", "s.yaml", "--html", "none/r.html"])).toEqual(failed("cannot write none/r.html"));
  expect(await pool.run(["simulate", "s.yaml", "--from-pool"])).toEqual(failed("only prints a scenario"));
  expect(pool.read("s.yaml")).toBe(SCENARIO);
});

test("a scenario made from a live pool replays its jobs on its machines", async () => {
  await pool.start();
  expect(await pool.run(["simulate", "--from-pool"])).toEqual(failed("no job that was submitted in the last 7d"));
  const cluster = await pool.submit(
    'executable = /bin/true\nrequest_cpus = 2\nrequirements = Site == MY.Wanted\n+Wanted = "east"\naccounting_group = art\nqueue 3',
  );
  for (const proc of [0, 1, 2]) await pool.finished(`${cluster}.${proc}`, "ExitCode");

  pool.write("pool.yaml", await pool.output(["simulate", "--from-pool"]));
  expect(parse(pool.read("pool.yaml"))).toMatchObject({
    config: expect.stringContaining("PRIORITY_HALFLIFE = 7200"),
    machines: [{ cpus: 4, memory: "4096MB", config: expect.stringContaining('Site = "east"') }],
    arrivals: [{ count: 3, cpus: 2, at: "0s" }],
  });
  const { stdout, stderr } = await pool.run(["simulate", "pool.yaml", "--json"]);
  expect(stderr).toBe("");
  expect(JSON.parse(stdout).results).toMatchObject([{ pool: { cores: 4, completed: 3 }, groups: [{ name: "art" }] }]);
});
