// The commands' bundles, as src/main/cli-loader.ts loads them: each a function, with V8's compiled code beside it.
import { execFileSync } from "node:child_process";
import { mkdirSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { AS_PROGRAM, bundle, replaceFile } from "./bundling.js";

/** Scripts run these all the time, or somebody waits for their prompt, so each gets a bundle with only what it needs. */
const REHEARSALS = {
  q: "q",
  status: "status",
  history: "history",
  rm: "rm -constraint false",
  submit: "submit -dry-run /dev/null executable=/bin/sh arguments=$(Item) request_memory=1 log=/dev/null -queue in a,b",
  ssh_to_job: "ssh_to_job 1",
  submit_dag: "submit_dag -help",
  dagman: "dagman -help",
};

const AS_FUNCTION = {
  ...AS_PROGRAM,
  banner: { js: "(function (module, require, __filename, __dirname) {" },
  footer: { js: "})" },
};

export function buildCommands() {
  bundle({ entryPoints: { commands: "src/main/cli.ts" }, ...AS_FUNCTION });
  rehearse("why 1");
  for (const [name, line] of Object.entries(REHEARSALS)) {
    const [exported, file] = name === "rm" ? ["rm", "job-actions"] : ["command", name.replaceAll("_", "-")];
    const contents = `
      import { ${exported} as command } from "./cli/commands/${file}.ts";
      import { mainOf } from "./cli/dispatch.ts";
      module.exports = { main: mainOf({ condor_${name}: async () => ({ command }) }) };`;
    const outfile = `dist/condor_${name}.cjs`;
    bundle({ ...AS_FUNCTION, stdin: { contents, resolveDir: "src" }, outdir: undefined, outfile });
    rehearse(line);
  }
}

/** Node.js 20 cannot import TypeScript, so the commands' tables are read through a temporary bundle. */
export async function buildManual() {
  const contents = `
    export { catalog } from "./src/main/catalog.ts";
    export { manualPages } from "./scripts/manual-pages.js";`;
  const outfile = `dist/manual.${process.pid}.cjs`;
  bundle({ ...AS_PROGRAM, stdin: { contents, resolveDir: "." }, outdir: undefined, outfile });
  try {
    const { catalog, manualPages } = createRequire(import.meta.url)(`../${outfile}`);
    mkdirSync("dist/man", { recursive: true });
    for (const [file, text] of await manualPages(catalog)) replaceFile(`dist/man/${file}`, text);
  } finally {
    rmSync(outfile);
  }
}

function rehearse(line) {
  execFileSync(process.execPath, ["scripts/rehearse.js", ...line.split(" ")], {
    // A user's own configuration could point to a real pool.
    env: { CONDOR_CONFIG: "scripts/rehearsal.config", HOME: "/nonexistent" },
    stdio: ["ignore", "ignore", "inherit"],
  });
}
