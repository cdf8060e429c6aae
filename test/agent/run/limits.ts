// What must hold of each way of limiting jobs. These tests also run in the virtual machine of scripts/test-cgroup2.sh,
// which has only a little of vitest, so they assert with Node's own module.
/* oxlint-disable vitest/expect-expect */
import { deepEqual, equal, match, ok } from "node:assert/strict";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { dirname } from "node:path";
import { test } from "vitest";
import type { Cgroup } from "../../../src/agent/linux/cgroups/cgroup.ts";
import type { Outcome, RunId } from "../../../src/core/queue/outcome.ts";
import { AccessPoint } from "./access-point.ts";
import { AWAIT_GATE, isAlive, Machine, parentOf, until } from "./machine.ts";

export const NO_CGROUP = "BASE_CGROUP =\n";
export const EXITED = { kind: "exited", exit: { kind: "code", code: 0 } };
const LIMIT_MIB = 32;

export function startLimited(machine: Machine, script: string, job = {}, slot = {}): RunId {
  // A job with its own /tmp finds only the files there that it names.
  const TransferInput = /\/\S+\/hog\b/.exec(script)?.[0] ?? "";
  return machine.script(
    script,
    { RequestMemory: 30, TransferInput, ...job },
    { leaseSeconds: 0, machine: { Memory: LIMIT_MIB, ...slot } },
  );
}

export function cgroupOf(machine: Machine, run: RunId): Cgroup {
  return JSON.parse(machine.record(run).split("\n", 1)[0].slice("run ".length)).cgroup;
}

export function assertHeld({ ending, usage }: Outcome, limitMiB = LIMIT_MIB): void {
  ok(ending.kind === "failed", JSON.stringify(ending));
  deepEqual([ending.hold.code, ending.hold.subcode], [34, 102]);
  const told = `memory limit of ${limitMiB} MiB. It requested 30 MiB, and its peak was \\d+ MiB.* raise request_memory`;
  match(ending.hold.reason, new RegExp(told));
  ok(usage.peakResidentKiB > 1024 * limitMiB, `the peak is ${usage.peakResidentKiB} KiB`);
}

/** Waits for a report of a sample that was taken after the job got ready. */
async function awaitSample(machine: Machine, run: RunId): Promise<void> {
  await until(() => machine.read("out").includes("ready"));
  const reports = machine.reportsOf(run).length;
  await until(() =>
    machine.reportsOf(run).some(({ kind }, index) => kind === "ended" || (kind === "usage" && index >= reports)),
  );
}

/** Lets the job finish once it has been sampled, and gives its peak. */
export async function peakMiBOfSurvivor(machine: Machine, run: RunId): Promise<number> {
  await awaitSample(machine, run);
  machine.write("gate", "");
  const { ending, usage } = await machine.outcome(run);
  deepEqual(ending, EXITED);
  return usage.peakResidentKiB / 1024;
}

function assertBetween(least: number, value: number, most: number): void {
  ok(least <= value && value <= most, `${value} is not between ${least} and ${most}`);
}

/** `hog` is the program that hog.c makes. */
export function testMemoryLimits(hog: string, knobs: string): void {
  for (const [what, script] of Object.entries({
    "one big process": `exec ${hog} private 48`,
    "several small processes": `for each in 1 2 3 4; do ${hog} private 12 & done; wait; ${AWAIT_GATE}`,
    "a daemon that the job never looks at": `(setsid ${hog} private 48 &); ${AWAIT_GATE}`,
    "shared memory": `exec ${hog} shared 48`,
    "a process whose first thread has ended": `exec ${hog} thread 48`,
  })) {
    test(`a job is killed and held for ${what}`, async () => {
      const machine = new Machine(knobs);
      assertHeld(await machine.outcome(startLimited(machine, script)));
      ok(!isAlive(await machine.pid()));
    });
  }

  test("pages that processes share count once", async () => {
    const machine = new Machine(knobs);
    assertBetween(15, await peakMiBOfSurvivor(machine, startLimited(machine, `exec ${hog} private 16 4`)), 24);
  });

  test("page cache is not charged, even if it is mapped", async () => {
    const machine = new Machine(knobs);
    assertBetween(0, await peakMiBOfSurvivor(machine, startLimited(machine, `exec ${hog} file 64`)), 8);
  });

  test("a peak between two samples is not missed", async () => {
    const machine = new Machine(knobs);
    assertBetween(
      16,
      (await machine.outcome(startLimited(machine, `${hog} spike 16`))).usage.peakResidentKiB / 1024,
      24,
    );
  });

  test("with the policy none, a greedy job runs on and is reported", async () => {
    const machine = new Machine(`${knobs}CGROUP_MEMORY_LIMIT_POLICY = none`);
    const run = startLimited(machine, `exec ${hog} private 48`);
    await until(() =>
      machine.reportsOf(run).some((made) => made.kind === "usage" && made.usage.peakResidentKiB > 47_000),
    );
    machine.write("gate", "");
    deepEqual(await machine.ending(run), EXITED);
  });

  test("with the policy custom, the site's expression is the limit", async () => {
    const limit = "CGROUP_HARD_MEMORY_LIMIT_EXPR = MY.Memory + TARGET.RequestMemory";
    const machine = new Machine(`${knobs}CGROUP_MEMORY_LIMIT_POLICY = custom\n${limit}`);
    assertHeld(await machine.outcome(startLimited(machine, `exec ${hog} private 80`)), 62);
  });

  test("what a held job has printed is returned", async () => {
    const machine = new Machine(knobs);
    const access = new AccessPoint(machine);
    const run = startLimited(machine, `echo loading; exec ${hog} private 48`, { ShouldTransferFiles: "YES" });
    assertHeld(await machine.outcome(run));
    await access.publish(run);
    match(machine.read("out"), /^loading\n/);
  });

  test("the limit and the peak outlast the agent", async () => {
    const machine = new Machine(knobs);
    const run = startLimited(machine, `${hog} private 16; GATE=never exec ${hog} private 48`);
    await until(() => machine.record(run).includes("\npeak "));
    machine.configure(`${NO_CGROUP}CGROUP_MEMORY_LIMIT_POLICY = none`);
    machine.restart();
    const { usage } = await until(() => machine.reportsOf(run).find((report) => report.kind === "usage"));
    assertBetween(8, usage.peakResidentKiB / 1024, 24);
    machine.write("gate", "");
    assertHeld(await machine.outcome(run));
  });
}

export function testCgroups(hog: string, version: 1 | 2): void {
  const setting = ({ folders }: Cgroup, name: string): string =>
    readFileSync(`${folders[name.split(".")[0]]}/${name}`, "utf8").trim();

  test("the log says once that cgroups are in use", async () => {
    const machine = new Machine();
    await machine.outcome(startLimited(machine, "true"));
    equal(machine.logged.length, 1);
    match(machine.logged[0], new RegExp(`limited by a cgroup {"version":${version}`));
  });

  test("a greedy job is ended whole while there is no agent", async () => {
    const machine = new Machine();
    const run = startLimited(machine, `${AWAIT_GATE}; ${hog} private 48; sleep 90`);
    const job = await machine.pid();
    machine.runner.close();
    machine.write("gate", "");
    await until(() => !isAlive(job));
    machine.restart();
    assertHeld(await machine.outcome(run));
  });

  test("a job that ignores the death of its child is held all the same", async () => {
    const machine = new Machine();
    assertHeld(await machine.outcome(startLimited(machine, `${hog} private 48; exit 0`)));
  });

  test("CPU is weighed by the slot's cores", async () => {
    const machine = new Machine();
    const runs = [1, 4].map((Cpus) => startLimited(machine, AWAIT_GATE, {}, { Cpus }));
    const [small, large] = runs.map((run) =>
      setting(cgroupOf(machine, run), version === 1 ? "cpu.shares" : "cpu.weight"),
    );
    equal(Number(large), 4 * Number(small));
  });

  test("a job cannot have more processes than the knob allows", async () => {
    const machine = new Machine("KUNTUR_JOB_MAX_PROCESSES = 5");
    await machine.outcome(startLimited(machine, "for each in 1 2 3 4 5 6 7 8; do sleep 90 & echo $each; done"));
    equal(machine.read("out"), "1\n2\n3\n4\n");
  });

  test("a cgroup serves the next job unless the kernel has killed in it, and then none is left", async () => {
    const machine = new Machine();
    const used: Cgroup[] = [];
    for (const script of ["true", `${hog} private 48`, "true"]) {
      const run = startLimited(machine, script);
      used.push(cgroupOf(machine, run));
      equal((await machine.ending(run)).kind, script === "true" ? "exited" : "failed");
      machine.runner.release(run);
    }
    deepEqual(used[1], used[0]);
    ok(used[2].folders.memory !== used[0].folders.memory);
    await until(() => Object.values(used[0].folders).every((folder) => !existsSync(dirname(folder))));
  });

  test("orphans are found by their cgroup, even if they have shed their mark", async () => {
    const machine = new Machine();
    const run = startLimited(machine, `(setsid ${hog} unmarked 0 & echo $! >daemon); sleep 90`);
    await until(() => machine.read("out"));
    const [job, daemon] = [await machine.pid(), await machine.pid("daemon")];
    const shim = parentOf(job);
    machine.runner.close();
    for (const pid of [parentOf(shim), shim]) process.kill(pid, "SIGKILL");
    machine.restart();
    equal((await machine.ending(run)).kind, "lost");
    deepEqual([job, daemon].filter(isAlive), []);
  });

  test("the next agent removes the cgroups that have no record, and what runs in them", async () => {
    const machine = new Machine();
    const run = startLimited(machine, "sleep 90");
    const [job, { folders }] = [await machine.pid(), cgroupOf(machine, run)];
    rmSync(`${machine.root}/spool/runs/${run}`);
    machine.restart();
    await until(() => !isAlive(job) && !existsSync(dirname(folders.memory)));
  });
}
