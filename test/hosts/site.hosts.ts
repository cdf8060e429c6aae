import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { eventually, readOrEmpty } from "../support/hosts.ts";
import { SCRATCH_MIB, Site } from "./site.ts";

const MAX_GROWTH_MIB = 100;

let site;
beforeAll(async () => {
  site = await new Site().start();
});

test("running jobs go on through a takeover", async () => {
  const [host] = site.accessPoints;
  const gate = join(host.folder, "gate");
  writeFileSync(join(host.home, "wait.sh"), `#!/bin/sh\nuntil [ -e ${gate} ]; do sleep 0.5; done\necho waited\n`);
  const cluster = await host.submit("executable = wait.sh\noutput = wait.$(Process)\nlog = wait.log\nqueue 6");
  await eventually(() => host.read("wait.log").match(/^001/gm)?.length === 6, "the jobs to start");
  const jobPids = () => site.machines.flatMap((machine) => machine.pids(/wait\.sh/));
  const before = jobPids();
  const leader = await eventually(() => site.leader(), "a leader");
  const crashedMs = Date.now();
  const powerOn = await leader.crash();
  await host.finished(await host.submit("executable = /bin/true\nqueue"), "ExitCode");
  console.log(`a new job had run ${((Date.now() - crashedMs) / 1000).toFixed(1)} s after the leader's host crashed`);
  expect(before.filter((pid) => jobPids().includes(pid))).toHaveLength(6);
  writeFileSync(gate, "");
  for (let proc = 0; proc < 6; proc++) {
    expect(await host.finished(`${cluster}.${proc}`, "ExitCode", "NumJobStarts")).toBe("0 1");
    expect(host.read(`wait.${proc}`)).toBe("waited\n");
  }
  await powerOn();
});

test(`1 GiB crosses hosts and returns intact, and no daemon grows by ${MAX_GROWTH_MIB} MiB`, async () => {
  const [[host], [machine]] = [site.accessPoints, site.machines];
  const there = `requirements = Machine == "${machine.name}"`;
  const [sent, returned] = ["big.in", "big.out"].map((name) => join(host.home, name));
  execFileSync("dd", ["if=/dev/urandom", `of=${sent}`, "bs=1M", "count=1024", "status=none"]);
  machine.scratch.resize(1100);
  // So that the helpers exist, and what they need to start does not count as growth.
  await host.finished(await host.submit(`executable = /bin/true\n${there}\nqueue`), "ExitCode");
  const daemons = [host, machine, await site.leader()].flatMap((each) => each.pids(/daemon\.cjs|user-helper/));
  const gauges = daemons.map(memoryGauge);
  const beganMs = Date.now();
  const files = "transfer_input_files = big.in\ntransfer_output_files = big.out";
  const job = await host.submit(`executable = /bin/mv\narguments = big.in big.out\n${files}\n${there}\nqueue`);
  const isOver = () => {
    for (const gauge of gauges) gauge.read();
    return readdirSync(host.home).includes("big.out");
  };
  await eventually(isOver, "the file to return", { seconds: 600 });
  const growths = gauges.map((gauge) => gauge.read());
  console.log(
    `in ${((Date.now() - beganMs) / 1000).toFixed(0)} s; ${growths.map(({ name, mib }) => `${name} +${mib} MiB`).join(", ")}`,
  );
  expect(await host.finished(job, "ExitCode", "NumJobStarts")).toBe("0 1");
  execFileSync("cmp", [sent, returned]);
  expect(growths.filter(({ name }) => name === host.user)).toHaveLength(2);
  expect(growths.filter(({ mib }) => mib > MAX_GROWTH_MIB)).toEqual([]);
  for (const path of [sent, returned]) rmSync(path);
  await eventually(() => site.runs().length === 0, "the sandbox to go");
  machine.scratch.resize(SCRATCH_MIB);
});

test("a job from another UID_DOMAIN runs as a guest, and its output is its owner's", async () => {
  const host = await site.addAccessPoint("guest", "alice", "elsewhere.test");
  const job = await host.submit("executable = /usr/bin/id\noutput = id\nqueue");
  expect(await host.finished(job, "User", "ExitCode")).toBe("alice@elsewhere.test 0");
  expect(host.read("id")).toMatch(/^uid=(\d+\(guest\d+\)) gid=\1 groups=\1\n$/);
  expect(execFileSync("stat", ["-c", "%U", join(host.home, "id")], { encoding: "utf8" })).toBe("alice\n");
});

test("no job has root's group", async () => {
  const [host] = site.accessPoints;
  const [carol, dave] = ["carol", "dave"].map((user) => host.house(user));
  expect(execFileSync("id", ["-G", "carol"], { encoding: "utf8" })).toBe("61003 0\n");
  const description = "executable = /usr/bin/id\narguments = -G\noutput = groups\nqueue";
  await host.finished(await host.submit(description, carol), "ExitCode");
  expect(readOrEmpty(join(carol.home, "groups"))).toBe("61003\n");
  const job = await host.submit(description, dave);
  const reason = await eventually(() => host.output(["q", "-hold", job, "-af", "HoldReason"]), "the hold");
  expect(reason).toContain("Jobs do not run as root or in its group");
});

/** Goes by the kernel's high-water mark, so no peak is missed. A helper may end when idle, and keeps its last reading. */
function memoryGauge(pid) {
  const kibOf = (field) => Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readOrEmpty(`/proc/${pid}/status`))?.[1] ?? 0);
  const [, name] = /\.cjs\0(\w+)/.exec(readFileSync(`/proc/${pid}/cmdline`, "utf8"));
  writeFileSync(`/proc/${pid}/clear_refs`, "5");
  const beforeKiB = kibOf("VmRSS");
  let peakKiB = beforeKiB;
  return {
    read() {
      peakKiB = Math.max(peakKiB, kibOf("VmHWM"));
      return { name, mib: Math.ceil((peakKiB - beforeKiB) / 1024) };
    },
  };
}
