import { join } from "node:path";
import { expect, test } from "vitest";
import { Disk, eventually, Host } from "../support/hosts.ts";
import { COMMON_KNOBS } from "./site.ts";

test("a full SQLite spool refuses submits clearly, loses no job, and recovers by itself", async () => {
  const host = new Host("alone");
  const spool = new Disk(join(host.folder, "spool"), 64);
  host.house("alice");
  const DAEMON_LIST = "MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD";
  host.configure({ ...COMMON_KNOBS, COLLECTOR_HOST: host.address, DAEMON_LIST });
  await host.startMaster();
  await eventually(async () => (await host.run(["q"])).status === 0, "the pool");
  const early = await host.submit("executable = /bin/sleep\narguments = 2\nlog = log\nqueue 12");
  await eventually(() => host.read("log").includes("\n001"), "a job to start");
  const makeRoom = spool.fill();
  const refusal = () => host.submit("executable = /bin/true\nlog = log\nqueue").then(() => false, String);
  expect(await eventually(refusal, "a refusal")).toMatch(/SPOOL|spool/);
  makeRoom();
  await eventually(async () => !(await refusal()), "a submit to be taken");
  await eventually(async () => (await host.output(["q", "-allusers", "-af", "ProcId"])) === "", "the queue to empty");
  expect(await host.output(["history", early, "-af", "ExitCode"])).toBe(Array(12).fill(0).join("\n"));
  const count = (number) => host.read("log").match(new RegExp(`^${number} `, "gm")).length;
  expect(count("005")).toBe(count("000"));
});
