// Usage: node scripts/search-seeds.js FIRST[-LAST]
//
// Runs the trials of src/simulation/hosts, and prints each seed that fails. A single seed also prints its faults and
// what the runners log. The exit status is 1 if any seed failed. Some seeds also run a trial of src/simulation/trials.ts.
import { readFileSync } from "node:fs";
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";
import { transformSync } from "esbuild";

const SEEDS_PER_REPORT = 500;
/** A trial of a DAG or of the supervisors costs several times as much as the others. */
const SEEDS_PER_LARGE_TRIAL = 50;

/** Node.js calls this in a thread of its own. The trials share modules with a bundle, so they cannot be bundled. */
export function load(url, context, next) {
  if (!url.endsWith(".ts")) return next(url, context);
  const { code } = transformSync(readFileSync(new URL(url), "utf8"), { loader: "ts", target: "node20" });
  return { format: "module", source: code, shortCircuit: true };
}

async function search(first, last) {
  const { runTrial } = await import("../src/simulation/hosts/trial.ts");
  const { tryDag, trySupervisors } = await import("../src/simulation/trials.ts");
  const failed = new Set();
  // Each failed call on a simulated disk is an error, and their stacks would take much of the time.
  if (last > first) Error.stackTraceLimit = 0;
  let seed = first;
  const fail = (error) => {
    failed.add(seed);
    console.log(`seed ${seed}:`, first === last ? error : error.message.replace(/^.* failed at /, "at "));
    process.exitCode = 1;
  };
  process.on("unhandledRejection", fail);
  for (; seed <= last; seed++) {
    await runTrial(seed, first === last ? console.log : undefined).catch(fail);
    if (seed % SEEDS_PER_LARGE_TRIAL === 1) await tryDag(seed).catch(fail);
    if (seed % SEEDS_PER_LARGE_TRIAL === 2) await trySupervisors(seed).catch(fail);
    if (seed % SEEDS_PER_REPORT !== 0 && seed < last) continue;
    const { user, system } = process.cpuUsage();
    const count = seed - first + 1;
    console.log(`${count} seeds, ${failed.size} failed, ${((user + system) / 1000 / count).toFixed(1)} ms of CPU each`);
  }
}

if (isMainThread) {
  register(import.meta.url);
  const [first, last = first] = (process.argv[2] ?? "1-1000").split("-").map(Number);
  await search(first, last);
}
