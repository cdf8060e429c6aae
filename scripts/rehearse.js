// Runs a command as far as it gets without a pool, and keeps the code that V8 has compiled for it.
//
//   node scripts/rehearse.js COMMAND [ARGUMENT]...
import { renameSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { setImmediate } from "node:timers/promises";

const { load } = createRequire(import.meta.url)("../dist/cli.cjs");
const { main, cache } = load("kuntur");

// Nothing answers, so by the next turn it has ended or is pausing to dial again.
await Promise.race([main("kuntur"), setImmediate()]);
const draft = `${cache.path}.${process.pid}`;
writeFileSync(draft, cache.contents());
renameSync(draft, cache.path);
process.exit(0);
