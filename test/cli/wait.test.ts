import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { expect, test, vi } from "vitest";
import { type EventBody, formatEvent, type LogFormat } from "../../src/languages/joblog/index.ts";
import { scratchFolder } from "../transfer/fixture.ts";

const effort = { userSeconds: 0, systemSeconds: 0, bytesSent: 0, bytesReceived: 0 };
const BODIES = {
  submit: { kind: "submit", host: "<a>" },
  execute: { kind: "execute", host: "<b>", slotName: "slot1" },
  held: { kind: "held", reason: "paused", code: 1, subcode: 0 },
  aborted: { kind: "aborted", reason: "removed" },
  failed: { kind: "terminated", exit: { kind: "code", code: 1 }, run: effort, total: effort, resources: [] },
} satisfies Record<string, EventBody>;

type Step = [keyof typeof BODIES, cluster: number, proc: number];

const STORY: Step[] = [
  ["submit", 1, 0],
  ["submit", 1, 1],
  ["execute", 1, 0],
  ["failed", 1, 0],
  ["aborted", 1, 1],
  ["submit", 2, 0],
  ["held", 2, 0],
];

function logOf(steps: Step[], format: LogFormat = "text"): string {
  const atMs = Date.UTC(2026, 2, 1, 12);
  return steps.map(([name, cluster, proc]) => formatEvent({ cluster, proc, atMs, ...BODIES[name] }, format)).join("");
}

function startWait(line: string, log = logOf(STORY), env = process.env) {
  const cwd = scratchFolder();
  writeFileSync(`${cwd}/log`, log);
  const child = spawn(process.execPath, [resolve("bin/kuntur"), "wait", ...line.split(" ").filter(Boolean)], {
    cwd,
    env,
  });
  const seen = { stdout: "", stderr: "" };
  child.stdout.on("data", (bytes) => (seen.stdout += bytes));
  child.stderr.on("data", (bytes) => (seen.stderr += bytes));
  return { path: `${cwd}/log`, seen, ended: once(child, "close").then(([status]) => ({ status, ...seen })) };
}

test.each([
  ["log 1", 0, "All jobs done.\n"],
  ["-wait 0 log", 1, "Time expired.\n"],
  ["-wait 1 log 2.0", 1, "Time expired.\n"],
  ["-num 2 log", 0, "Specifed number of jobs (2) done.\n"],
  ["-all -wait 0 log 1", 1, "Time expired.\n"],
  ["-status -log log 1.0", 0, "1.0.0 submitted\n1.0.0 executing on host <b>\n1.0.0 completed\nAll jobs done.\n"],
])("condor_wait %s exits with %i", async (line, status, stdout) => {
  expect(await startWait(line).ended).toEqual({ status, stdout, stderr: "" });
});

test.each(["text", "xml"] as const)("it waits for a held job until a growing %s log shows its end", async (format) => {
  const { path, seen, ended } = startWait("-status -wait 9999999999 log", logOf(STORY, format));
  await vi.waitUntil(() => seen.stdout.includes("2.0.0 submitted"), 30_000);
  appendFileSync(path, logOf([["aborted", 2, 0]], format));
  expect(await ended).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/2\.0\.0 aborted\nAll jobs done\.\n$/),
  });
});

test("a job that the log does not mention is done, with a warning", async () => {
  expect(await startWait("log 9").ended).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("no events of job 9"),
  });
});

test.each([
  ["-echo", "009 (001.001.000) 03/01 12:00:00 Job was aborted.\n\tremoved\n...\n"],
  ["-echo:utc,iso_date", "009 (001.001.000) 2026-03-01 17:00:00Z Job was aborted."],
  ["-echo:XML", '    <a n="Reason"><s>removed</s></a>\n</c>\n'],
])("%s prints the events", async (option, part) => {
  const log = "009 (001.001.000) 2026-03-01 12:00:00 Job was aborted.\n\tremoved\n...\n";
  expect((await startWait(`${option} log`, log, { TZ: "America/Lima" }).ended).stdout).toContain(part);
});

test.each([
  ["", "no job log"],
  ["missing", "Couldn't open missing: No such file or directory"],
  ["log x", "Couldn't understand job number: x"],
  ["-num 0 log", "1 or more"],
  ["-num 1 -allevents log", "cannot be used with"],
])("condor_wait %s is refused", async (line, complaint) => {
  expect(await startWait(line).ended).toEqual({ status: 1, stdout: "", stderr: expect.stringContaining(complaint) });
});
