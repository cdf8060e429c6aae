import { execFileSync } from "node:child_process";
import {
  chmodSync,
  closeSync,
  constants,
  existsSync,
  lstatSync,
  openSync,
  readdirSync,
  readFileSync,
  rmdirSync,
  rmSync,
  statSync,
  symlinkSync,
} from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { type Conversation, converse } from "../../src/transfer/conversation.ts";
import { OwnUserFiles } from "../../src/transfer/own-files.ts";
import { lacks } from "../support/needs.ts";
import { readTree, SUCCESS, scratchFolder, startRun, writeTree } from "./fixture.ts";

const STREAMS = { _condor_stdout: "out", _condor_stderr: "err" };
const exited = (code: number) => ({ kind: "everything", exit: { kind: "code", code } }) as const;

describe("outputs", () => {
  test("new and changed files at the top return, and nothing else", async () => {
    const run = await startRun(
      { Cmd: "job", TransferInput: "in/same,in/changed", Out: "logs/o", Err: "e" },
      { job: "j", "in/same": "s", "in/changed": "1", "logs/": "" },
    );
    await run.complete({ ...STREAMS, job: "x", changed: "2", fresh: "f", ".hidden": "h", "sub/no": "", ".job.ad": "" });
    expect(readTree(run.iwd)).toEqual({
      job: "j",
      "in/same": "s",
      "in/changed": "1",
      changed: "2",
      fresh: "f",
      ".hidden": "h",
      "logs/o": "out",
      e: "err",
    });
  });

  test("folders with the job's own work are named as left behind, and return when asked for", async () => {
    const run = await startRun(
      { TransferInput: "same,edited,thinned", Out: "out" },
      { "same/a/f": "f", "edited/a/f": "f", "thinned/f": "f", "thinned/g": "g" },
    );
    const inputs = await run.fetch();
    writeTree(run.folder, { ...STREAMS, "edited/a/f": "g", "new/a/f": "n", "empty/a/": "", ".kuntur-tmp/f": "" });
    rmSync(`${run.folder}/thinned/f`);
    expect((await run.stage(inputs)).leftBehind?.toSorted()).toEqual(["edited", "new"]);
    await run.user.discard(run.files);

    const Iwd = scratchFolder();
    Object.assign(run.files, { job: { Iwd, TransferOutput: "new", Out: "out" } });
    await run.stage(inputs, { kind: "named", names: ["new"] });
    await run.user.publish(run.files);
    expect(readTree(Iwd)).toEqual({ "new/a/f": "n" });
  });

  test("listed files and folders return under their base names, merging with what is there", async () => {
    const run = await startRun(
      { TransferOutput: "a/b/c, plots, flat/, void" },
      { "plots/old": "old", "plots/p": "stale" },
    );
    await run.complete({ "a/b/c": "c", "plots/p": "p", "plots/deep/q": "q", "flat/x/y": "y", "void/": "", junk: "" });
    expect(readTree(run.iwd)).toEqual({
      c: "c",
      "plots/old": "old",
      "plots/p": "p",
      "plots/deep/q": "q",
      "x/y": "y",
      "void/": "",
    });
  });

  test("remaps move files, folders and files within folders, and make the folders they need", async () => {
    const remaps = "r = new/dir/r1; d = moved; d/one = one; gone = /dev/null";
    const run = await startRun({ TransferOutput: "r,d,gone", TransferOutputRemaps: remaps });
    expect(await run.complete({ r: "r", "d/one": "1", "d/two": "2", gone: "g" })).toBeUndefined();
    expect(readTree(run.iwd)).toEqual({ "new/dir/r1": "r", one: "1", "moved/two": "2" });
  });

  test.each([
    [{ TransferOutputRemaps: "f = g" }, { g: "f" }],
    [{ TransferOutput: "" }, {}],
    [{ TransferOutput: "a/b", PreserveRelativePaths: true }, { "a/b": "b" }],
    [{ OutputDirectory: "results/1" }, { "results/1/f": "f" }],
    [{ TransferOutput: "", Out: "both", Err: "./both" }, { both: "out" }],
    [{ TransferOutput: "", Out: "out.$$(OpSys)" }, { "out.LINUX": "out" }],
  ])("%j returns %j", async (ad, returned) => {
    const run = await startRun(ad);
    await run.complete({ ...STREAMS, f: "f", "a/b": "b" });
    expect(readTree(run.iwd)).toEqual(returned);
  });

  test("permissions return, and links return as files", async () => {
    const run = await startRun({});
    const inputs = await run.fetch();
    writeTree(run.folder, { tool: "t" });
    chmodSync(`${run.folder}/tool`, 0o764);
    symlinkSync("tool", `${run.folder}/link`);
    symlinkSync("nowhere", `${run.folder}/dangling`);
    expect(await run.stage(inputs)).toEqual({
      bytes: 2,
      files: 2,
      skipped: ["dangling (not a file, nor a link to one)"],
    });
    await run.user.publish(run.files);
    expect(readTree(run.iwd)).toEqual({ tool: "t", link: "t" });
    expect(statSync(`${run.iwd}/tool`).mode & 0o777).toBe(0o764);
  });

  test("a missing output is a hold that tells of the crash, and the rest still returns", async () => {
    const run = await startRun({ TransferOutput: "lost,kept", Err: "err" });
    const hold = await run.complete({ ...STREAMS, kept: "k" }, exited(73));
    expect(hold).toEqual({ code: 12, subcode: 2, reason: expect.stringMatching(/^The job exited with code 73.*lost/) });
    expect(readTree(run.iwd)).toEqual({ kept: "k", err: "err" });
  });

  test("a stopped job returns its streams alone", async () => {
    const run = await startRun({ TransferOutput: "lost", Out: "out", Err: "err" });
    expect(await run.complete({ _condor_stdout: "so far" }, { kind: "streams" })).toBeUndefined();
    expect(readTree(run.iwd)).toEqual({ out: "so far" });
  });

  test.each([
    [3, { out: "out", result: "r" }],
    [0, { out: "out", trace: "t" }],
  ])("with ON_SUCCESS and a success code of 3, exit %i returns %j", async (code, returned) => {
    const rule = { WhenToTransferOutput: "ON_SUCCESS", JobSuccessExitCode: 3, FailureFiles: "trace" };
    const run = await startRun({ ...rule, TransferOutput: "result", Out: "out" });
    await run.complete({ ...STREAMS, result: "r", trace: "t" }, exited(code));
    expect(readTree(run.iwd)).toEqual(returned);
  });

  test("a folder of many files returns whole", async () => {
    const tree = Object.fromEntries(Array.from({ length: 300 }, (_, at) => [`d/${at % 7}/${at}`, "x".repeat(at * 7)]));
    const run = await startRun({ TransferOutput: "d" });
    await run.complete(tree);
    expect(readTree(run.iwd)).toEqual(tree);
  });
});

describe("staging", () => {
  test("nothing changes before publishing, and discarding leaves no trace", async () => {
    const run = await startRun({ TransferOutput: "f,d" }, { f: "old" });
    const inputs = await run.fetch();
    writeTree(run.folder, { f: "new", "d/g": "g" });
    await run.stage(inputs);
    expect([readFileSync(`${run.iwd}/f`, "utf8"), existsSync(`${run.iwd}/d`)]).toEqual(["old", false]);
    await new OwnUserFiles().discard(run.files);
    expect(readTree(run.iwd)).toEqual({ f: "old" });
  });

  test("the run that counts clears what an earlier one left, and leaves other jobs' staging alone", async () => {
    const run = await startRun({ TransferOutput: "f", GlobalJobId: "mine", JobRunCount: 2 });
    const inputs = await run.fetch();
    const stageAs = async (id: string, GlobalJobId: string) => {
      Object.assign(run.files, { run: id, job: { ...run.files.job, GlobalJobId } });
      writeTree(run.folder, { f: id });
      await run.stage(inputs);
    };
    await stageAs("given up", "mine");
    await stageAs("unrelated", "another");
    await stageAs("counts", "mine");
    await run.user.publish(run.files);
    expect(Object.values(readTree(run.iwd)).sort()).toEqual(["counts", "unrelated"]);
    expect(readFileSync(`${run.iwd}/f`, "utf8")).toBe("counts");
  });

  test.each(["discard", "publish"] as const)(
    "an agent that was let in before a %s stages nothing after",
    async (verb) => {
      const run = await startRun({ GlobalJobId: "mine" });
      const inputs = await run.fetch();
      writeTree(run.folder, { late: "late" });
      const channel = run.dial().on("error", () => {});
      await vi.waitUntil(() => run.served.length === 2);
      await run.user[verb](verb === "publish" ? { ...run.files, run: "a later run" } : run.files);
      await expect(run.sandbox.stageOutputs(run.folder, inputs, SUCCESS, channel)).rejects.toThrow("broke off");
      expect(readTree(run.iwd)).toEqual({});
    },
  );

  test("a repeated upload replaces the earlier one, even one that still hangs", async () => {
    const run = await startRun({});
    const inputs = await run.fetch();
    const stalled = converse(run.dial(), async (peer) => {
      await beginUpload(peer, "");
      await sendText(peer, "stale");
      await peer.receive();
    }).catch((error: unknown) => error);
    await vi.waitUntil(() => Object.keys(readTree(run.iwd)).some((name) => name.endsWith("stale")));
    writeTree(run.folder, { fresh: "f" });
    await run.stage(inputs);
    await run.user.publish(run.files);
    expect(readTree(run.iwd)).toEqual({ fresh: "f" });
    expect(await stalled).toBeInstanceOf(Error);
  });

  test("publishing that stopped half way is finished by a new process, and then changes nothing", async () => {
    const run = await startRun({ TransferOutput: "d" }, { "d/b/": "" });
    expect(await run.complete({ "d/a": "a", "d/b": "b", "d/c": "c" })).toMatchObject({ code: 12, subcode: 21 });
    rmdirSync(`${run.iwd}/d/b`);
    expect(await new OwnUserFiles().publish(run.files)).toBeUndefined();
    expect(await new OwnUserFiles().publish(run.files)).toBeUndefined();
    writeTree(run.iwd, { "d/a": "edited" });
    expect(await new OwnUserFiles().publish(run.files)).toMatchObject({ code: 12, subcode: 2 });
    expect(readTree(run.iwd)).toEqual({ "d/a": "edited", "d/b": "b", "d/c": "c" });
  });

  test("a destination that is a link is followed, and a pipe is written through", async () => {
    const run = await startRun({ Out: "pipe" }, { "real/": "" });
    symlinkSync("real/target", `${run.iwd}/link`);
    execFileSync("mkfifo", [`${run.iwd}/pipe`]);
    const reader = openSync(`${run.iwd}/pipe`, constants.O_RDONLY | constants.O_NONBLOCK);
    expect(await run.complete({ ...STREAMS, link: "through" })).toBeUndefined();
    expect(readFileSync(reader, "utf8")).toBe("out");
    closeSync(reader);
    expect(readTree(run.iwd)).toEqual({ "real/target": "through" });
    expect([lstatSync(`${run.iwd}/link`).isSymbolicLink(), lstatSync(`${run.iwd}/pipe`).isFIFO()]).toEqual([
      true,
      true,
    ]);
  });

  test.skipIf(lacks("/dev/shm", existsSync("/dev/shm")))("output reaches another file system", async () => {
    const elsewhere = scratchFolder("/dev/shm");
    const run = await startRun({ TransferOutputRemaps: `f = ${elsewhere}/sub/f`, Out: `${elsewhere}/out` });
    expect(await run.complete({ ...STREAMS, f: "f" })).toBeUndefined();
    expect([readTree(elsewhere), readTree(run.iwd)]).toEqual([{ "sub/f": "f", out: "out" }, {}]);
  });

  test("an initial folder that is gone is made again", async () => {
    const run = await startRun({ Out: "out" });
    rmSync(run.iwd, { recursive: true });
    expect(await run.complete(STREAMS)).toBeUndefined();
    expect(readTree(run.iwd)).toEqual({ out: "out" });
  });
});

describe("a returned name stays in its destination", () => {
  test.each([
    ["d", "../../escaped"],
    ["d", "/escaped"],
    ["d", "a/../../../escaped"],
    ["d", ".kuntur-staging-0"],
    ["unlisted", "escaped"],
    ["", "escaped"],
  ])("in the output %j, %j is refused", async (source, name) => {
    const run = await startRun({ TransferOutput: "d" });
    const { hold } = await converse(run.dial(), async (peer) => {
      await beginUpload(peer, source);
      await sendText(peer, name);
      await peer.send({ kind: "end" });
      return peer.expect("done");
    });
    await run.user.publish(run.files);
    expect(hold).toMatchObject({ code: 12, subcode: 1 });
    expect(Object.values(readTree(run.root))).not.toContain("text");
  });

  test("links inside a returned folder are not followed", async () => {
    const run = await startRun({ TransferOutput: "d" }, { "d/": "", "outside/f": "kept" });
    symlinkSync("../outside", `${run.iwd}/d/folder`);
    symlinkSync("../outside/f", `${run.iwd}/d/file`);
    expect(await run.complete({ "d/folder/f": "new", "d/file": "new" })).toMatchObject({ code: 12, subcode: 40 });
    await run.user.discard(run.files);
    expect(readTree(run.iwd)).toEqual({ "outside/f": "kept", "d/file": "new" });
  });

  test("a peer that does not speak the protocol is cut off", async () => {
    const run = await startRun({});
    run
      .dial()
      .on("error", () => {})
      .end("x".repeat(2000));
    await vi.waitUntil(() => run.served[0]);
    expect(await run.served[0]?.outcome).toBeInstanceOf(Error);
    expect(readdirSync(run.iwd)).toEqual([]);
  });
});

async function beginUpload(peer: Conversation, source: string): Promise<void> {
  await peer.send({ kind: "upload", resumes: false });
  await peer.send({ kind: "output", source });
  await peer.sendFolder("", 0o700);
}

function sendText(peer: Conversation, name: string): Promise<void> {
  return peer.sendFile({ name, mode: 0o644, size: 4 }, [Buffer.from("text")]);
}
