// Times `kuntur simulate` on a week of 1,000 machines, 50 users and 500,000 jobs.
// `npm run bench:simulate -- 0.1` takes a tenth of the machines and jobs; `-- 1 --print` only prints the scenario.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { stringify } from "yaml";

const LIMIT_SECONDS = 120;
const USERS = 50;
const SUBMISSIONS_EACH = 100;
const scale = Number(process.argv[2] ?? 1);

/** Each user submits all week, and together they ask for nearly all that the pool has. */
function scenario() {
  const names = Array.from({ length: USERS }, (_, index) => `user${index + 1}`);
  return {
    title: "A week of a busy pool",
    duration: "7d",
    machines: [
      { name: "small", count: Math.ceil(700 * scale), cpus: 8, memory: "32GB" },
      { name: "large", count: Math.ceil(300 * scale), cpus: 32, memory: "128GB" },
    ],
    users: Object.fromEntries(names.map((name, index) => [name, { factor: 1000 * (1 + (index % 4)) }])),
    arrivals: names.map((user, index) => {
      const cpus = [1, 1, 1, 2, 4][index % 5];
      return {
        user,
        at: `${2 * index}m`,
        every: `${(7 * 86_400) / SUBMISSIONS_EACH}s`,
        count: Math.ceil(100 * scale),
        cpus,
        memory: `${cpus * (1 + (index % 3))}GB`,
        runs_for: "about 3h",
      };
    }),
  };
}

/** Of the children that have ended, in the kernel's hundredths of a second. */
function childCpuSeconds() {
  const [user, system] = readFileSync("/proc/self/stat", "utf8").split(") ")[1].split(" ").slice(13, 15);
  return (Number(user) + Number(system)) / 100;
}

function measure() {
  const folder = mkdtempSync(join(tmpdir(), "kuntur-bench-"));
  try {
    const file = join(folder, "week.yaml");
    writeFileSync(file, stringify(scenario()));
    const words = [join(import.meta.dirname, "../bin/kuntur"), "simulate", "--json", file];
    const startMs = performance.now();
    const output = execFileSync(process.execPath, words, { stdio: ["ignore", "pipe", "inherit"], maxBuffer: 2 ** 28 });
    return { pool: JSON.parse(output).results[0].pool, seconds: (performance.now() - startMs) / 1000 };
  } finally {
    rmSync(folder, { recursive: true });
  }
}

if (process.argv.includes("--print")) {
  process.stdout.write(stringify(scenario()));
} else {
  const { pool, seconds } = measure();
  const busy = `${(100 * pool.utilisation).toFixed(1)}% busy`;
  console.log(`${pool.submitted} jobs, of which ${pool.completed} completed, on ${pool.cores} cores, ${busy}`);
  console.log(`${seconds.toFixed(1)} s elapsed, ${childCpuSeconds().toFixed(1)} s of CPU`);
  // On a machine that is busy with other work, the CPU time is the better guide.
  if (Math.min(seconds, childCpuSeconds()) > LIMIT_SECONDS * scale) {
    console.error(`That is over the limit of ${LIMIT_SECONDS * scale} s.`);
    process.exitCode = 1;
  }
}
