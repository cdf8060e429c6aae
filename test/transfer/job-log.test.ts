import { execFileSync } from "node:child_process";
import { appendFileSync, existsSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { formatEvent, type LogEvent, LogReader } from "../../src/languages/joblog/index.ts";
import { appendLog } from "../../src/transfer/append-log.ts";
import { followLog } from "../../src/transfer/follow-log.ts";
import type { LogCursor } from "../../src/transfer/user-files.ts";
import { lacks } from "../support/needs.ts";
import { scratchFolder } from "./fixture.ts";

const released = (proc: number): LogEvent => ({ kind: "released", cluster: 1, proc, atMs: 1e12, reason: "é" });
const cursorOf = (path: string): LogCursor => ({ inode: String(statSync(path).ino), offset: statSync(path).size });

describe.each(["text", "xml"] as const)("appending %s", (format) => {
  const textOf = (...procs: number[]): string => procs.map((proc) => formatEvent(released(proc), format)).join("");
  const append = (path: string, procs: number[], recover?: { cursor?: LogCursor }) =>
    appendLog({ path, format, events: procs.map(released), recover });
  const logWith = (text: string): string => {
    const path = `${scratchFolder()}/log`;
    writeFileSync(path, text);
    return path;
  };

  test("events follow what is there, and the cursor follows them", async () => {
    const path = logWith(textOf(9));
    expect(await append(path, [0, 1])).toEqual({ kind: "written", cursor: cursorOf(path) });
    expect(readFileSync(path, "utf8")).toBe(textOf(9, 0, 1));
  });

  test("wherever a crash cut the write, recovery leaves each event once, equal ones too", async () => {
    const path = logWith(textOf(0));
    const cursor = cursorOf(path);
    const whole = Buffer.from(textOf(0, 0, 1, 0));
    const ends = [textOf(0, 0), textOf(0, 0, 1), whole].map((text) => Buffer.byteLength(text));
    for (const length of [
      cursor.offset,
      cursor.offset + 1,
      ...ends.flatMap((end) => [end - 30, end - 7, end - 1, end]),
    ]) {
      writeFileSync(path, whole.subarray(0, length));
      expect(await append(path, [0, 1, 0], { cursor })).toEqual({ kind: "written", cursor: cursorOf(path) });
      expect(readFileSync(path)).toEqual(whole);
    }
  });

  test("others' events may lie in between, and the cursor stops at the last one asked for", async () => {
    const path = logWith(textOf(8, 0, 9, 1, 2));
    const cursor = { ...cursorOf(path), offset: Buffer.byteLength(textOf(8, 0, 9, 1)) };
    expect(await append(path, [0, 1], {})).toEqual({ kind: "written", cursor });
    await append(path, [2, 3], { cursor });
    expect(readFileSync(path, "utf8")).toBe(textOf(8, 0, 9, 1, 2, 3));
  });

  test("a log that was replaced or cut is searched from its start", async () => {
    const path = logWith(textOf(0));
    await append(path, [0, 1], { cursor: { inode: "1", offset: 10 } });
    await append(path, [0, 1, 2], { cursor: { ...cursorOf(path), offset: 1e6 } });
    expect(readFileSync(path, "utf8")).toBe(textOf(0, 1, 2));
  });

  test("another writer's torn event swallows none", async () => {
    const path = logWith("garbage without an end");
    await append(path, [0], {});
    await append(path, [0], {});
    expect(new LogReader().push(readFileSync(path)).map(({ text }) => text)).toEqual([textOf(0)]);
  });
});

describe("logs that are not plain files", () => {
  const append = (path: string) => appendLog({ path, format: "text", events: [released(0)], recover: {} });

  test("/dev/null takes events", async () => {
    expect((await append("/dev/null")).kind).toBe("written");
  });

  test.skipIf(lacks("/dev/full", existsSync("/dev/full")))("a full disk is a delay", async () => {
    expect(await append("/dev/full")).toMatchObject({
      kind: "delayed",
      reason: expect.stringContaining("No space left"),
    });
  });

  test("a missing folder is made, and a pipe without a reader is a hold", async () => {
    const folder = scratchFolder();
    execFileSync("mkfifo", [`${folder}/pipe`]);
    expect(await append(`${folder}/no/log`)).toMatchObject({ kind: "written" });
    expect(await append(`${folder}/pipe`)).toMatchObject({ kind: "failed", hold: { code: 22, subcode: 6 } });
  });
});

test("a log is followed as it grows and when it is replaced, until the signal", async () => {
  const path = `${scratchFolder()}/log`;
  const [first = "", second = "", third = ""] = [1, 2, 3].map((proc) => formatEvent(released(proc), "text"));
  writeFileSync(path, first + second.slice(0, 20));
  const stop = new AbortController();
  const procs: number[] = [];
  const following = (async () => {
    for await (const { events } of followLog(path, { signal: stop.signal })) {
      procs.push(...events.map(({ proc }) => proc));
    }
  })();
  await vi.waitUntil(() => procs.length === 1, 20_000);
  appendFileSync(path, second.slice(20));
  await vi.waitUntil(() => procs.length === 2, 20_000);
  writeFileSync(`${path}.new`, third);
  renameSync(`${path}.new`, path);
  await vi.waitUntil(() => procs.length === 3, 20_000);
  stop.abort();
  await following;
  expect(procs).toEqual([1, 2, 3]);
});
