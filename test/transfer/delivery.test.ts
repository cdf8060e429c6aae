import { execFileSync } from "node:child_process";
import {
  chmodSync,
  chownSync,
  existsSync,
  linkSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { exprField } from "../../src/languages/classad/index.ts";
import { converse } from "../../src/transfer/conversation.ts";
import { OwnUserFiles } from "../../src/transfer/own-files.ts";
import { lacks } from "../support/needs.ts";
import { ME, readTree, SUCCESS, scratchFolder, startRun, writeTree } from "./fixture.ts";

const STREAMS = { _condor_stdout: "out", _condor_stderr: "err" };
const modeOf = (path: string) => statSync(path).mode & 0o777;
const stagedIn = (folder: string) =>
  readdirSync(folder)
    .filter((name) => name.startsWith(".kuntur-staging-"))
    .map((name) => `${folder}/${name}`);

async function staged(ad, home, written) {
  const run = await startRun(ad, home);
  const inputs = await run.fetch();
  writeTree(run.folder, written);
  expect((await run.stage(inputs)).hold).toBeUndefined();
  return { ...run, inputs };
}

describe("output is whole and of this run", () => {
  test.each([
    [{}, { f: "new" }],
    [{ TransferOutput: "f" }, { f: "new" }],
    [{ TransferOutput: "d/" }, { "d/f": "new" }],
    [{ Out: "f" }, { _condor_stdout: "new" }],
    [{ TransferOutputRemaps: "junk = /dev/null" }, { f: "new" }],
  ])("with %j, an older file does not pass for staging that has vanished", async (ad, written) => {
    const run = await staged(ad, { f: "old" }, written);
    for (const path of stagedIn(run.iwd)) rmSync(path, { recursive: true });
    expect(await run.user.publish(run.files)).toMatchObject({ code: 12, subcode: 2 });
    await run.stage(run.inputs);
    expect(await run.user.publish(run.files)).toBeUndefined();
    expect(readTree(run.iwd)).toEqual({ f: "new" });
  });

  test("one file that is taken from a staged folder is missed", async () => {
    const run = await staged({ TransferOutput: "d" }, {}, { "d/a": "a", "d/deep/b": "b" });
    rmSync(`${stagedIn(run.iwd)[0]}/deep/b`);
    expect(await run.user.publish(run.files)).toMatchObject({ code: 12, subcode: 2 });
  });

  test.each([{}, { TransferOutput: "f,gone,far,d,empty" }])(
    "with %j, a new process finds what was published before a crash",
    async (ad) => {
      const far = scratchFolder(existsSync("/dev/shm") ? "/dev/shm" : undefined);
      const TransferOutputRemaps = `gone = /dev/null; d/one = one; far = ${far}/sub/far`;
      const written = { ...STREAMS, f: "f", gone: "", far: "far", "d/one": "1", "d/deep/two": "2", "empty/": "" };
      const run = await staged({ ...ad, TransferOutputRemaps, Out: "o", Err: "e", StreamErr: true }, {}, written);
      expect(await run.user.publish(run.files)).toBeUndefined();
      expect(await new OwnUserFiles().publish(run.files)).toBeUndefined();
      rmSync(`${far}/sub/far`);
      expect(await new OwnUserFiles().publish(run.files)).toMatchObject({ reason: expect.stringContaining("removed") });
    },
  );

  test("an upload whose folder is set aside is broken off to be sent again, and leaves nothing there", async () => {
    const run = await startRun({ TransferOutput: "f", TransferOutputRemaps: "f = results/f" }, { "results/": "" });
    const upload = converse(run.dial(), async (peer) => {
      await peer.send({ kind: "upload", resumes: false });
      await peer.send({ kind: "output", source: "f" });
      await peer.sendFile({ name: "", mode: 0o644, size: 1 }, [Buffer.from("f")]);
      await vi.waitUntil(() => stagedIn(`${run.iwd}/results`).length > 0);
      renameSync(`${run.iwd}/results`, `${run.iwd}/old`);
      await peer.send({ kind: "end" });
      return peer.expect("done");
    });
    await expect(upload).rejects.toThrow("broke off");
    expect(await run.complete({ f: "f" })).toBeUndefined();
    expect(readTree(run.iwd)).toEqual({ "old/": "", "results/f": "f" });
  });

  test("a file that cannot be read to its end does not replace the older one", async () => {
    // This file has the size of a page, and fewer bytes.
    const run = await startRun({ TransferOutput: "/sys/devices/system/cpu/online" }, { online: "old" });
    expect(await run.complete({})).toMatchObject({ code: 12, subcode: 5 });
    expect(readTree(run.iwd)).toEqual({ online: "old" });
  });

  test.each([false, true])("a stream that the job removed is missing output (streamed: %s)", async (StreamOut) => {
    const run = await startRun({ Out: "out", StreamOut }, { out: "old" });
    expect(await run.stage(await run.fetch())).toMatchObject({ lacksOutput: true, hold: { code: 12, subcode: 2 } });
  });

  test.each([
    [{ Out: "o", TransferOutputRemaps: "o = logs/o" }],
    [{ Out: "./o", StreamOut: true, TransferOutputRemaps: "o = logs/o" }],
    [{ Out: "a/o", TransferOutputRemaps: "a = logs" }],
    [{ Out: "/nowhere/o", TransferOutputRemaps: "_condor_stdout = logs/o" }],
  ])("%j remaps the stream", async (ad) => {
    const run = await startRun(ad);
    expect(await run.complete(STREAMS)).toBeUndefined();
    expect(readTree(run.iwd)).toEqual({ "logs/o": "out" });
  });
});

describe("output destroys nothing", () => {
  test.each([
    [{ TransferOutput: "a/f,b/f" }, /output a\/f and its output b\/f/],
    [{ TransferOutput: "a/,b/" }, /output a\/f and its output b\/f/],
    [{ TransferOutput: "a/f,g", TransferOutputRemaps: "g = here/f" }, /output a\/f and its output g/],
    [{ TransferOutput: "a/f", Out: "f" }, /output a\/f and its standard output/],
  ])("%j is held for two outputs of one name", async (ad, reason) => {
    const run = await startRun(ad);
    symlinkSync(".", `${run.iwd}/here`);
    const hold = await run.complete({ ...STREAMS, "a/f": "first", "b/f": "second", g: "third" });
    expect(hold).toEqual({ code: 12, subcode: 17, reason: expect.stringMatching(reason) });
    expect(readFileSync(`${run.iwd}/f`, "utf8")).toBe("first");
  });

  test("two outputs for one URL are refused", async () => {
    const run = await startRun({ TransferOutput: "a/f,b/f", OutputDestination: "file:///results" });
    const inputs = await run.fetch();
    writeTree(run.folder, { "a/f": "1", "b/f": "2" });
    expect(await run.sandbox.listUploads(run.folder, inputs, SUCCESS)).toMatchObject({
      moves: [{}],
      hold: { subcode: 17 },
    });
  });

  test("an output that has vanished before its upload holds the job", async () => {
    const run = await startRun({ TransferOutput: "f", OutputDestination: "file:///results" });
    const uploads = await run.sandbox.listUploads(run.folder, await run.fetch(), SUCCESS);
    expect(uploads).toMatchObject({ moves: [], hold: { subcode: 2 } });
  });

  test.each([false, true])("a file returns under the name of an empty stream (streamed: %s)", async (StreamOut) => {
    const run = await startRun({ Out: "f", StreamOut });
    expect(await run.complete({ _condor_stdout: "", f: "result" })).toBeUndefined();
    expect(readTree(run.iwd)).toEqual({ f: "result" });
  });

  test.each([
    [{ UserLog: "f" }, "old"],
    [{ Out: "f", StreamOut: true }, "out"],
  ])("with %j, a returning file does not replace f", async (ad, kept) => {
    const run = await startRun(ad, { f: "old" });
    expect(await run.complete({ ...STREAMS, f: "new" })).toMatchObject({ code: 12, subcode: 17 });
    expect(readFileSync(`${run.iwd}/f`, "utf8")).toBe(kept);
  });

  test.each([
    { In: "f", Out: "f" },
    { In: "f", Out: "link", StreamOut: true },
    { TransferInput: "f", Err: "f" },
    { Cmd: "f", Out: "f" },
    { UserLog: "f", Out: "f" },
    { Out: "f", Err: "link" },
  ])("%j is held before it runs", async (ad) => {
    const run = await startRun(ad, { f: "kept" });
    symlinkSync("f", `${run.iwd}/link`);
    expect(await run.fetchHold()).toMatchObject({ code: 12, subcode: 17 });
    expect(readTree(run.iwd)).toEqual({ f: "kept" });
  });

  test("a read-only file stays, and one that this run placed does not stop its second delivery", async () => {
    const run = await startRun({}, { kept: "precious" });
    chmodSync(`${run.iwd}/kept`, 0o444);
    const inputs = await run.fetch();
    writeTree(run.folder, { kept: "new", sealed: "sealed" });
    chmodSync(`${run.folder}/sealed`, 0o444);
    await run.stage(inputs);
    expect(await run.user.publish(run.files)).toMatchObject({ code: 12, subcode: 13 });
    renameSync(`${run.iwd}/kept`, `${run.iwd}/moved`);
    await run.stage(inputs);
    expect(await run.user.publish(run.files)).toBeUndefined();
    expect(readTree(run.iwd)).toEqual({ moved: "precious", kept: "new", sealed: "sealed" });
  });

  test.each([
    ["600", "644", "600"],
    ["640", "755", "750"],
    ["664", "644", "664"],
    ["644", "600", "600"],
  ])("a file of mode %s, replaced by one of %s, has %s and keeps its group", async (old, made, result) => {
    const run = await startRun({}, { f: "old" });
    const gid = ME.uid === 0 ? 4242 : ME.gid;
    chownSync(`${run.iwd}/f`, ME.uid, gid);
    chmodSync(`${run.iwd}/f`, old);
    const inputs = await run.fetch();
    writeTree(run.folder, { f: "new" });
    chmodSync(`${run.folder}/f`, made);
    await run.stage(inputs);
    await run.user.publish(run.files);
    expect([modeOf(`${run.iwd}/f`).toString(8), statSync(`${run.iwd}/f`).gid]).toEqual([result, gid]);
  });

  test.each([false, true])("a file's other hard link keeps the old contents (streamed: %s)", async (StreamOut) => {
    const run = await startRun({ Out: "f", StreamOut }, { f: "old" });
    chmodSync(`${run.iwd}/f`, 0o640);
    linkSync(`${run.iwd}/f`, `${run.iwd}/backup`);
    await run.complete(STREAMS);
    expect([readTree(run.iwd), modeOf(`${run.iwd}/f`)]).toEqual([{ f: "out", backup: "old" }, 0o640]);
  });

  test("a fetch that keeps existing files takes a list of exact names, and passes over an equal file", async () => {
    const ad = { TransferOutput: exprField('{"a, b", "same", "other"}'), KunturKeepExisting: true };
    const run = await startRun(ad, { same: "s", other: "mine" });
    const hold = await run.complete({ "a, b": "c", same: "s", other: "the job's" });
    expect(hold).toEqual({ code: 12, subcode: 17, reason: expect.stringMatching(/other.*--force/) });
    await run.user.discard(run.files);
    expect(readTree(run.iwd)).toEqual({ "a, b": "c", same: "s", other: "mine" });
  });
});

describe("stray entries", () => {
  function litter(folder: string): void {
    writeTree(folder, { "lib/f": "f", "two\nlines": "2" });
    symlinkSync("lib", `${folder}/lib64`);
    symlinkSync("me@host.1", `${folder}/lib/.#f`);
    symlinkSync("../..", `${folder}/lib/outside`);
    execFileSync("mkfifo", [`${folder}/pipe`]);
  }

  function expectCopy(folder: string, skipped): void {
    expect(readTree(folder)).toEqual({ "lib/f": "f", "two\nlines": "2" });
    expect([readlinkSync(`${folder}/lib64`), readlinkSync(`${folder}/lib/.#f`)]).toEqual(["lib", "me@host.1"]);
    expect(skipped.toSorted()).toEqual([
      expect.stringContaining("d/lib/outside ("),
      expect.stringContaining("d/pipe ("),
    ]);
  }

  test("in a folder of inputs arrive as links, or are noted", async () => {
    const run = await startRun({ TransferInput: "d" });
    litter(`${run.iwd}/d`);
    expect(await run.fetchHold()).toBeUndefined();
    expectCopy(`${run.folder}/d`, (await run.fetch()).skipped);
  });

  test("in a folder of outputs too, however often it returns", async () => {
    const run = await startRun({ TransferOutput: "d" });
    const inputs = await run.fetch();
    litter(`${run.folder}/d`);
    for (const _ of [1, 2]) {
      const { hold, skipped } = await run.stage(inputs);
      expect([hold, await run.user.publish(run.files)]).toEqual([undefined, undefined]);
      expectCopy(`${run.iwd}/d`, skipped);
    }
  });

  test.each([
    [[["l", "/etc"]]],
    [[["a/l", "../.."]]],
    [[["a/l", "x/../../.."]]],
    [
      [
        ["a/up", ".."],
        ["a/up/l", "../.."],
      ],
    ],
  ])("the access point refuses the last of the links %j", async (links) => {
    const run = await startRun({ TransferOutput: "d" });
    const { hold } = await converse(run.dial(), async (peer) => {
      await peer.send({ kind: "upload", resumes: false });
      await peer.send({ kind: "output", source: "d" });
      for (const name of ["", "a"]) await peer.sendFolder(name, 0o700);
      for (const [name, target] of links) await peer.send({ kind: "link", name, target });
      await peer.send({ kind: "end" });
      return peer.expect("done");
    });
    expect(hold).toEqual({ code: 12, subcode: 1, reason: expect.stringContaining(`"${links.at(-1)?.[0]}"`) });
  });
});

test("names that are not UTF-8 go to the job, through a checkpoint, and back", async () => {
  const at = (folder: string, name: string) => Buffer.concat([Buffer.from(`${folder}/`), Buffer.from(name, "latin1")]);
  const ad = { TransferInput: "d\udce9", Out: "new\udce9/out\udce9" };
  const [first, second] = [await startRun(ad), await startRun(ad)];
  const spool = scratchFolder();
  for (const [index, run] of [first, second].entries()) {
    Object.assign(run.files, { spool, run: `1-${index}` });
    mkdirSync(at(run.iwd, "d\xe9"));
    writeFileSync(at(run.iwd, "d\xe9/caf\xe9"), "input");
  }
  const inputs = await first.fetch();
  expect(readFileSync(at(first.folder, "d\xe9/caf\xe9"), "utf8")).toBe("input");
  writeTree(first.folder, { ...STREAMS, "parts/1": "part" });
  for (const name of ["r\xe8", "r\xe9"]) writeFileSync(at(first.folder, name), name);
  expect((await first.sandbox.saveCheckpoint(first.folder, inputs, first.dial())).hold).toBeUndefined();

  expect(await second.complete({})).toBeUndefined();
  expect(readFileSync(`${second.folder}/parts/1`, "utf8")).toBe("part");
  const returned = ["r\xe8", "r\xe9", "new\xe9/out\xe9"].map((name) => readFileSync(at(second.iwd, name), "utf8"));
  expect(returned).toEqual(["r\xe8", "r\xe9", "out"]);
});

describe("who may read an output", () => {
  const [ACCESS, DEFAULT] = ["system.posix_acl_access", "system.posix_acl_default"];
  /** The owner and user 4242 may read and write, and the group and others nothing. The mode then shows 660. */
  const ONE_FRIEND = "0200000001000600ffffffff020006009210000004000000ffffffff10000600ffffffff20000000ffffffff";
  const python = (code, ...words) =>
    execFileSync("python3", ["-c", `import os; from sys import argv; ${code}`, ...words], { encoding: "utf8" });
  const setAcl = (path, kind) =>
    python("os.setxattr(argv[1], argv[2], bytes.fromhex(argv[3]))", path, kind, ONE_FRIEND);
  const aclOf = (path) =>
    python("print(argv[2] in os.listxattr(argv[1]) and os.getxattr(argv[1], argv[2]).hex())", path, ACCESS).trim();

  test.each([{}, { TransferOutput: "f" }, { Out: "f", StreamOut: true }])(
    "with %j, a replaced file keeps its access control list",
    async (ad) => {
      const run = await startRun(ad, { f: "old" });
      setAcl(`${run.iwd}/f`, ACCESS);
      linkSync(`${run.iwd}/f`, `${run.iwd}/twin`);
      const inputs = await run.fetch();
      writeTree(run.folder, { ["Out" in ad ? "_condor_stdout" : "f"]: "new" });
      await run.stage(inputs);
      expect(await run.user.publish(run.files)).toBeUndefined();
      expect(readTree(run.iwd)).toEqual({ f: "new", twin: "old" });
      expect(aclOf(`${run.iwd}/f`)).toBe(ONE_FRIEND);
    },
  );

  test("a replaced file gains no readers from its folder's default list, and a new file does", async () => {
    const run = await startRun({}, { f: "old" });
    setAcl(run.iwd, DEFAULT);
    const inputs = await run.fetch();
    writeTree(run.folder, { f: "new", g: "new" });
    await run.stage(inputs);
    expect(await run.user.publish(run.files)).toBeUndefined();
    expect([aclOf(`${run.iwd}/f`), aclOf(`${run.iwd}/g`)]).toEqual(["False", expect.stringContaining("92100000")]);
  });

  const otherGroup = process.getuid?.() === 0 ? 4242 : process.getgroups?.().find((gid) => gid !== process.getgid?.());
  test.skipIf(lacks("a second group", otherGroup !== undefined)).each([
    [{}, "f"],
    [{ TransferOutput: "d" }, "d/deep/f"],
  ])("with %j, output gets the group that its folder passes on", async (ad, name) => {
    const run = await startRun(ad, {});
    chownSync(run.iwd, -1, otherGroup ?? -1);
    chmodSync(run.iwd, 0o2775);
    const inputs = await run.fetch();
    writeTree(run.folder, { [name]: "new" });
    await run.stage(inputs);
    expect(await run.user.publish(run.files)).toBeUndefined();
    expect(statSync(`${run.iwd}/${name}`).gid).toBe(otherGroup);
  });
});
