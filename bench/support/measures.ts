import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

export const KUNTUR = join(import.meta.dirname, "../../bin/kuntur");

const TICKS_A_SECOND = 100;

/** The value that this fraction of the samples do not exceed. */
export function percentile(samples: readonly number[], fraction: number): number {
  return samples.toSorted((a, b) => a - b)[Math.ceil(fraction * samples.length) - 1] ?? Number.NaN;
}

/** All that a running process has used, in all its threads. */
export function cpuSecondsOf(pid: number): number {
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  return (Number(fields[11]) + Number(fields[12])) / TICKS_A_SECOND;
}

/** The resident memory of a running process, now and at its peak. */
export function memoryOf(pid: number): { mib: number; peakMib: number } {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  const mib = (field: string) => Number(status.match(`${field}:\\s*(\\d+)`)?.[1]) / 1024;
  return { mib: mib("VmRSS"), peakMib: mib("VmHWM") };
}

/** Runs `kuntur WORDS` in a folder. It must succeed. */
export function measureCommand(
  words: string[],
  cwd: string,
): { output: string; seconds: number; cpuSeconds: number; peakMib: number } {
  const [reporter, report] = [join(cwd, "usage.cjs"), join(cwd, "usage.json")];
  const writeReport = `require("fs").writeFileSync(${JSON.stringify(report)}, JSON.stringify(process.resourceUsage()))`;
  writeFileSync(reporter, `process.on("exit", () => ${writeReport});`);
  const startMs = performance.now();
  const options = { cwd, encoding: "utf8", maxBuffer: 2 ** 28 } as const;
  const { status, stdout, stderr } = spawnSync(process.execPath, ["-r", reporter, KUNTUR, ...words], options);
  const seconds = (performance.now() - startMs) / 1000;
  if (status !== 0) throw new Error(`kuntur ${words.join(" ")} exited ${status}: ${stderr}`);
  const { userCPUTime, systemCPUTime, maxRSS }: NodeJS.ResourceUsage = JSON.parse(readFileSync(report, "utf8"));
  return { output: stdout, seconds, cpuSeconds: (userCPUTime + systemCPUTime) / 1e6, peakMib: maxRSS / 1024 };
}
