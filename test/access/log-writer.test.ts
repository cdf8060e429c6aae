import { mkdirSync, readFileSync, rmdirSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { LogWriter } from "../../src/access/log-writer.ts";
import { silentLog } from "../../src/base/log.ts";
import { formatEvent } from "../../src/languages/joblog/index.ts";
import { systemClock } from "../../src/os/system.ts";
import { OwnUserFiles } from "../../src/transfer/own-files.ts";
import { scratchFolder } from "../transfer/fixture.ts";

const released = (proc: number) => ({ kind: "released", cluster: 7, proc, atMs: 1e12, reason: "r" }) as const;

/** A folder stands where the log should be, and two events have been reported as stuck. */
async function stuckLog() {
  const path = `${scratchFolder()}/log`;
  mkdirSync(path);
  const time = { aheadMs: 0, timers: new Set<() => void>() };
  const clock = {
    ...systemClock,
    monotonicMs: () => performance.now() + time.aheadMs,
    after: (_, action) => (time.timers.add(action), () => void time.timers.delete(action)),
  };
  const [reports, errors] = [[], []];
  const log = { ...silentLog, error: (fields) => errors.push(fields) };
  const writer = new LogWriter(
    clock,
    log,
    () => new OwnUserFiles(),
    (report) => reports.push(report),
  );
  for (const serial of [1, 2]) {
    writer.add({ serial, owner: "ann", path, format: "text", event: released(serial), jobCount: 1 });
    await vi.waitUntil(() => reports.length === serial && time.timers.size === 1, 20_000);
  }
  expect(reports.splice(0)).toMatchObject([1, 2].map((serial) => ({ serials: [serial], hold: { code: 22 } })));
  const pass = (ms: number): void => {
    time.aheadMs += ms;
    for (const action of time.timers) action();
  };
  return { path, reports, errors, pass };
}

test("events wait for a log that cannot be opened, and are written in order once it can", async () => {
  const { path, reports, pass } = await stuckLog();
  rmdirSync(path);
  pass(60_000);
  await vi.waitFor(() => expect(reports.flatMap(({ serials, cursor }) => cursor && serials)).toEqual([1, 2]), 20_000);
  expect(readFileSync(path, "utf8")).toBe([1, 2].map((proc) => formatEvent(released(proc), "text")).join(""));
});

test("after a day they are given up, and the daemon's log says so", async () => {
  const { path, reports, errors, pass } = await stuckLog();
  pass(86_400_000);
  await vi.waitFor(() => expect(reports).toEqual([{ kind: "logged", serials: [1, 2], path }]), 20_000);
  expect(errors).toMatchObject([{ path, events: 2, clusters: [7] }]);
});

test("an event is written after its helper's death, although the one before it has the same text", async () => {
  const path = `${scratchFolder()}/log`;
  const [files, reports] = [new OwnUserFiles(), []];
  let calls = 0;
  const helper = {
    appendLog: (append) => (++calls === 2 ? Promise.reject(new Error("died")) : files.appendLog(append)),
  };
  const clock = { ...systemClock, after: (_, action) => systemClock.after(0, action) };
  const writer = new LogWriter(
    clock,
    silentLog,
    () => helper,
    (report) => reports.push(report),
  );
  for (const serial of [1, 2]) {
    writer.add({ serial, owner: "ann", path, format: "text", event: released(0), jobCount: 1 });
    await vi.waitUntil(() => reports.length === serial, 20_000);
  }
  expect(readFileSync(path, "utf8")).toBe(formatEvent(released(0), "text").repeat(2));
});
