// Times condor_submit_dag -no_submit, which reads and checks a DAG as condor_dagman does, on three shapes.
import assert from "node:assert/strict";
import { existsSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Bench } from "./support/bench.ts";
import { measureCommand } from "./support/measures.ts";

export default function dag({ sized, folder, figure, note }: Bench): void {
  const half = sized(50_000);
  const names = Array.from({ length: 2 * half }, (_, index) => `node${index}`);
  const nodes = names.map((name) => `JOB ${name} node.sub\nVARS ${name} input="${name}.dat"`);
  const shapes = {
    "A chain": names.slice(1).map((name, index) => `PARENT ${names[index]} CHILD ${name}`),
    "A fan": names.slice(1).map((name) => `PARENT ${names[0]} CHILD ${name}`),
    "Half before half": [`PARENT ${names.slice(0, half).join(" ")} CHILD ${names.slice(half).join(" ")}`],
  };
  note(`${names.length} nodes`);
  writeFileSync(join(folder, "node.sub"), "executable = /bin/true\nqueue\n");
  for (const [shape, edges] of Object.entries(shapes)) {
    writeFileSync(join(folder, "big.dag"), [...nodes, ...edges].join("\n"));
    const { cpuSeconds, peakMib } = measureCommand(["submit_dag", "-no_submit", "big.dag"], folder);
    const submitFile = join(folder, "big.dag.condor.sub");
    assert(existsSync(submitFile), "the DAG was not accepted");
    rmSync(submitFile);
    figure(`${shape}: CPU`, cpuSeconds, "s");
    figure(`${shape}: memory`, peakMib, "MiB");
  }
}
