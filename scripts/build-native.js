import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, renameSync, rmSync, statSync } from "node:fs";
import headers from "node-api-headers";

const COMMON_FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-s"];

const ADDON = {
  output: "dist/system.node",
  inputs: ["native/system.c"],
  flagSets: [["-shared", "-fPIC", `-I${headers.include_dir}`]],
};

const SHIM = {
  output: "dist/kuntur-shim",
  inputs: readdirSync("native/shim").map((name) => `native/shim/${name}`),
  // A static program forks faster and takes less memory per job, but not every machine has a static C library.
  flagSets: [["-static"], []],
};

/** Compiles whatever in native/ is newer than its product in dist/. */
export function buildNative() {
  for (const target of [ADDON, SHIM]) if (!isUpToDate(target)) compile(target);
}

function isUpToDate({ output, inputs }) {
  if (!existsSync(output)) return false;
  return [...inputs, import.meta.filename].every((input) => statSync(input).mtimeMs < statSync(output).mtimeMs);
}

/** Uses the first set of flags that works, and replaces the product in one step, since a pool may be running it. */
function compile({ output, inputs, flagSets }) {
  const [compiler, ...compilerFlags] = (process.env.CC?.trim() || "cc").split(/\s+/);
  const sources = inputs.filter((input) => input.endsWith(".c"));
  const draft = `${output}.${process.pid}`;
  let errors = "";
  for (const flags of flagSets) {
    const words = [...compilerFlags, ...COMMON_FLAGS, ...flags, "-o", draft, ...sources];
    const { error, status, stderr } = spawnSync(compiler, words, { encoding: "utf8" });
    if (error) fail(`Kuntur needs a C compiler, and "${compiler}" cannot be run. Install gcc or clang, or set CC.`);
    if (status === 0) {
      process.stderr.write(stderr);
      return renameSync(draft, output);
    }
    errors = stderr;
    rmSync(draft, { force: true });
  }
  fail(`${errors}Could not compile ${output} with "${compiler}".`);
}

function fail(message) {
  console.error(message);
  process.exit(1);
}
