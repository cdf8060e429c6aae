import { execFile, execFileSync, spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { buildSync } from "esbuild";
import { afterEach, beforeEach, expect, onTestFinished, test } from "vitest";
import { LogFile } from "../../src/os/daemon/log.ts";
import { lacks } from "../support/needs.ts";
import { until } from "../support/pool.ts";

const ROOT = join(import.meta.dirname, "../..");

let folder;
let path;
beforeEach(() => {
  folder = fs.mkdtempSync(join(tmpdir(), "kuntur-test-"));
  path = join(folder, "Log");
});
afterEach(() => spawnSync("rm", ["-rf", folder]));

function open(amount, kept = 1, unit = "bytes") {
  const file = new LogFile(path, {
    rules: () => ({ limit: { unit, amount }, kept }),
    complain: (fields) => file.write(`${JSON.stringify(fields)}\n`),
  });
  return file;
}
const read = (name) => fs.readFileSync(join(folder, name), "utf8");
const logs = () => fs.readdirSync(folder).filter((name) => name.startsWith("Log"));

test("the few lines of one job are written at once, and a flood soon after", async () => {
  const file = open(1e6);
  const gather = (count) => Array.from({ length: count }, () => file.gather(() => "x\n"));
  gather(5);
  expect(read("Log")).toHaveLength(2 * 5);
  gather(95);
  expect(read("Log").length).toBeLessThan(2 * 100);
  await until(() => read("Log").length === 2 * 100);
});

test("a full log becomes the .old file", () => {
  const file = open(4);
  for (const line of "abcde") file.write(`${line}\n`);
  expect(logs()).toEqual(["Log", "Log.old"]);
  expect(logs().map(read)).toEqual(["e\n", "c\nd\n"]);
});

test("of several rotated files the oldest ends in .old, and the others sort by time", () => {
  const file = open(1, 3);
  for (const line of "abcdef") file.write(`${line}\n`);
  expect(logs().join(" ")).toMatch(/^Log( Log\.\d{8}T\d{6}){2} Log\.old$/);
  expect(logs().map(read)).toEqual(["f\n", "d\n", "e\n", "c\n"]);
  open(1, 1).write("g\n");
  expect(logs().map(read)).toEqual(["g\n", "f\n"]);
});

test("by time, a log is rotated at the first line of a new period, whoever wrote the last", () => {
  fs.writeFileSync(path, "before\n");
  fs.utimesSync(path, 0, new Date("2001-03-01T23:59:58Z"));
  const file = open(1e9, 2, "seconds");
  file.write("a\n");
  file.write("b\n");
  expect(logs()).toEqual(["Log", "Log.20010301T235958"]);
  expect(logs().map(read)).toEqual(["a\nb\n", "before\n"]);
});

test("a link stays where it is", () => {
  fs.symlinkSync(join(folder, "elsewhere"), path);
  const file = open(1);
  for (const line of "abc") file.write(`${line}\n`);
  expect([logs(), read("elsewhere")]).toEqual([["Log"], "a\nb\nc\n"]);
});

test("a log that cannot be rotated says so once, and keeps its lines", () => {
  fs.mkdirSync(join(folder, ".Log.lock"));
  const file = open(1);
  for (const line of "abc") file.write(`${line}\n`);
  expect(read("Log")).toMatch(/^a\nb\n\{"problem":"EISDIR.*\nc\n$/);
});

test("processes that write and rotate one log lose no line, and their crashes are in the newest file", async () => {
  const contents = `
    import { LogFile } from "./src/os/daemon/log.ts";
    const [path, name] = process.argv.slice(2);
    const rules = () => ({ limit: { unit: "bytes", amount: 500 }, kept: 1000 });
    const file = new LogFile(path, { rules, complain: console.error, takesOutput: true });
    for (let line = 0; line < 1500; line++) {
      const text = name + " " + line + "\\n";
      if (name === "c") file.gather(() => text);
      else file.write(text);
    }
    if (name === "crash") throw "its last words";`;
  const define = { "import.meta.dirname": JSON.stringify(join(ROOT, "dist")) };
  const options = { stdin: { contents, resolveDir: ROOT }, bundle: true, platform: "node", write: false, define };
  const [{ text }] = buildSync({ ...options, packages: "external", minify: true, lineLimit: 80 }).outputFiles;
  const write = (name) => {
    const done = promisify(execFile)(process.execPath, ["-", path, name]);
    done.child.stdin.end(text);
    return done;
  };
  await Promise.all(["a", "b", "c"].map(write));
  const lines = logs().flatMap((name) => read(name).match(/.+/g) ?? []);
  expect([lines.length, new Set(lines).size]).toEqual([4500, 4500]);
  expect(logs().filter((name) => name !== "Log" && read(name).length < 500)).toEqual([]);
  await expect(write("crash")).rejects.toThrow();
  expect(read("Log")).toContain("its last words");
});

test.skipIf(lacks("logrotate")).each(["create", "nocreate", "copytruncate"])(
  "logrotate, if installed, can %s",
  (how) => {
    const file = open(0);
    file.write("before\n");
    fs.writeFileSync(join(folder, "rules"), `${path} {\nrotate 1\n${how}\n}\n`, { mode: 0o644 });
    execFileSync("logrotate", ["--force", "--state", join(folder, "state"), join(folder, "rules")]);
    file.write("after\n");
    expect([read("Log.1"), read("Log")]).toEqual(["before\n", "after\n"]);
  },
);

test.skipIf(lacks("mounts"))("on a full disk, which only root can mount, whole lines wait for room", async () => {
  const disk = fs.mkdtempSync(join(tmpdir(), "kuntur-test-"));
  execFileSync("mount", ["-t", "tmpfs", "-o", "size=4m", "kuntur-test", disk]);
  onTestFinished(() => {
    spawnSync("umount", ["--lazy", disk]);
    fs.rmdirSync(disk);
  });
  path = join(disk, "Log");
  const file = open(0);
  const lines = Array.from({ length: 1500 }, (_, index) => `${String(index).padEnd(999)}\n`);
  file.write(lines[0]);
  expect(() => fs.writeFileSync(join(disk, "filler"), Buffer.alloc(5 << 20))).toThrow("ENOSPC");
  for (const line of lines.slice(1)) file.write(line);
  expect(fs.readFileSync(path, "utf8")).toMatch(/^(.{999}\n)+$/);
  fs.rmSync(join(disk, "filler"));
  const [, dropped] = await until(() => /"dropped":(\d+)/.exec(fs.readFileSync(path, "utf8")));
  expect(Number(dropped)).toBeLessThan(500);
  expect(fs.readFileSync(path, "utf8")).toBe(`${lines.slice(0, -dropped).join("")}{"dropped":${dropped}}\n`);
});
