// Runs as root in the virtual machine of scripts/test-cgroup2.sh, which has cgroup v2 and swap.
import { deepEqual, equal, match, ok } from "node:assert/strict";
import { execSync, spawn } from "node:child_process";
import { chownSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { prepareParent } from "../../../../src/agent/linux/cgroups/job-cgroups.ts";
import { healthOf } from "../../../../src/agent/linux/health.ts";
import { figureIn, readKernelFile, wordsIn, writeKernelFile } from "../../../../src/os/system.ts";
import {
  assertHeld,
  cgroupOf,
  NO_CGROUP,
  peakMiBOfSurvivor,
  startLimited,
  testCgroups,
  testMemoryLimits,
} from "../../run/limits.ts";
import { Machine, until } from "../../run/machine.ts";
import { onTestFinished, runTests, test } from "./vitest.ts";

const HOG = "/bin/hog";
const ROOT = "/sys/fs/cgroup";
const USER_ID = 1000;

/** Moves this process into a new cgroup, as a service manager would. */
function enter(name: string): string {
  const folder = `${ROOT}/${name}`;
  mkdirSync(folder);
  writeKernelFile(`${folder}/cgroup.procs`, process.pid);
  return folder;
}

function childrenOf(folder: string): string[] {
  return readdirSync(folder, { withFileTypes: true }).flatMap((entry) => (entry.isDirectory() ? entry.name : []));
}

function testAsRoot(): void {
  test("a cgroup that is shared with a stranger is left as it is, and jobs are sampled", async () => {
    const folder = enter("session");
    const stranger = execSync("sleep 900 >/dev/null 2>&1 & echo $!", { encoding: "utf8" }).trim();
    const machine = new Machine();
    match(machine.logged[0], new RegExp(`by sampling.*shared with process ${stranger}`));
    assertHeld(await machine.outcome(startLimited(machine, `exec ${HOG} private 48`)));
    deepEqual([...childrenOf(folder), ...wordsIn(`${folder}/cgroup.subtree_control`)], []);
  });

  test("sampling counts what is swapped out", async () => {
    const machine = new Machine(NO_CGROUP);
    assertHeld(await machine.outcome(startLimited(machine, `exec ${HOG} swapped 48`)));
  });

  test("a pool that has a cgroup to itself moves into a leaf, where a later agent finds its way", () => {
    const folder = enter("service");
    const daemon = spawn("sleep", ["900"], { stdio: "ignore" });
    onTestFinished(() => daemon.kill());
    for (const _agent of [1, 2]) {
      deepEqual(prepareParent(process.pid, false).folders, { memory: folder, cpu: folder, pids: folder });
      deepEqual(
        new Set(wordsIn(`${folder}/kuntur-daemons/cgroup.procs`).map(Number)),
        new Set([process.pid, daemon.pid]),
      );
    }
  });

  test("a job is denied swap", async () => {
    const machine = new Machine();
    assertHeld(await machine.outcome(startLimited(machine, `exec ${HOG} swapped 48`)));
  });

  test("a job may swap if the site allows it", async () => {
    const machine = new Machine("DISABLE_SWAP_FOR_JOB = false");
    const run = startLimited(machine, `exec ${HOG} swapped 48`);
    await until(() => machine.read("out"));
    ok((figureIn(readKernelFile(`/proc/${await machine.pid()}/status`), "VmSwap") ?? 0) > 16_000);
    ok((await peakMiBOfSurvivor(machine, run)) <= 32);
  });

  for (const [holds, kind] of [
    [true, "failed"],
    [false, "lost"],
  ] as const) {
    test(`a job that is killed below its own limit is told so, and has ${kind}`, async () => {
      const machine = new Machine(`STARTER_ALWAYS_HOLD_ON_OOM = ${holds}`);
      const run = startLimited(machine, `exec ${HOG} private 48`, {}, { Memory: 256 });
      writeKernelFile(`${cgroupOf(machine, run).folders.memory}/../memory.max`, "16M");
      const ending = await machine.ending(run);
      equal(ending.kind, kind);
      match(JSON.stringify(ending), /the machine was out of memory/);
    });
  }

  test("a job can open only the GPUs that it was assigned", async () => {
    execSync("mount -t tmpfs tmpfs /proc/driver");
    for (const minor of [0, 1, 2]) {
      const folder = `/proc/driver/nvidia/gpus/0000:0${minor}:00.0`;
      mkdirSync(folder, { recursive: true });
      writeFileSync(`${folder}/information`, `GPU UUID: \t GPU-${minor}abc-def\nDevice Minor: \t ${minor}\n`);
      execSync(`mknod -m 666 /dev/nvidia${minor} c 195 ${minor}`);
    }
    const machine = new Machine();
    await machine.outcome(startLimited(machine, "cat /dev/nvidia? /dev/null", {}, { AssignedGPUs: "GPU-1abc" }));
    // No driver answers, so a device that is allowed fails in another way.
    const refused = machine.read("err").match(/nvidia\d(?=.*not permitted)/g);
    deepEqual([refused, machine.logged.length], [["nvidia0", "nvidia2"], 1]);
  });

  test("health counts the limit of a cgroup above the agent", () => {
    const { config } = new Machine();
    ok(healthOf(config).availableMemoryMiB > 256);
    writeKernelFile(`${ROOT}/service/memory.max`, "256M");
    const { availableMemoryMiB } = healthOf(config);
    ok(availableMemoryMiB > 0 && availableMemoryMiB < 256);
  });
}

/** Hands a cgroup to an ordinary user, as systemd's `Delegate=yes` does, and runs the shared tests as that user. */
function runDelegated(): void {
  const folder = enter("delegated");
  for (const name of [".", "cgroup.procs", "cgroup.subtree_control"]) chownSync(`${folder}/${name}`, USER_ID, USER_ID);
  const command = [process.execPath, process.argv[1]].join(" ");
  const script = `echo ${process.pid} >${ROOT}/cgroup.procs; exec su user -c 'exec ${command}'`;
  execSync(script, { stdio: "inherit" });
}

if (process.getuid?.() === 0) {
  testAsRoot();
  test("as an ordinary user with a delegated cgroup:", runDelegated);
} else {
  testCgroups(HOG, 2);
  testMemoryLimits(HOG, "");
}
runTests().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
