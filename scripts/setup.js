// Installs whatever is missing, then builds. It uses nothing but Node.js, since it may be the first thing to run.
//
//   node scripts/setup.js               all that the tests and the example need
//   node scripts/setup.js --package     what a packed tarball holds, type declarations included
//   node scripts/setup.js --installed   only what an install by npm can leave missing
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, realpathSync, unlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, join, resolve } from "node:path";

process.chdir(join(import.meta.dirname, ".."));
const isCheckout = existsSync("src");

function readJson(path) {
  return existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : {};
}

/** Standard output is left alone, since `npm pack --json` runs this too. */
function run(program, words, env = {}) {
  const { status } = spawnSync(program, words, { stdio: ["ignore", 2, 2], env: { ...process.env, ...env } });
  if (status !== 0) process.exit(status ?? 1);
}

/** `npm install -g` of a git address runs this with its own settings, which would send these packages elsewhere. */
function npm(words, { folder = ".", env = {} } = {}) {
  run("npm", [...words, "--global=false", "--location=project", `--prefix=${resolve(folder)}`, "--dry-run=false"], env);
}

function isInstalled() {
  const { dependencies, devDependencies } = readJson("package.json");
  const { packages } = readJson("package-lock.json");
  return Object.keys({ ...dependencies, ...devDependencies })
    .map((name) => `node_modules/${name}`)
    .every((folder) => readJson(`${folder}/package.json`).version === packages[folder].version);
}

function install() {
  console.error("Installing the dependencies...");
  npm(["install", "--no-save", "--ignore-scripts", "--include=dev", "--include=optional"]);
}

function hasSqlite(folder) {
  const probe = 'process.getBuiltinModule("node:sqlite") ?? new (require("better-sqlite3"))(":memory:")';
  return spawnSync(process.execPath, ["--input-type=commonjs", "-e", probe], { cwd: folder }).status === 0;
}

/** node-gyp downloads Node.js's headers even where they lie beside it, and many machines can reach only a registry. */
function compilerSettings() {
  const prefix = resolve(process.execPath, "../..");
  const header = join(prefix, "include/node/node_version.h");
  const wanted = `#define NODE_MAJOR_VERSION ${process.versions.node.split(".")[0]}\n`;
  const hasHeaders = existsSync(header) && readFileSync(header, "utf8").includes(wanted);
  return { JOBS: "max", ...(hasHeaders && { npm_config_nodedir: prefix }) };
}

/** An installed package gets its copy in dist/, since npm is about to delete the one that it failed to compile. */
function ensureSqlite() {
  const folder = isCheckout ? "." : "dist";
  if (hasSqlite(folder)) return;
  if (!isCheckout) {
    const { optionalDependencies: dependencies, allowScripts } = readJson("package.json");
    writeFileSync("dist/package.json", JSON.stringify({ type: "module", dependencies, allowScripts }));
    // Nested, so that none of its own dependencies can hide one of Kuntur's.
    npm(["install", "--ignore-scripts", "--install-strategy=nested"], { folder });
  } else if (!existsSync("node_modules/better-sqlite3")) {
    install();
  }
  console.error("This Node.js has no SQLite of its own, so one is fetched or compiled, once. That can take minutes...");
  npm(["rebuild", "better-sqlite3"], { folder, env: compilerSettings() });
}

/**
 * `npm install -g` of a git address prepares a temporary clone by installing that globally, as a link, and would then
 * unpack the package through the link and delete it with the clone.
 */
function undoLinkToClone() {
  const isLastStep = process.env._PACOTE_NO_PREPARE_ === undefined;
  if (!isLastStep || !basename(process.cwd()).startsWith("git-clone")) return;
  const installed = join(process.env.npm_config_global_prefix ?? "/", "lib/node_modules/kuntur");
  if (!existsSync(installed) || realpathSync(installed) !== process.cwd()) return;
  unlinkSync(installed);
  mkdirSync(installed);
}

/** That link also displaces the dependencies, which npm had unpacked by then. */
function restoreDependencies() {
  const { resolve } = createRequire(import.meta.filename);
  const isThere = (name) => resolve.paths(name).some((folder) => existsSync(join(folder, name)));
  if (isCheckout || Object.keys(readJson("package.json").dependencies).every(isThere)) return;
  npm(["install", "--no-save", "--no-package-lock", "--ignore-scripts", "--omit=dev", "--omit=optional"]);
}

const [mode] = process.argv.slice(2);
if (mode === "--installed") restoreDependencies();
else if (!isInstalled()) install();
if (mode !== "--package") ensureSqlite();
if (mode !== "--installed") run(process.execPath, ["scripts/build.js"]);
if (mode === "--package") {
  run(process.execPath, ["node_modules/typescript/bin/tsc", "-p", "tsconfig.library.json"]);
  undoLinkToClone();
}
