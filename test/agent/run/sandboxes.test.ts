import { existsSync } from "node:fs";
import { join } from "node:path";
import { type Duplex, PassThrough } from "node:stream";
import { expect, test } from "vitest";
import { UserError } from "../../../src/base/errors.ts";
import { AccessPoint } from "./access-point.ts";
import { AT_ONCE, AWAIT_GATE, isAlive, Machine, OWNER, until } from "./machine.ts";

const SANDBOXED = { ShouldTransferFiles: "YES" };
const SUCCESS = { kind: "exited", exit: { kind: "code", code: 0 } };

function pool() {
  const machine = new Machine();
  return { machine, access: new AccessPoint(machine) };
}

test("a job from another file system domain runs on copies, and its output is staged", async () => {
  const { machine, access } = pool();
  machine.write("data", "input\n");
  machine.write("in", "stdin\n");
  const job = { ShouldTransferFiles: "IF_NEEDED", FileSystemDomain: "far.test", TransferInput: "data", In: "in" };
  const run = machine.script("cat data - >result; pwd; id -u >&2", job);
  const { usage, ...outcome } = await machine.outcome(run);
  expect(outcome).toEqual({ ending: SUCCESS, staged: true, receipt: expect.any(String) });
  expect(Math.min(usage.bytesReceived, usage.bytesSent, usage.diskKiB)).toBeGreaterThan(0);
  expect(existsSync(join(machine.home, "result"))).toBe(false);
  await access.publish(run);
  const expected = ["input\nstdin\n", `${machine.execute}/run_${run}\n`, `${OWNER.uid}\n`];
  expect(["result", "out", "err"].map((name) => machine.read(name))).toEqual(expected);
  machine.runner.release(run);
  await until(() => machine.leftovers().length === 0);
});

test.each([
  [{ TransferInput: "absent" }, 13],
  [{ Cmd: "absent" }, 13],
  [{ TransferOutput: "absent" }, 12],
])("a missing file holds the job: %j", async (job, code) => {
  const { machine } = pool();
  const ending = await machine.ending(machine.script("true", { ...SANDBOXED, ...job }));
  expect(ending).toEqual({ kind: "failed", hold: { code, subcode: 2, reason: expect.stringContaining("absent") } });
});

test("both transfers wait out a restart of the access point", async () => {
  const { machine, access } = pool();
  access.isUp = false;
  const run = machine.script(AWAIT_GATE, SANDBOXED);
  await until(() => access.refusals >= 2);
  access.isUp = true;
  await machine.pid();
  access.isUp = false;
  access.refusals = 0;
  machine.write("gate", "");
  await until(() => access.refusals >= 2);
  access.isUp = true;
  expect(await machine.outcome(run)).toMatchObject({ ending: SUCCESS, staged: true });
});

test("a transfer is given up when its access point is away for the lease, though the manager is there", async () => {
  const { machine, access } = pool();
  access.isUp = false;
  const renewing = setInterval(() => machine.runner.renewLease(), 20);
  const ending = await machine.ending(machine.script("true", SANDBOXED, { leaseSeconds: 0.2 }));
  clearInterval(renewing);
  expect(ending).toEqual({ kind: "lost", reason: expect.stringContaining("lease") });
});

test("a superseded run is given up at the first try", async () => {
  const machine = new Machine();
  let dials = 0;
  machine.dial = () => Promise.reject(new UserError({ code: "superseded", problem: `refusal ${++dials}` }));
  const ending = await machine.ending(machine.script("true", SANDBOXED));
  expect(ending).toEqual({ kind: "lost", reason: expect.stringContaining("refusal 1") });
});

test.each<[string, () => Promise<Duplex>]>([
  ["is down", () => Promise.reject(new Error("down"))],
  ["does not pick up", () => new Promise(() => {})],
  ["says nothing", async () => Object.assign(new PassThrough(), { _transform: () => {} })],
])("a stop ends a run whose access point %s", async (_, dial) => {
  const machine = new Machine();
  let dials = 0;
  machine.dial = () => {
    dials++;
    return dial();
  };
  const run = machine.script("true", SANDBOXED);
  await until(() => dials);
  machine.runner.stop(run, AT_ONCE);
  expect(await machine.outcome(run)).toMatchObject({ ending: { kind: "stopped" }, staged: false });
});

test("a stopped job's streams return if that is asked for, but not its other files", async () => {
  const { machine, access } = pool();
  const run = machine.script(`echo halfway; touch partial; echo $$ >${machine.home}/ready; ${AWAIT_GATE}`, SANDBOXED);
  await machine.pid("ready");
  machine.runner.stop(run, { ...AT_ONCE, returnStreams: true });
  expect(await machine.outcome(run)).toMatchObject({ ending: { kind: "stopped" }, staged: true });
  await access.publish(run);
  expect([machine.read("out"), existsSync(join(machine.home, "partial"))]).toEqual(["halfway\n", false]);
});

test("a job that exits while no agent runs has its output staged by the next, once", async () => {
  const { machine, access } = pool();
  const run = machine.script(`${AWAIT_GATE}; echo late >result`, SANDBOXED);
  const job = await machine.pid();
  machine.runner.close();
  machine.write("gate", "");
  await until(() => !isAlive(job));
  machine.restart();
  const outcome = await machine.outcome(run);
  expect(outcome).toMatchObject({ ending: SUCCESS, staged: true });
  access.isUp = false;
  machine.restart();
  expect(await machine.outcome(run)).toEqual(outcome);
  await access.publish(run);
  expect(machine.read("result")).toBe("late\n");
});

test("streamed output arrives while the job runs, and whole across a restart of the agent", async () => {
  const { machine, access } = pool();
  const run = machine.script(`echo first; ${AWAIT_GATE}; echo last`, { ...SANDBOXED, StreamOut: true });
  await until(() => machine.read("out") === "first\n");
  machine.restart();
  await until(() => machine.reportsOf(run).length);
  machine.write("gate", "");
  expect(await machine.ending(run)).toEqual(SUCCESS);
  await access.publish(run);
  expect(machine.read("out")).toBe("first\nlast\n");
});

test("the code that counts as success can refer to the job's other attributes", async () => {
  const { machine } = pool();
  const rule = { WhenToTransferOutput: "ON_SUCCESS", JobSuccessExitCode: { expr: "Good" }, Good: 3 };
  const run = machine.script("exit 3", { ...SANDBOXED, ...rule, TransferOutput: "absent" });
  expect(await machine.ending(run)).toMatchObject({ hold: { reason: expect.stringContaining("absent") } });
});
