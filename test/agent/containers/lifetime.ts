// What must hold of a job in a container, whichever runtime has started it.
import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { readProcessFile } from "../../../src/agent/linux/shim/processes.ts";
import type { RunId } from "../../../src/core/queue/outcome.ts";
import type { AdRecord } from "../../../src/languages/classad/index.ts";
import { joinQuotedWords } from "../../../src/languages/submit/quoting.ts";
import { AT_ONCE, AWAIT_GATE, isAlive, type Machine, OWNER, until } from "../run/machine.ts";

export const exited = (code: number) => ({ kind: "exited", exit: { kind: "code", code } });
export const held = (code: number, reason: RegExp) => ({
  kind: "failed",
  hold: { code, reason: expect.stringMatching(reason) },
});

/** A container has pids of its own, so the job's processes are known by a variable. */
function processesOf(machine: Machine): number[] {
  const pids = readdirSync("/proc").map(Number).filter(Boolean);
  return pids.filter((pid) => isAlive(pid) && readProcessFile(pid, "environ").includes(`GATE=${machine.home}/`));
}

export function testLifetime(newMachine: () => Machine, image: () => AdRecord): void {
  async function startWaiting(machine: Machine, order = {}): Promise<RunId> {
    const run = machine.script(`trap 'exit 9' TERM\n(sleep 600 &)\necho >ready\n${AWAIT_GATE}\nexit 4`, image(), order);
    await until(() => machine.read("ready") && machine.reportsOf(run).length > 0);
    expect(processesOf(machine).length).toBeGreaterThan(1);
    return run;
  }

  test("account, folder, arguments, variables, streams and exit code pass through exactly", async () => {
    const machine = newMachine();
    const words = ["--rm", "a b", "$(id)", "", "it's"];
    const value = 'a,b "c" $HOME `id` \\n';
    machine.write("in", "from stdin\n");
    const run = machine.script(`id -u; pwd; printf '[%s]' "$@" "$ODD"; cat; echo oops >&2; exit 255`, {
      ...image(),
      In: "in",
      Arguments: joinQuotedWords(words),
      Environment: joinQuotedWords([`ODD=${value}`, "APPTAINER_BIND=/absent", "DOCKER_HOST=absent"]),
    });
    expect(await machine.ending(run)).toEqual(exited(255));
    expect(machine.read("out")).toBe(`${OWNER.uid}\n${machine.home}\n[${[...words, value].join("][")}]from stdin\n`);
    expect(machine.read("err")).toBe("oops\n");
  });

  test("death by a signal is not taken for an exit code", async () => {
    const machine = newMachine();
    const ending = await machine.ending(machine.script("kill -USR1 $$", image()));
    expect(ending).toMatchObject({ kind: "exited", exit: { kind: "signal", signal: 10 } });
  });

  test("an executable that the image lacks holds the job", async () => {
    const machine = newMachine();
    const run = machine.start({ ...image(), Cmd: "/opt/absent", TransferExecutable: false });
    expect(await machine.ending(run)).toMatchObject(held(6, /'\/opt\/absent' in the image .*: No such file/));
  });

  test("a suspended job stands still, and then gets its kill signal", async () => {
    const machine = newMachine();
    const run = await startWaiting(machine);
    machine.runner.suspend(run);
    // A shell that waits for a stopped child of vfork is in state D.
    await until(() => processesOf(machine).every((pid) => /\) [TD] /.test(readProcessFile(pid, "stat"))));
    machine.runner.stop(run, { ...AT_ONCE, graceSeconds: 600 });
    expect(await machine.ending(run)).toEqual({ kind: "stopped", reason: "removed" });
    expect(machine.record(run)).toMatch(new RegExp(`^exit \\d+ stop ${9 << 8} `, "m"));
    expect(processesOf(machine)).toEqual([]);
  });

  test("the next agent adopts the job", async () => {
    const machine = newMachine();
    const run = await startWaiting(machine);
    machine.restart();
    machine.write("gate", "");
    expect(await machine.ending(run)).toEqual(exited(4));
    expect(processesOf(machine)).toEqual([]);
  });

  test.each(["a removal", "the end of the lease", "the shim's death"])("%s leaves no process", async (cause) => {
    const machine = newMachine();
    const renewals = setInterval(() => machine.runner.renewLease(), 100);
    const run = await startWaiting(machine, { leaseSeconds: cause.endsWith("lease") ? 4 : 0 });
    clearInterval(renewals);
    if (cause === "a removal") machine.runner.stop(run, AT_ONCE);
    if (cause.endsWith("death")) process.kill(Number(/^shim (\d+)/m.exec(machine.record(run))?.[1]), "SIGKILL");
    expect((await machine.ending(run)).kind).toBe(cause === "a removal" ? "stopped" : "lost");
    await until(() => processesOf(machine).length === 0);
  });

  test("a job is held for going over its memory", async () => {
    const machine = newMachine();
    const hog = `s=0123456789; for i in ${"1 ".repeat(24)}; do s=$s$s; done\n${AWAIT_GATE}`;
    const { ending, usage } = await machine.outcome(machine.script(hog, image(), { machine: { Memory: 128 } }));
    expect(ending).toMatchObject(held(34, /memory limit of 128 MiB/));
    expect(usage.peakResidentKiB).toBeGreaterThan(128 * 1024);
  });
}
