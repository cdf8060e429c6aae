import { appendFileSync, mkdirSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { readTree, startRun, writeTree } from "./fixture.ts";

test("streamed output grows while the job runs, and a reconnect neither repeats nor loses a byte", async () => {
  const run = await startRun({ Out: "out", StreamOut: true, Err: "err" }, { out: "from an earlier run" });
  const inputs = await run.fetch();
  const print = (text: string): void => appendFileSync(`${run.folder}/_condor_stdout`, text);
  const shows = (text: string) => vi.waitUntil(() => readFileSync(`${run.iwd}/out`, "utf8") === text, 20_000);
  const ended = new AbortController();
  const follow = () => run.sandbox.followStreams(run.folder, inputs, run.dial(), ended.signal);
  const inode = statSync(`${run.iwd}/out`).ino;

  const first = follow();
  print("one ");
  await shows("one ");
  run.served.at(-1)?.socket.destroy();
  await expect(first).rejects.toThrow(/broke off/);

  print("two ");
  const second = follow();
  await shows("one two ");
  ended.abort();
  expect(await second).toBeUndefined();

  print("three");
  appendFileSync(`${run.folder}/_condor_stderr`, "staged");
  expect(await run.stage(inputs)).toEqual({ bytes: 19, files: 2 });
  await run.stage(inputs);
  await run.user.publish(run.files);
  expect(readTree(run.iwd)).toEqual({ out: "one two three", err: "staged" });
  expect(statSync(`${run.iwd}/out`).ino).toBe(inode);
});

test("a job that empties its output file empties the copy", async () => {
  const run = await startRun({ Out: "out", StreamOut: true });
  const inputs = await run.fetch();
  for (const text of ["long at first", "short"]) {
    writeTree(run.folder, { _condor_stdout: text });
    await run.stage(inputs);
  }
  expect(readTree(run.iwd)).toEqual({ out: "short" });
});

test("a copy that cannot be written is a hold", async () => {
  const run = await startRun({ Out: "logs/out", StreamOut: true });
  const inputs = await run.fetch();
  rmSync(`${run.iwd}/logs`, { recursive: true });
  writeTree(run.iwd, { logs: "a file" });
  appendFileSync(`${run.folder}/_condor_stdout`, "text");
  const hold = await run.sandbox.followStreams(run.folder, inputs, run.dial(), new AbortController().signal);
  expect(hold).toEqual({ code: 12, subcode: 20, reason: expect.stringContaining("logs/out") });
});

test("a stream to a device is staged, and one to a folder holds the job before it starts", async () => {
  const [device, folder] = [
    await startRun({ Out: "out", StreamOut: true }),
    await startRun({ Out: "out", StreamOut: true }),
  ];
  symlinkSync("/dev/null", `${device.iwd}/out`);
  mkdirSync(`${folder.iwd}/out`);
  expect((await device.fetch()).streamed).toBe(false);
  expect(await folder.fetchHold()).toMatchObject({ code: 12, subcode: 21 });
});

/** Follows as an agent does, connecting again whenever the access point breaks off. */
async function followed() {
  const run = await startRun({ Out: "logs/out", StreamOut: true });
  const inputs = await run.fetch();
  const ended = new AbortController();
  const follow = (): Promise<unknown> =>
    run.sandbox.followStreams(run.folder, inputs, run.dial(), ended.signal).catch(follow);
  const following = follow();
  onTestFinished(() => ended.abort());
  const [file, copy] = [`${run.folder}/_condor_stdout`, `${run.iwd}/logs/out`];
  const untilEqual = () =>
    vi.waitFor(() => expect(readFileSync(copy, "utf8")).toBe(readFileSync(file, "utf8")), 20_000);
  const finish = async () => {
    ended.abort();
    return [await following, (await run.stage(inputs)).hold, await run.user.publish(run.files)].filter(Boolean);
  };
  return { file, copy, untilEqual, finish };
}

test.each([
  ["the job writes its file anew, and longer", ({ file }) => writeFileSync(file, "a longer line than before\n")],
  ["the user empties the copy", ({ copy }) => writeFileSync(copy, "")],
  ["the user adds to the copy", ({ copy }) => appendFileSync(copy, "note")],
  ["the user removes its folder", ({ copy }) => rmSync(dirname(copy), { recursive: true })],
])("the copy follows the job's file after %s", async (_, disturb) => {
  const stream = await followed();
  appendFileSync(stream.file, "first\n");
  await stream.untilEqual();
  disturb(stream);
  appendFileSync(stream.file, "second\n");
  await stream.untilEqual();
  expect(await stream.finish()).toEqual([]);
});

test.each(["file", "copy"])("a change at the start of the %s that keeps its size is found at the end", async (end) => {
  const stream = await followed();
  const rest = "line\n".repeat(100_000);
  appendFileSync(stream.file, `A${rest}`);
  await stream.untilEqual();
  writeFileSync(stream[end], "B", { flag: "r+" });
  expect(await stream.finish()).toEqual([]);
  expect(readFileSync(stream.copy, "utf8") === `${end === "file" ? "B" : "A"}${rest}`).toBe(true);
});

test("a job's next run cuts off the stream of the one before", async () => {
  const run = await startRun({ Out: "out", StreamOut: true, GlobalJobId: "mine" });
  const inputs = await run.fetch();
  appendFileSync(`${run.folder}/_condor_stdout`, "stale");
  const following = run.sandbox.followStreams(run.folder, inputs, run.dial(), new AbortController().signal);
  const outcome = following.catch((error: Error) => error.message);
  await vi.waitUntil(() => readFileSync(`${run.iwd}/out`, "utf8") === "stale", 20_000);
  await run.fetch();
  expect(await outcome).toContain("broke off");
  expect(readTree(run.iwd)).toEqual({ out: "" });
});
