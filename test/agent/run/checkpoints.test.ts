import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { AccessPoint } from "./access-point.ts";
import { AT_ONCE, AWAIT_GATE, Machine, until } from "./machine.ts";

const SUCCESS = { kind: "exited", exit: { kind: "code", code: 0 } };
const SANDBOXED = { ShouldTransferFiles: "YES", ClusterId: 1 };
const BY_EXIT = { ...SANDBOXED, WantFTOnCheckpoint: true, SuccessCheckpointExitCode: 85 };
const GENTLY = { reason: "vacated", graceSeconds: 30, returnStreams: false };

/** Counts to 3, with a checkpoint after each step, and waits for the gate within step 2. */
const COUNTER = `mkdir -p d; n=$(($(cat d/n 2>/dev/null || echo 0) + 1)); echo step $n
if [ $n = 2 ]; then echo 1 >$GATE.reached; ${AWAIT_GATE}; fi
echo $n >d/n; [ $n = 3 ] || exit 85`;
const STEPS = "step 1\nstep 2\nstep 3\n";

function pool() {
  const machine = new Machine();
  const access = new AccessPoint(machine);
  const finish = async (run) => {
    machine.write("gate", "");
    const ending = await machine.ending(run);
    await access.publish(run);
    return ending;
  };
  return { machine, access, finish };
}

test.each([false, true])(
  "the next run begins from the last checkpoint, streams and all (streamed: %s)",
  async (StreamOut) => {
    const { machine, finish } = pool();
    const job = { ...BY_EXIT, TransferCheckpoint: "d/n", StreamOut };
    const first = machine.script(COUNTER, job);
    await machine.pid("gate.reached");
    machine.runner.stop(first, AT_ONCE);
    await machine.outcome(first);
    const second = machine.script(COUNTER, job);
    expect(await finish(second)).toEqual(SUCCESS);
    expect(machine.read("out")).toBe(STEPS);
    expect(machine.reportsOf(second).findLast(({ kind }) => kind === "checkpoint")).toMatchObject({ count: 1 });
  },
);

test.each(["YES", "NO"])("a later agent goes on restarting the job (transfer: %s)", async (ShouldTransferFiles) => {
  const { machine, finish } = pool();
  const run = machine.script(COUNTER, { ...BY_EXIT, ShouldTransferFiles, TransferCheckpoint: "d" });
  await machine.pid("gate.reached");
  machine.restart();
  expect(await finish(run)).toEqual(SUCCESS);
  expect(machine.read("out")).toBe(STEPS);
  expect(machine.reportsOf(run).findLast(({ kind }) => kind === "checkpoint")).toMatchObject({ count: 2 });
});

test("the job starts again only once the access point has its checkpoint, whichever agent sends it", async () => {
  const { machine, access, finish } = pool();
  const body = `echo start >>$GATE.starts; [ -e n ] && exit; ${AWAIT_GATE}; touch n; exit 85`;
  const run = machine.script(body, BY_EXIT);
  await machine.pid();
  access.isUp = false;
  machine.write("gate", "");
  await until(() => access.refusals >= 2);
  machine.restart();
  await until(() => access.refusals >= 4);
  expect(machine.read("gate.starts")).toBe("start\n");
  access.isUp = true;
  expect(await finish(run)).toEqual(SUCCESS);
  expect(machine.read("gate.starts")).toBe("start\nstart\n");
});

test("a checkpoint that lacks a file holds the job, and the one before stays whole", async () => {
  const { machine, finish } = pool();
  const job = { ...BY_EXIT, TransferCheckpoint: "a, b" };
  const ending = await finish(
    machine.script("if [ -e a ]; then echo 2 >a; rm b; else echo 1 | tee a >b; fi; exit 85", job),
  );
  expect(ending).toMatchObject({
    hold: { code: 12, reason: expect.stringMatching(/\/b: .*transfer_checkpoint_files/) },
  });
  await finish(machine.script("cat a b", job));
  expect(machine.read("out")).toBe("1\n1\n");
});

test("a superseded run cannot replace its successor's checkpoint", async () => {
  const { machine, finish } = pool();
  const stale = machine.script(`${AWAIT_GATE}; echo stale >n; exit 85`, BY_EXIT);
  await machine.pid();
  await machine.outcome(machine.script("[ -e n ] && exit; echo fresh >n; exit 85", BY_EXIT));
  machine.write("gate", "");
  await until(() => machine.logged.some((line) => line.includes("retrying")));
  machine.runner.stop(stale, AT_ONCE);
  await machine.outcome(stale);
  await finish(machine.script("cat n", BY_EXIT));
  expect(machine.read("out")).toBe("fresh\n");
});

test("ON_EXIT_OR_EVICT keeps what an evicted job wrote, ahead of its inputs, unless it had to be killed", async () => {
  const { machine, finish } = pool();
  const job = { ...SANDBOXED, WhenToTransferOutput: "ON_EXIT_OR_EVICT", TransferInput: "state" };
  machine.write("state", "input\n", 0o666);
  const evict = async (word, order) => {
    const run = machine.script(`echo ${word} | tee -a state; echo 1 >$GATE.${word}; ${AWAIT_GATE}`, job);
    await machine.pid(`gate.${word}`);
    machine.runner.stop(run, order);
    expect(await machine.outcome(run)).toMatchObject({ ending: { kind: "stopped" }, staged: false });
    return machine.reportsOf(run).findLast(({ kind }) => kind === "checkpoint");
  };
  expect(await evict("gentle", GENTLY)).toMatchObject({ count: 1 });
  expect(await evict("killed", AT_ONCE)).toMatchObject({ count: 0, problem: expect.stringContaining("killed") });
  expect(machine.read("state")).toBe("input\n");
  await finish(machine.script("echo last", job));
  expect([machine.read("state"), machine.read("out")]).toEqual(["input\ngentle\n", "gentle\nlast\n"]);
});

test("a checkpoint at a URL replaces the one before, is restored whole, and is refused if it has changed", async () => {
  const { machine, finish } = pool();
  const store = `${machine.home}/store/ap_1.0_5`;
  const job = { ...BY_EXIT, GlobalJobId: "ap#1.0#5", CheckpointDestination: `file://${machine.home}/store` };
  const first = machine.script(COUNTER, job);
  await machine.pid("gate.reached");
  machine.runner.stop(first, AT_ONCE);
  await machine.outcome(first);
  expect(readFileSync(`${store}/0000/d/n`, "utf8")).toBe("1\n");

  writeFileSync(`${store}/0000/d/n`, "2\n");
  const refusal = { hold: { code: 13, reason: expect.stringContaining("not the file that was saved") } };
  expect(await machine.ending(machine.script(COUNTER, job))).toMatchObject(refusal);
  writeFileSync(`${store}/0000/d/n`, "1\n");
  expect(await finish(machine.script(COUNTER, job))).toEqual(SUCCESS);
  expect([machine.read("out"), readdirSync(store)]).toEqual([STEPS, ["0001"]]);
});
