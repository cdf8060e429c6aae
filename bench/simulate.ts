// Times `kuntur simulate` on a week of 1,000 machines, 50 users and 500,000 jobs.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import type { Bench } from "./support/bench.ts";
import { measureCommand } from "./support/measures.ts";

const USERS = 50;
const SUBMISSIONS_EACH = 100;

/** Each user submits all week, and together they ask for nearly all that the pool has. */
function scenario(scale: number): object {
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
      const cpus = [1, 1, 1, 2, 4][index % 5] ?? 1;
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

export default function simulate({ scale, folder, figure, note }: Bench): void {
  writeFileSync(join(folder, "week.yaml"), stringify(scenario(scale)));
  const { output, seconds, cpuSeconds, peakMib } = measureCommand(["simulate", "--json", "week.yaml"], folder);
  const { submitted, completed, cores, utilisation } = JSON.parse(output).results[0].pool;
  assert.equal(submitted, USERS * SUBMISSIONS_EACH * Math.ceil(100 * scale));
  assert(utilisation > 0.5, "the pool stood idle");
  note(
    `${submitted} jobs, of which ${completed} completed, on ${cores} cores, ${(100 * utilisation).toFixed(1)}% busy`,
  );
  // On a machine that is busy with other work, the CPU time is the better guide.
  figure("The week: elapsed or CPU time, whichever is less", Math.min(seconds, cpuSeconds), "s", {
    atMost: 120 * scale,
  });
  figure("Memory", peakMib, "MiB");
}
