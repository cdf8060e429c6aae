// Usage: node scripts/bench-dag.js [NODES]
// Times condor_submit_dag -no_submit, which reads and checks a DAG as condor_dagman does, on three shapes.
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const KUNTUR = join(import.meta.dirname, "../bin/kuntur");
const count = Number(process.argv[2] ?? 100_000);
const names = Array.from({ length: count }, (_, index) => `node${index}`);
const [front, back] = [names.slice(0, count / 2), names.slice(count / 2)];

const SHAPES = {
  chain: names.slice(1).map((name, index) => `PARENT ${names[index]} CHILD ${name}`),
  fan: names.slice(1).map((name) => `PARENT ${names[0]} CHILD ${name}`),
  "half before half": [`PARENT ${front.join(" ")} CHILD ${back.join(" ")}`],
};

const cwd = mkdtempSync(join(tmpdir(), "kuntur-bench-"));
try {
  writeFileSync(join(cwd, "node.sub"), "executable = /bin/true\nqueue\n");
  writeFileSync(
    join(cwd, "usage.cjs"),
    'process.on("exit", () => console.error(JSON.stringify(process.resourceUsage())));',
  );
  const nodes = names.map((name) => `JOB ${name} node.sub\nVARS ${name} input="${name}.dat"`);
  for (const [shape, edges] of Object.entries(SHAPES)) {
    writeFileSync(join(cwd, "big.dag"), [...nodes, ...edges].join("\n"));
    const words = ["-r", "./usage.cjs", KUNTUR, "submit_dag", "-no_submit", "-update_submit", "big.dag"];
    const startMs = performance.now();
    const { status, stderr } = spawnSync(process.execPath, words, { cwd, encoding: "utf8" });
    const seconds = (performance.now() - startMs) / 1000;
    if (status !== 0) throw new Error(stderr);
    const { userCPUTime, systemCPUTime, maxRSS } = JSON.parse(stderr);
    const cpuSeconds = (userCPUTime + systemCPUTime) / 1e6;
    console.log(
      `${shape}: ${count} nodes in ${seconds.toFixed(2)} s (${cpuSeconds.toFixed(2)} s of CPU), ${Math.round(maxRSS / 1024)} MiB`,
    );
  }
} finally {
  rmSync(cwd, { recursive: true, force: true });
}
