import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { AT_ONCE, Machine, until } from "./machine.ts";

const EXITED = { kind: "exited", exit: { kind: "code", code: 0 } };

function isStopped(pid: number): boolean {
  return /\) T /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
}

test("a suspension reaches daemons, can be repeated, and is lifted by the next agent", async () => {
  const machine = new Machine();
  const run = machine.script("(setsid sh -c 'echo $$ >daemon; exec sleep 90' &); sleep 90 & echo $! >child; wait");
  const pids = await Promise.all(["pid", "daemon", "child"].map((name) => machine.pid(name)));
  machine.runner.suspend(run);
  await until(() => pids.every(isStopped));
  await until(() => machine.runner.countProcesses(run) === pids.length);

  machine.restart();
  machine.runner.suspend(run);
  await until(() => machine.reportsOf(run).length > 0);
  expect(pids.filter(isStopped)).toEqual(pids);

  machine.runner.resume(run);
  await until(() => !pids.some(isStopped));
});

test("a job that is suspended before its launch starts, stands still, and can then finish", async () => {
  const machine = new Machine();
  // A shell that is caught in vfork waits for its stopped child, and never shows as stopped itself.
  const run = machine.script("while [ ! -e $GATE ]; do :; done");
  machine.runner.suspend(run);
  const job = Number(await until(() => /^start \d+ (\d+)/m.exec(machine.record(run))?.[1]));
  await until(() => isStopped(job));
  machine.write("gate", "");
  machine.runner.resume(run);
  expect(await machine.ending(run)).toEqual(EXITED);
});

test("a stop wakes a suspended job, so that it can use its grace", async () => {
  const machine = new Machine();
  const run = machine.script("trap 'echo saved; exit' TERM; sleep 90 & echo ready; wait");
  await until(() => machine.read("out"));
  const job = await machine.pid();
  machine.runner.suspend(run);
  await until(() => isStopped(job));
  machine.runner.stop(run, { ...AT_ONCE, graceSeconds: 600 });
  machine.runner.resume(run);
  machine.runner.suspend(run);
  expect((await machine.ending(run)).kind).toBe("stopped");
  expect(machine.read("out")).toBe("ready\nsaved\n");
});
