// Runs 200,000 real jobs through a real pool, and watches the memory of each of its processes.
// Each is made to collect its garbage before it is measured, which tells a leak from a heap that is merely untidy.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import { preparePool, until } from "../test/support/pool.ts";
import { memoryOf } from "./support/measures.ts";

const ROUNDS = 10;
/** Code is compiled and caches fill in these. */
const WARM_ROUNDS = 3;
const MAX_HEAP_GROWTH_MIB = 2;
const MAX_RESIDENT_GROWTH_MIB = 32;

/** A round's jobs, and their shares of it. */
const KINDS = [
  { share: 0.9, commands: "executable = /bin/true\nshould_transfer_files = NO\narguments = $(Cluster) $(Process)" },
  {
    share: 0.1,
    commands: `executable = /bin/cp\ntransfer_executable = false\nshould_transfer_files = YES\ntransfer_input_files = input
      arguments = input copy.$(Process)\noutput = out.$(Process)`,
  },
];

function childrenOf(pid) {
  return (readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g) ?? []).map(Number);
}

/** The supervisor, its roles, and the helpers and the shims' parent that those keep. */
function processesOf(pool) {
  const roles = ["manager", "access", "agent"].map((role) => [role, pool.pidOf(role)]);
  const nameOf = (pid) => basename(readFileSync(`/proc/${pid}/cmdline`, "utf8").match(/dist\/[\w-]+/)?.[0] ?? "child");
  const helpers = roles.flatMap(([role, pid]) => childrenOf(pid).map((child) => [`${role}'s ${nameOf(child)}`, child]));
  return [["supervisor", pool.pidOf("master")], ...roles, ...helpers];
}

async function sample(pid, reports) {
  const report = join(reports, String(pid));
  if (!existsSync(report)) return { pid, residentMib: memoryOf(pid).mib };
  rmSync(report);
  process.kill(pid, "SIGUSR2");
  const heapBytes = await until(() => existsSync(report) && readFileSync(report, "utf8"), "a collection");
  return { pid, residentMib: memoryOf(pid).mib, heapMib: Number(heapBytes) / 2 ** 20 };
}

async function runRound(pool, round, jobs) {
  const log = `round${round}.log`;
  const counts = KINDS.map(({ share }) => Math.ceil(share * jobs));
  for (const [index, { commands }] of KINDS.entries())
    await pool.submit(`${commands}\nlog = ${log}\nrequest_memory = 16\nrequest_disk = 1024\nqueue ${counts[index]}`);
  await pool.output(["wait", "-wait", "1200", log]);
  await until(async () => (await pool.output(["q", "-af", "ProcId"])) === "", "an empty queue");
  const total = counts.reduce((sum, count) => sum + count);
  assert.equal(pool.read(log).match(/\(return value 0\)/g).length, total, "not every job succeeded");
  rmSync(pool.path(log));
  return total;
}

export default async function memory({ sized, folder, program, figure, note }) {
  const reports = join(folder, "reports");
  mkdirSync(reports);
  const pool = preparePool({ knobs: { NUM_CPUS: 8 } });
  Object.assign(pool.env, { NODE_OPTIONS: `--require ${program("heap-reporter")}`, HEAP_REPORTS: reports });
  const samples = new Map();
  let jobs = 0;
  try {
    await pool.start();
    pool.write("input", "x".repeat(4096));
    for (let round = 1; round <= ROUNDS; round++) {
      jobs += await runRound(pool, round, sized(200_000 / ROUNDS));
      if (round < WARM_ROUNDS) continue;
      for (const [name, pid] of processesOf(pool))
        samples.set(name, [...(samples.get(name) ?? []), await sample(pid, reports)]);
    }
  } finally {
    await pool.stop();
  }
  note(`${jobs} jobs. Growth is from round ${WARM_ROUNDS} to round ${ROUNDS}.`);
  for (const [name, series] of samples) {
    const [first, last] = [series[0], series.at(-1)];
    assert.equal(first.pid, last.pid, `${name} was replaced meanwhile`);
    figure(`${name}: resident at the end`, last.residentMib, "MiB");
    figure(`${name}: growth of that`, last.residentMib - first.residentMib, "MiB", {
      atMost: MAX_RESIDENT_GROWTH_MIB,
    });
    if (last.heapMib === undefined) continue;
    note(`  by round: ${series.map(({ residentMib }) => residentMib.toFixed(0)).join(" ")}`);
    figure(`${name}: growth of the live heap`, last.heapMib - first.heapMib, "MiB", { atMost: MAX_HEAP_GROWTH_MIB });
    note(`  by round: ${series.map(({ heapMib }) => heapMib.toFixed(1)).join(" ")}`);
  }
}
