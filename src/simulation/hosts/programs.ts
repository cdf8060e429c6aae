// The code that calls the system (`agent/run`, `agent/linux`, `transfer` and `os`) has no seam for the simulation. It
// is bundled as it is, and each simulated process evaluates the bundle with a `require` and globals of its own. So
// each also has that code's module-level state to itself, and loses it in a crash.
import { join, relative, resolve } from "node:path";
import { compileFunction } from "node:vm";
import { build, type Plugin } from "esbuild";
import type * as runner from "../../agent/run/process-runner.ts";
import type * as checkpoints from "../../transfer/checkpoint-store.ts";
import type * as accounts from "../../transfer/for-account.ts";

export interface Programs {
  runner(): typeof runner;
  accounts(): typeof accounts;
  checkpoints(): typeof checkpoints;
  userHelper(): void;
}

const ENTRY = `module.exports = {
  runner: () => require("./agent/run/process-runner.ts"),
  accounts: () => require("./transfer/for-account.ts"),
  checkpoints: () => require("./transfer/checkpoint-store.ts"),
  userHelper: () => require("./main/user-helper.ts"),
};`;
/** All else does no I/O and is shared with the daemons, as are the schemas of transfers, which are slow to build. */
const BUNDLED = /^(agent\/(run|linux)\/|os\/|main\/|transfer\/(?!messages\.ts))/;
const GLOBALS = [
  "process",
  "Date",
  "Math",
  "performance",
  "setTimeout",
  "setInterval",
  "setImmediate",
  "clearTimeout",
  "clearInterval",
] as const;

export type Globals = Readonly<Record<(typeof GLOBALS)[number], unknown>>;

const source = join(import.meta.dirname, "../..");
const shared = new Map<string, unknown>([["zod", undefined]]);
const sharing: Plugin = {
  name: "sharing",
  setup: (bundler) =>
    bundler.onResolve({ filter: /^\./ }, ({ path: name, resolveDir }) => {
      const path = resolve(resolveDir, name);
      const external = !BUNDLED.test(relative(source, path));
      if (external) shared.set(path, undefined);
      return { path, external };
    }),
};
const { outputFiles } = await build({
  stdin: { contents: ENTRY, resolveDir: source },
  bundle: true,
  write: false,
  platform: "node",
  packages: "external",
  supported: { "dynamic-import": false },
  define: { "import.meta.dirname": '"/kuntur/dist"' },
  plugins: [sharing],
});
for (const path of [...shared.keys()].sort()) shared.set(path, await import(path));
const evaluate = compileFunction(`"use strict";${outputFiles[0]?.text}`, ["module", "require", ...GLOBALS], {
  filename: "simulated-programs.js",
});

/** `builtin` gives one of Node's modules. */
export function loadPrograms(builtin: (name: string) => unknown, globals: Globals): Programs {
  const module: { exports: Programs } = Object.create(null);
  evaluate(module, (name: string) => shared.get(name) ?? builtin(name), ...GLOBALS.map((name) => globals[name]));
  return module.exports;
}
