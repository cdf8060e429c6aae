import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";

const KUNTUR = join(import.meta.dirname, "../../bin/kuntur");
const cwd = mkdtempSync(join(tmpdir(), "kuntur-transform-"));
afterAll(() => rmSync(cwd, { recursive: true }));
const FILES = {
  site: "LIMIT = 4\nJOB_TRANSFORM_Cap = SET Most $(LIMIT)",
  ads: "N = 1\nOld = N > 2\n\nN = 2\n",
  rules: "REQUIREMENTS N == 1\nEVALSET B N * $(by)\nRENAME Old New",
  more: "JOB_TRANSFORM_Tag = [ set_Tag = true ]",
  each: 'SET Name "$(Item)$(Step)"\nTRANSFORM 2 in (x, y)',
  broken: "SET A 1\nSET B $(none) +",
};
for (const [name, text] of Object.entries(FILES)) writeFileSync(join(cwd, name), text);

function run(line: string, input = "") {
  const env = { PATH: process.env.PATH, HOME: cwd, CONDOR_CONFIG: "site" };
  return spawnSync(KUNTUR, ["transform_ads", ...line.split(" ")], { cwd, env, input, encoding: "utf8" });
}

test("rules change the ads that meet their requirements", () => {
  expect(run("-rules rules by=7 ads").stdout).toBe("B = 7\nN = 1\nNew = N > 2\n\nN = 2\n\n");
});

test("named transforms come from the configuration or an earlier file, and the output can follow the input's form", () => {
  run("-rules more -jobtransforms Cap,Tag -out:auto result -", '[{"N": 1}]');
  expect(JSON.parse(readFileSync(join(cwd, "result"), "utf8"))).toEqual([{ Most: 4, N: 1, Tag: true }]);
});

test("TRANSFORM makes an ad for each item and step", () => {
  expect(run("-rules each -", "N = 1").stdout.match(/"\w+"/g)).toEqual(['"x0"', '"x1"', '"y0"', '"y1"']);
});

test("a fault is named with its line, and nothing is printed", () => {
  expect(run("-rules broken ads")).toMatchObject({
    status: 1,
    stdout: "",
    stderr: expect.stringContaining("broken:2"),
  });
});
