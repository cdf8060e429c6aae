import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";

const KUNTUR = join(import.meta.dirname, "../../../bin/kuntur");
const folder = mkdtempSync(join(tmpdir(), "classad-eval-"));
writeFileSync(join(folder, "config"), "");
afterAll(() => rmSync(folder, { recursive: true }));

function classadEval(...words: string[]) {
  const env = { ...process.env, CONDOR_CONFIG: join(folder, "config") };
  return spawnSync(KUNTUR, ["classad_eval", ...words], { cwd: folder, env, encoding: "utf8" });
}

test("arguments take effect in order, and the context is shown when it has changed", () => {
  const { stdout, status } = classadEval("n = m", "n", "[m = 4]", "-n", "n =?= 4", "-quiet", "m = 0.5; k = 1", "n");
  expect(stdout).toBe("[ n = m ]\nundefined\n[ m = 4; n = m ]\n-4\ntrue\n5.000000000000000E-01\n");
  expect(status).toBe(0);
});

test("files give the two ads, in any form", () => {
  writeFileSync(join(folder, "job.ad"), "Want = 2\nFits = TARGET.Cpus >= Want\n");
  writeFileSync(join(folder, "slot.ad"), '[{"Cpus": 8}]');
  const { stdout } = classadEval("-quiet", "Old = 1", "-my-file", "job.ad", "-target-file", "slot.ad", "Fits", "Old");
  expect(stdout).toBe("true\nundefined\n");
});

test("userHome() knows this machine's accounts, and -debug shows debug() calls", () => {
  const { username, homedir } = userInfo();
  const { stdout, stderr } = classadEval("-quiet", `userHome("${username}")`, "-debug", "debug(1 + 1)");
  expect([stdout, stderr]).toEqual([`"${homedir}"\n2\n`, "1 + 1 --> 2\n"]);
});

test.each([
  [["1 +"], "expected a value"],
  [["-file", "absent.ad"], "absent.ad does not exist"],
])("%j fails with its cause", (words, cause) => {
  const { stderr, status } = classadEval(...words);
  expect(stderr).toContain(cause);
  expect(status).toBe(1);
});
