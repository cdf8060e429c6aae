import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";
import { diskFiles, prepareSubmission } from "../../../src/client/submission.ts";
import { configFromText } from "../../../src/languages/config/index.ts";

const KUNTUR = resolve("bin/kuntur");
let folder: string;

beforeEach(() => {
  folder = mkdtempSync(join(tmpdir(), "kuntur-submit-"));
  writeFileSync(join(folder, "config"), "");
  writeFileSync(join(folder, "job.sub"), "executable = /bin/sh\narguments = $(word:none)\nqueue 2\n");
});
afterEach(() => rmSync(folder, { recursive: true }));

function condorSubmit(words: string[], input = "") {
  const env = { ...process.env, CONDOR_CONFIG: join(folder, "config") };
  return spawnSync(process.execPath, [KUNTUR, "submit", ...words], { cwd: folder, env, input, encoding: "utf8" });
}

test("a dry run writes the first job whole and the others as differences", () => {
  const { stdout } = condorSubmit(["-dry-run:cluster=40", "ads", "word=$(Process)", "-batch-name", "a b", "job.sub"]);
  expect(stdout).toBe("Dry-Run job(s)..\n2 job(s) dry-run to cluster 40.\n");
  const [first, second] = readFileSync(join(folder, "ads"), "utf8").split("\n\n");
  expect(first.split("\n")).toEqual(expect.arrayContaining(['Args="0"', 'JobBatchName="a b"', "ClusterId=40"]));
  expect(second).toBe('Args="1"\nProcId=1');
});

test("a description may come from standard input or from the command line alone", () => {
  expect(condorSubmit(["--terse", "-dry", "ads"], "executable = /bin/sh\nqueue 3").stdout).toBe("1.0 - 1.2\n");
  const words = ["-terse", "-dry", "ads", "executable=/bin/sh", "-queue", "2", "arguments", "from", "-"];
  expect(condorSubmit(words, "a\nb\n").stdout).toBe("1.0 - 1.3\n");
});

test("warnings go to standard error, and -unused silences those of unused lines", () => {
  const words = ["-dry-run", "ads", "-a", "requets_cpus = 2", "job.sub"];
  expect(condorSubmit(words)).toMatchObject({
    status: 0,
    stderr: expect.stringMatching(/^WARNING: .*\n.*request_cpus/),
  });
  expect(condorSubmit(["-unused", ...words]).stderr).toBe("");
});

test.each([
  [["absent.sub"], /absent.sub does not exist/],
  [["job.sub", "-maxjobs", "1"], /job.sub:3: .*-maxjobs allows 1/],
  [["job.sub", "-append", "queue 5"], /queue statement of its own/],
  [["job.sub", "job.sub"], /two submit files/],
])("%j is an error", (words, message) => {
  const { status, stdout, stderr } = condorSubmit(["-dry-run", "-", ...words]);
  expect([status, stdout, stderr.slice(0, 6)]).toEqual([1, "", "ERROR:"]);
  expect(stderr).toMatch(message);
});

test("a cluster id is reserved only once the description has been read", async () => {
  let reserved = 0;
  const prepare = (text: string) =>
    prepareSubmission({ from: { name: "text", text } }, configFromText(""), async () => ++reserved);
  await expect(prepare("executable = /bin/sh\nqueue\nqueue 2000000000")).rejects.toThrow(/MAX_JOBS_PER_SUBMISSION/);
  expect((await prepare("executable = /bin/sh\nqueue")).clusters).toMatchObject([{ id: 1 }]);
});

test("a log's folder is made for a real submission only", async () => {
  const from = { name: "text", text: `executable = /bin/sh\nlog = ${folder}/logs/$(Process)/log\nqueue 2` };
  await prepareSubmission({ from, purpose: "preview" }, configFromText(""), async () => 1);
  expect(existsSync(join(folder, "logs"))).toBe(false);
  await prepareSubmission({ from }, configFromText(""), async () => 1);
  expect(existsSync(join(folder, "logs/1"))).toBe(true);
});

test("the disk answers truly after many misses in one folder, and survives a circle of links", () => {
  mkdirSync(join(folder, "data"));
  writeFileSync(join(folder, "data/table"), "x".repeat(100_000));
  symlinkSync(".", join(folder, "data/again"));
  const files = diskFiles();
  const kinds = Array.from({ length: 50 }, (_, index) => files.kindOf(`${folder}/out.${index}`));
  expect(new Set(kinds)).toEqual(new Set([undefined]));
  expect(["job.sub", "data/", "."].map((name) => files.kindOf(`${folder}/${name}`))).toEqual([
    "file",
    "folder",
    "folder",
  ]);
  expect(Math.floor(files.sizeKiB(`${folder}/data`) / 98)).toBe(1);
});
