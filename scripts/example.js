// Runs examples/sweep in a throw-away personal pool, so that it leaves nothing behind but its results.
import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const KUNTUR = join(import.meta.dirname, "../bin/kuntur");
process.chdir(join(import.meta.dirname, "../examples/sweep"));
rmSync("results", { recursive: true, force: true });
mkdirSync("results");

const env = { ...process.env, KUNTUR_HOME: mkdtempSync(join(tmpdir(), "kuntur-example-")) };
const kuntur = (words, stdio) => spawnSync(process.execPath, [KUNTUR, ...words], { env, stdio }).status;

// The interrupt is for `kuntur run`, and this script goes on to stop the pool.
process.on("SIGINT", () => {});
console.log("$ cd examples/sweep && kuntur run sweep.sub");
const status = kuntur(["run", "sweep.sub"], "inherit");
kuntur(["down", "--fast"], "ignore");
rmSync(env.KUNTUR_HOME, { recursive: true, force: true });
if (status !== 0) process.exit(status ?? 1);

const points = readdirSync("results")
  .filter((name) => name.endsWith(".txt"))
  .sort()
  .map((name) => readFileSync(join("results", name), "utf8").split(" ").map(Number));
const [onset] = points.find(([, exponent]) => exponent > 0.01);
console.log(
  `Chaos sets in at r = ${onset}. The ${points.length} results are in examples/sweep/results; the pool is stopped.`,
);
