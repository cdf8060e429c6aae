// Loaded into a process ahead of its program. On SIGUSR2, it collects the garbage and writes down what is left.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

const report = join(process.env.HEAP_REPORTS ?? "", String(process.pid));

process.on("SIGUSR2", () => {
  setFlagsFromString("--expose-gc");
  const collect: () => void = runInNewContext("gc");
  // The first pass only frees the handles that keep buffers alive.
  collect();
  collect();
  const { heapUsed, external } = process.memoryUsage();
  writeFileSync(report, String(heapUsed + external));
});
// An empty report shows that the signal is safe to send.
writeFileSync(report, "");
