// Runs the common paths of the commands, none of which needs a pool, and writes the code that V8 has compiled for them.
//
//   node scripts/compile-commands.js FILE
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";

const { main, compiledCode } = createRequire(import.meta.url)("../dist/cli.cjs");
const [node, script, file] = process.argv;
const REHEARSALS = [
  "submit -dry-run /dev/null executable=/bin/sh arguments=$(Item) log=/dev/null -queue in a,b",
  ...["q", "status", "rm", "submit_dag", "dagman"].map((command) => `${command} -help`),
];

for (const line of REHEARSALS) {
  process.argv = [node, script, ...line.split(" ")];
  await main("kuntur");
}
writeFileSync(file, compiledCode());
