import { execFileSync } from "node:child_process";
import {
  chmodSync,
  chownSync,
  existsSync,
  linkSync,
  readFileSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { type Account, accountByName } from "../../src/os/system.ts";
import { forAccount, Helper } from "../../src/transfer/for-account.ts";
import { lacks } from "../support/needs.ts";
import { ME, readTree, scratchFolder, startRun, writeTree } from "./fixture.ts";

const NOBODY = ME.uid === 0 ? accountByName("nobody") : undefined;
const MIB = 1 << 20;

async function startRunAs(account: Account, ...[ad, home]: Parameters<typeof startRun>) {
  const run = await startRun(ad, home, account);
  chmodSync(run.root, 0o755);
  chownSync(run.iwd, account.uid, account.gid);
  return run;
}

function helperPids(): number[] {
  const children = readFileSync(`/proc/${process.pid}/task/${process.pid}/children`, "utf8").split(" ");
  return children.filter(Boolean).map(Number);
}

function peakMiB(pid: number): number {
  return Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) / 1024;
}

describe.each(NOBODY ? [ME, NOBODY] : [ME])("as $name", (account) => {
  const { sandbox } = forAccount(account);

  test("a sandbox is made for its user alone, and only once", async () => {
    const folder = `${scratchFolder()}/sandbox`;
    await sandbox.create(folder, { ".job.ad": "A = 1\n" });
    expect(readTree(folder)).toEqual({ ".job.ad": "A = 1\n" });
    expect(statSync(folder)).toMatchObject({ uid: account.uid, mode: 0o40700 });
    await expect(sandbox.create(folder, {})).rejects.toThrow(/EEXIST/);
  });

  test("a sandbox that was only half made, as on a full disk, can be removed", async () => {
    const parent = scratchFolder();
    chmodSync(parent, 0o755);
    const folder = `${parent}/sandbox`;
    await expect(sandbox.create(folder, { ".job.ad": "A = 1\n", "no/room": "" })).rejects.toThrow();
    await sandbox.remove(folder);
    expect(existsSync(folder)).toBe(false);
  });

  test("removal copes with locked, very deep and oddly named trees, and follows no link", async () => {
    const run = await startRunAs(account, {}, { kept: "k" });
    const script = `mkdir -p locked/inner; touch locked/inner/f "$(printf '\\377')"; chmod 500 locked/inner; chmod 0 locked
      (for i in $(seq 30); do mkdir ${"d".repeat(200)}; cd -P ${"d".repeat(200)}; done); chmod 500 .`;
    symlinkSync(run.iwd, `${run.folder}/link`);
    execFileSync("bash", ["-ec", script], { cwd: run.folder, uid: account.uid, gid: account.gid });
    await sandbox.remove(run.folder);
    await sandbox.remove(run.folder);
    expect([existsSync(run.folder), readTree(run.iwd)]).toEqual([false, { kept: "k" }]);
  });

  test("disk usage counts a file with two names once", async () => {
    const run = await startRunAs(account, {});
    writeTree(run.folder, { "d/data": "x".repeat(MIB) });
    linkSync(`${run.folder}/d/data`, `${run.folder}/again`);
    expect(Math.round((await sandbox.diskUsage(run.folder)).kiB / 1024)).toBe(1);
  });

  test("a large file goes there and back in flat memory", async () => {
    const run = await startRunAs(account, {
      TransferInput: "big",
      TransferOutput: "big",
      TransferOutputRemaps: "big=back",
    });
    writeFileSync(`${run.iwd}/big`, "start");
    truncateSync(`${run.iwd}/big`, 256 * MIB);
    await sandbox.diskUsage(run.folder);
    const pids = [process.pid, ...helperPids()];
    const before = pids.map(peakMiB);
    expect(await run.complete({})).toBeUndefined();
    execFileSync("cmp", ["big", "back"], { cwd: run.iwd });
    expect(Math.max(...pids.map((pid, at) => peakMiB(pid) - (before[at] ?? 0)))).toBeLessThan(160);
  });

  test("following streams stops on the signal", async () => {
    const run = await startRunAs(account, { Out: "out", StreamOut: true });
    const inputs = await run.fetch();
    writeTree(run.folder, { _condor_stdout: "text" });
    const ended = new AbortController();
    const following = sandbox.followStreams(run.folder, inputs, run.dial(), ended.signal);
    await vi.waitUntil(() => readTree(run.iwd).out === "text", 20_000);
    ended.abort();
    expect([await following, await run.served[1]?.outcome]).toEqual([undefined, undefined]);
  });

  test("a channel that breaks in mid-file rejects at both ends", async () => {
    const run = await startRunAs(account, { TransferInput: "big" }, { big: "x".repeat(16 * MIB) });
    const channel = run.dial();
    const fetching = sandbox.fetchInputs(run.folder, run.files.job, channel);
    channel.once("data", () => channel.destroy());
    await expect(fetching).rejects.toThrow(/broke off/);
    expect(await run.served[0]?.outcome).toBeInstanceOf(Error);
  });
});

describe.skipIf(lacks("root", NOBODY))("a helper", () => {
  const nobody = NOBODY as Account;

  test("writes files and logs that belong to its user", async () => {
    const run = await startRunAs(nobody, { Cmd: "job", Out: "out" }, { job: "j" });
    await run.complete({ _condor_stdout: "out" });
    await run.user.appendLog({ path: `${run.iwd}/log`, format: "text", events: [] });
    for (const path of [`${run.folder}/job`, `${run.iwd}/out`, `${run.iwd}/log`]) {
      expect(statSync(path)).toMatchObject({ uid: nobody.uid, gid: nobody.gid });
    }
  });

  test("has none of root's rights or groups", async () => {
    const reading = await startRunAs(nobody, { TransferInput: "secret" }, { secret: "s" });
    chmodSync(`${reading.iwd}/secret`, 0o640);
    expect(await reading.fetchHold()).toMatchObject({ code: 13, subcode: 13 });
    const writing = await startRunAs(nobody, { Out: "roots/file" }, { "roots/file": "kept" });
    expect(await writing.complete({ _condor_stdout: "out" })).toMatchObject({ code: 12, subcode: 13 });
    expect(readTree(writing.iwd)["roots/file"]).toBe("kept");
  });

  test("passes over an input that its user may not read, and returns output that the job has locked", async () => {
    const run = await startRunAs(nobody, { TransferInput: "in", TransferOutput: "d" }, { "in/f": "f", "in/shut": "" });
    chmodSync(`${run.iwd}/in/shut`, 0o600);
    const inputs = await run.fetch();
    expect([readTree(run.folder), inputs.skipped]).toEqual([{ "in/f": "f" }, [`${run.iwd}/in/shut (not readable)`]]);
    writeTree(run.folder, { "d/sub/f": "f" });
    for (const name of ["d/sub/f", "d/sub", "d"]) {
      chownSync(`${run.folder}/${name}`, nobody.uid, nobody.gid);
      chmodSync(`${run.folder}/${name}`, 0);
    }
    expect(await run.stage(inputs)).toEqual({ bytes: 1, files: 1 });
    await run.user.publish(run.files);
    expect(readTree(`${run.iwd}/d`)).toEqual({ "sub/f": "f" });
  });

  test("writes in place a file that its user may write but not replace", async () => {
    const run = await startRunAs(nobody, { Out: "roots/file" }, { "roots/file": "old and long" });
    chmodSync(`${run.iwd}/roots/file`, 0o666);
    expect(await run.complete({ _condor_stdout: "new" })).toBeUndefined();
    expect(readTree(run.iwd)).toEqual({ "roots/file": "new" });
  });

  test("that dies fails its calls and is replaced", async () => {
    const run = await startRunAs(nobody, { Out: "out", StreamOut: true });
    const following = run.sandbox.followStreams(
      run.folder,
      await run.fetch(),
      run.dial(),
      new AbortController().signal,
    );
    for (const pid of helperPids()) process.kill(pid, "SIGKILL");
    await expect(following).rejects.toThrow(/helper process for nobody/);
    expect(await run.complete({ _condor_stdout: "again" })).toBeUndefined();
    expect(readTree(run.iwd)).toEqual({ out: "again" });
  });

  test("carries on after its user has stopped it", async () => {
    const others = helperPids();
    const helper = new Helper(nobody, 2000);
    await helper.call("diskUsage", "/nonexistent");
    const own = helperPids().filter((pid) => !others.includes(pid));
    expect(own).toHaveLength(1);
    process.kill(own[0], "SIGSTOP");
    expect(await helper.call("diskUsage", "/nonexistent")).toEqual({ kiB: 0, entries: 0 });
    await vi.waitUntil(() => !helperPids().includes(own[0]), 20_000);
  });

  test("ends when idle, and comes back when needed", async () => {
    const others = helperPids();
    const helper = new Helper(nobody, 50);
    await helper.call("diskUsage", "/nonexistent");
    expect(helperPids()).toHaveLength(others.length + 1);
    await vi.waitUntil(() => helperPids().length === others.length, 20_000);
    expect(await helper.call("diskUsage", "/nonexistent")).toEqual({ kiB: 0, entries: 0 });
  });
});
