import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";
import { buildNative } from "./build-native.js";

const LIBRARIES = { classad: "src/main/classad-library.ts" };
const PROGRAMS = {
  cli: "src/main/cli-loader.ts",
  commands: "src/main/cli.ts",
  daemon: "src/main/daemon.ts",
  "user-helper": "src/main/user-helper.ts",
  "job-factory": "src/main/job-factory.ts",
};

/** Replaces a file in one step, so that a pool running from this folder never sees half of it. */
function replace(path, write) {
  const draft = `${path}.${process.pid}`;
  write(draft);
  renameSync(draft, path);
}

function bundle(entryPoints, options) {
  const { outputFiles } = buildSync({
    entryPoints,
    outdir: "dist",
    bundle: true,
    packages: "external",
    platform: "node",
    target: "node20",
    write: false,
    ...options,
  });
  for (const { path, text } of outputFiles)
    replace(path, (draft) => writeFileSync(draft, `// ${createHash("sha256").update(text).digest("hex")}\n${text}`));
}

mkdirSync("dist", { recursive: true });
buildNative();
bundle(PROGRAMS, {
  // Node starts a CommonJS file faster than a module, and require() keeps each library unloaded until it is used.
  format: "cjs",
  outExtension: { ".js": ".cjs" },
  supported: { "dynamic-import": false },
  define: { "import.meta.dirname": "__dirname", "import.meta.filename": "__filename" },
});
bundle(LIBRARIES, { format: "esm" });
replace("dist/commands.cache", (draft) =>
  execFileSync(process.execPath, ["scripts/compile-commands.js", draft], {
    env: { CONDOR_CONFIG: "ONLY_ENV" },
    stdio: ["ignore", "ignore", "inherit"],
  }),
);
