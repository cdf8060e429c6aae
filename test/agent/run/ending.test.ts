import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { AT_ONCE, AWAIT_GATE, isAlive, Machine, parentOf, until } from "./machine.ts";

const STOPPED = { kind: "stopped", reason: "removed" };
const GENTLY = { ...AT_ONCE, graceSeconds: 600 };

describe("descendants", () => {
  const KINDS = ["child", "daemon", "scrubbed"];
  const LINGERERS = `./linger child &\n(trap '' TERM; setsid ./linger daemon &)\n(env -i setsid ./linger scrubbed &)`;

  test.each(["exit", "stop"])("die with their job, however they hide: %s", async (how) => {
    const machine = new Machine();
    machine.write("linger", '#!/bin/sh\necho $$ >"$1"; exec /bin/sleep 90');
    const run = machine.script(`${LINGERERS}\n${AWAIT_GATE}`);
    const pids = await Promise.all(KINDS.map((kind) => machine.pid(kind)));
    const shim = parentOf(await machine.pid());
    if (how === "stop") machine.runner.stop(run, GENTLY);
    else machine.write("gate", "");
    expect((await machine.ending(run)).kind).toBe(how === "stop" ? "stopped" : "exited");
    expect(pids.filter(isAlive)).toEqual([]);
    await until(() => !isAlive(shim));
  });

  test("die even while each forks a successor into a new session", async () => {
    const machine = new Machine();
    machine.write("hop", '#!/bin/sh\necho $$ >>hops; [ "$1" -gt 0 ] && setsid ./hop $(($1 - 1)) &');
    const run = machine.script(`./hop 5000; ./hop 5000; ${AWAIT_GATE}`);
    const hops = () => machine.read("hops").trim().split("\n").map(Number);
    await until(() => hops().length > 20);
    machine.runner.stop(run, AT_ONCE);
    expect(await machine.ending(run)).toEqual(STOPPED);
    expect(hops().length).toBeLessThan(5000);
    expect(hops().slice(-10).filter(isAlive)).toEqual([]);
  });
});

describe("a stop", () => {
  test("sends the job's own kill signal, and counts even if the job then exits with 0", async () => {
    const machine = new Machine();
    const run = machine.script(`trap 'echo saved; exit 0' USR2; echo ready; ${AWAIT_GATE}`, { KillSig: "SIGUSR2" });
    await until(() => machine.read("out"));
    machine.runner.stop(run, GENTLY);
    expect(await machine.ending(run)).toEqual(STOPPED);
    expect(machine.read("out")).toBe("ready\nsaved\n");
  });

  test.each([
    ["remove", "USR1"],
    ["hold", "HUP"],
    [undefined, "USR2"],
  ] as const)("for the cause %s sends %s", async (cause, signal) => {
    const machine = new Machine();
    const traps = 'for name in USR1 USR2 HUP; do trap "echo $name; exit" $name; done';
    const signals = { KillSig: "SIGUSR2", RemoveKillSig: "SIGUSR1", HoldKillSig: 1 };
    const run = machine.script(`${traps}; echo ready; ${AWAIT_GATE}`, signals);
    await until(() => machine.read("out"));
    machine.runner.stop(run, { ...GENTLY, cause });
    await machine.ending(run);
    expect(machine.read("out")).toBe(`ready\n${signal}\n`);
  });

  test("can have its grace shortened by a second one", async () => {
    const machine = new Machine();
    const run = machine.script(`trap 'echo deaf' TERM; echo ready; ${AWAIT_GATE}`);
    await until(() => machine.read("out"));
    machine.runner.stop(run, GENTLY);
    await until(() => machine.read("out").includes("deaf"));
    machine.runner.stop(run, { ...AT_ONCE, reason: "again", graceSeconds: 0.1 });
    expect(await machine.ending(run)).toEqual(STOPPED);
    expect(machine.read("out")).toBe("ready\ndeaf\n");
  });

  test("ends a run however soon it comes", async () => {
    const machine = new Machine();
    for (let turns = 0; turns < 30; turns++) {
      const run = machine.start({ Cmd: "/bin/sleep", Args: "90" });
      for (let turn = 0; turn < turns * turns; turn++) await new Promise(setImmediate);
      machine.runner.stop(run, GENTLY);
      expect(await machine.ending(run)).toEqual(STOPPED);
    }
  });

  test("ends a job that hangs while opening its input", async () => {
    const machine = new Machine();
    execFileSync("mkfifo", [join(machine.home, "pipe")]);
    const run = machine.start({ Cmd: "/bin/cat", In: "pipe" });
    await until(() => machine.record(run).includes("\nshim "));
    machine.runner.stop(run, GENTLY);
    expect(await machine.ending(run)).toEqual(STOPPED);
    expect(machine.reportsOf(run)).toHaveLength(1);
  });

  test("does not take away the result of a job that has exited", async () => {
    const machine = new Machine();
    const run = machine.script(`${AWAIT_GATE}; exit 4`);
    const job = await machine.pid();
    const shim = parentOf(job);
    process.kill(shim, "SIGSTOP");
    machine.write("gate", "");
    await until(() => !isAlive(job));
    machine.runner.stop(run, AT_ONCE);
    process.kill(shim, "SIGCONT");
    expect(await machine.ending(run)).toEqual({ kind: "exited", exit: { kind: "code", code: 4 } });
  });

  test("of an unknown run does nothing", () => {
    expect(() => new Machine().runner.stop("9-9", AT_ONCE)).not.toThrow();
  });
});

describe("the lease", () => {
  test("keeps a job alive while it is renewed, and ends it after", async () => {
    const machine = new Machine();
    const run = machine.script("sleep 5; echo outlived; sleep 90", {}, { leaseSeconds: 4 });
    await until(() => {
      machine.runner.renewLease();
      return machine.read("out");
    });
    expect(await machine.ending(run)).toEqual({ kind: "lost", reason: expect.stringContaining("lease") });
  });
});

describe("usage", () => {
  test("is reported while the job runs, and in the end counts a daemon's CPU time", async () => {
    const machine = new Machine();
    const spin = `(setsid sh -c 'while :; do :; done' &)`;
    const run = machine.script(`head -c 300000 /dev/urandom >$TMPDIR/data; ${spin}; ${AWAIT_GATE}`);
    const { usage } = await until(() =>
      machine
        .reportsOf(run)
        .find((report) => report.kind === "usage" && report.usage.userSeconds > 0 && report.usage.diskKiB > 290),
    );
    expect(usage.userSeconds).toBeGreaterThan(0);
    expect(usage.peakResidentKiB).toBeGreaterThan(100);
    expect(usage.diskKiB).toBeGreaterThan(290);
    machine.write("gate", "");
    expect((await machine.outcome(run)).usage.userSeconds).toBeGreaterThan(usage.userSeconds * 0.9);
  });
});
