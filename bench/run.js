// Usage: npm run bench [NAME...] [-- --scale 0.1] [-- --proofs-only]
// Runs the benchmarks of this folder, one after another and each in a process of its own.
import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, parse } from "node:path";
import { parseArgs } from "node:util";
import { bundle } from "./support/bundle.js";

const files = readdirSync(import.meta.dirname).filter((file) => /\.[jt]s$/.test(file) && file !== "run.js");
const benchmarks = new Map(files.map((file) => [parse(file).name, join(import.meta.dirname, file)]));

function refuse(problem) {
  console.error(problem);
  process.exit(2);
}

function readArguments() {
  const options = { scale: { type: "string", default: "1" }, "proofs-only": { type: "boolean", default: false } };
  try {
    return parseArgs({ options, allowPositionals: true });
  } catch (error) {
    return refuse(`${error.message.split(". ")[0]}. The options are --scale FRACTION and --proofs-only.`);
  }
}

async function passes(name, settings) {
  const home = mkdtempSync(join(tmpdir(), "kuntur-bench-"));
  try {
    const [folder, programs] = [join(home, "work"), join(home, "programs")];
    mkdirSync(folder);
    const program = await bundle(benchmarks.get(name), programs);
    const env = { ...process.env, NODE_PATH: join(import.meta.dirname, "../node_modules") };
    const words = [program, JSON.stringify({ ...settings, folder, programs })];
    return spawnSync(process.execPath, words, { env, stdio: "inherit" }).status === 0;
  } finally {
    rmSync(home, { recursive: true, force: true });
  }
}

const { values, positionals } = readArguments();
const settings = { scale: Number(values.scale), isForProofs: values["proofs-only"] };
if (!(settings.scale > 0)) refuse(`--scale takes a fraction of the full size, such as 0.1, not "${values.scale}".`);
const unknown = positionals.find((name) => !benchmarks.has(name));
if (unknown) refuse(`There is no benchmark "${unknown}". There are: ${[...benchmarks.keys()].join(", ")}.`);

const failed = [];
for (const name of positionals.length > 0 ? positionals : benchmarks.keys()) {
  console.log(settings.scale === 1 ? name : `${name}, at ${settings.scale} of its size`);
  if (!(await passes(name, settings))) failed.push(name);
}
if (failed.length > 0) {
  console.error(`Failed: ${failed.join(", ")}`);
  process.exitCode = 1;
}
