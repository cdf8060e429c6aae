// Installs whatever is missing, then builds. It uses nothing but Node.js, since it may be the first thing to run.
//
//   node scripts/setup.js             all that the tests and the example need
//   node scripts/setup.js --package   what a packed tarball holds, type declarations included
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

const isPackaging = process.argv.includes("--package");
process.chdir(join(import.meta.dirname, ".."));

function readJson(path) {
  return existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : {};
}

/** Standard output is left alone, since `npm pack --json` runs this too. */
function run(program, words, env = {}) {
  const { status } = spawnSync(program, words, { stdio: ["ignore", 2, 2], env: { ...process.env, ...env } });
  if (status !== 0) process.exit(status ?? 1);
}

/** `npm install -g` of a git address runs this with its own settings, which would send these packages elsewhere. */
function npm(words, env = {}) {
  run("npm", [...words, "--global=false", "--location=project", `--prefix=${process.cwd()}`, "--dry-run=false"], env);
}

function isInstalled() {
  const { dependencies, devDependencies } = readJson("package.json");
  const { packages } = readJson("package-lock.json");
  return Object.keys({ ...dependencies, ...devDependencies })
    .map((name) => `node_modules/${name}`)
    .every((folder) => readJson(`${folder}/package.json`).version === packages[folder].version);
}

function hasSqlite() {
  const probe = 'process.getBuiltinModule("node:sqlite") ?? new (require("better-sqlite3"))(":memory:")';
  return spawnSync(process.execPath, ["--input-type=commonjs", "-e", probe]).status === 0;
}

const lacksSqlite = () => !isPackaging && !hasSqlite();

if (!isInstalled() || (!existsSync("node_modules/better-sqlite3") && lacksSqlite())) {
  console.error("Installing the dependencies...");
  npm(["install", "--no-save", "--ignore-scripts", "--include=dev", "--include=optional"]);
}
if (lacksSqlite()) {
  console.error("This Node.js has no SQLite of its own, so one is fetched or compiled, once. That can take minutes...");
  npm(["rebuild", "better-sqlite3"], { JOBS: "max" });
}
run(process.execPath, ["scripts/build.js"]);
if (isPackaging) run(process.execPath, ["node_modules/typescript/bin/tsc", "-p", "tsconfig.library.json"]);
