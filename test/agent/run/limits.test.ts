import { execFileSync, spawnSync } from "node:child_process";
import { chmodSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { childOf } from "../../../src/agent/linux/cgroups/cgroup.ts";
import { JobCgroups, prepareParent } from "../../../src/agent/linux/cgroups/job-cgroups.ts";
import { ownCgroup } from "../../../src/agent/linux/cgroups/membership.ts";
import { minorsToHide } from "../../../src/agent/run/confinement.ts";
import { isNews } from "../../../src/agent/run/usage.ts";
import { silentLog } from "../../../src/base/log.ts";
import { isWritable } from "../../../src/os/system.ts";
import { lacks } from "../../support/needs.ts";
import { cgroupOf, NO_CGROUP, startLimited, testCgroups, testMemoryLimits } from "./limits.ts";
import { Machine } from "./machine.ts";

const folder = mkdtempSync(join(tmpdir(), "kuntur-hog-"));
const hog = join(folder, "hog");
const hasV1 = (["memory", "cpu", "pids", "devices"] as const).every((name) =>
  isWritable(ownCgroup(name)?.folder ?? ""),
);

beforeAll(() => {
  chmodSync(folder, 0o755);
  execFileSync("cc", ["-pthread", "-o", hog, join(import.meta.dirname, "hog.c")]);
});
afterAll(() => rmSync(folder, { recursive: true }));

describe("by sampling", () => {
  testMemoryLimits(hog, NO_CGROUP);

  test("an empty BASE_CGROUP means no cgroup, and the log says so", () => {
    const machine = new Machine(NO_CGROUP);
    expect(cgroupOf(machine, startLimited(machine, "true"))).toBeUndefined();
    expect(machine.logged).toEqual([expect.stringMatching(/by sampling.*BASE_CGROUP is empty/)]);
  });
});

describe.skipIf(lacks("cgroup v1", hasV1))("with cgroup v1", () => {
  testMemoryLimits(hog, "");
  testCgroups(hog, 1);

  test("a hidden GPU cannot be opened", () => {
    const cgroups = new JobCgroups(childOf(prepareParent(process.pid, true), basename(folder)), silentLog);
    const cgroup = cgroups.take({ deniesSwap: true, cpus: 1, hiddenGpus: [201] });
    const script = "echo $$ >$0/tasks; mknod nvidia200 c 195 200; mknod nvidia201 c 195 201; ls -d nvidia*";
    const { stdout } = spawnSync("sh", ["-c", script, cgroup.folders.devices], { cwd: folder, encoding: "utf8" });
    cgroups.giveBack(cgroup, false);
    cgroups.close();
    expect(stdout).toBe("nvidia200\n");
  });
});

test.each([
  [[], [0, 3]],
  [["GPU-1A2B"], [3]],
  [["GPU-1a2b", "CUDA1"], []],
])("a job that has the GPUs %j is denied the devices %j", (assigned, minors) => {
  const installed = [
    { uuid: "GPU-1a2b-ffff", minor: 0 },
    { uuid: "GPU-9c8d-ffff", minor: 3 },
  ];
  expect(minorsToHide(assigned, installed)).toEqual(minors);
});

test.each([
  ["a leap", 100, 120, 0, true],
  ["a creep, at first", 100, 103, 1000, false],
  ["a creep, after some seconds", 100, 103, 6000, true],
  ["outgrowing the slot", 1023.9, 1024.1, 0, true],
  ["no growth", 2000, 2000, 60_000, false],
])("whether the agent hears at once of %s", (_what, reportedMiB, usedMiB, silentMs, expected) => {
  expect(isNews(1024 * reportedMiB, 1024 * usedMiB, silentMs, 1024)).toBe(expected);
});
