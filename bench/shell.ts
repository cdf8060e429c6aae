// Times from a command's start until the shell shows its prompt on a terminal, in a free pool on this machine.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import type { Bench } from "./support/bench.ts";
import { KUNTUR, percentile } from "./support/measures.ts";

const TARGET_MS = 300;

export default async function shell({ sized, folder, figure, note }: Bench): Promise<void> {
  const env = {
    PATH: process.env.PATH,
    HOME: folder,
    SHELL: "/bin/sh",
    KUNTUR_HOME: join(folder, "pool"),
    _CONDOR_KUNTUR_PERSONAL_HTTP_PORT: "0",
    _CONDOR_KUNTUR_CONTAINER_RUNTIMES: "",
    _CONDOR_RUNBENCHMARKS: "false",
  };
  const kuntur = (...words: string[]): string =>
    execFileSync(process.execPath, [KUNTUR, ...words], { cwd: folder, env, encoding: "utf8" });
  const promptMs = async (words: string): Promise<number> => {
    const startMs = performance.now();
    const line = `exec '${process.execPath}' '${KUNTUR}' ${words}`;
    const terminal = spawn("script", ["-qec", line, "/dev/null"], { cwd: folder, env });
    let [screen, shownMs] = ["", Number.NaN];
    terminal.stdout.on("data", (bytes: Buffer) => {
      screen += bytes.toString();
      if (!Number.isNaN(shownMs) || !/Welcome[^]*[$#] $/.test(screen)) return;
      shownMs = performance.now() - startMs;
      terminal.stdin.write('echo "in $BATCH_SYSTEM"; exit 7\r');
    });
    const [status] = await once(terminal, "close");
    assert(status === 7 && screen.includes("in HTCondor"), `no shell ran in a job: ${screen}`);
    return shownMs;
  };
  const measure = async (label: string, words: string): Promise<void> => {
    const times: number[] = [];
    while (times.length < Math.max(3, sized(30))) times.push(await promptMs(words));
    figure(`${label}: median`, percentile(times, 0.5), "ms", { atMost: TARGET_MS });
    figure(`${label}: slowest`, percentile(times, 1), "ms");
  };

  note("the shell is /bin/sh, and its start-up files count");
  kuntur("up");
  try {
    await measure("condor_submit -interactive", "submit -interactive");
    const job = Number.parseInt(
      kuntur("submit", "-terse", "executable=/bin/sleep", "arguments=600", "-queue", "1"),
      10,
    );
    await measure("condor_ssh_to_job", `ssh_to_job -auto-retry ${job}`);
  } finally {
    kuntur("down", "--fast");
  }
}
