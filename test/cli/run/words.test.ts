import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { afterAll, describe, expect, test } from "vitest";
import { itemsOf, rangeOf, wordsFor } from "../../../src/cli/run/items.ts";
import { appendedLines, timeLimitOf } from "../../../src/cli/run/options.ts";
import { Estimate } from "../../../src/cli/run/progress.ts";
import { Arguments } from "../../../src/client/command.ts";

const given = (name, value) => new Arguments([{ name, values: [value], modifiers: "" }], []);

test.each([
  ["90", 5400],
  ["1:30", 90],
  ["02:03:04", 7384],
  ["1-2", 93_600],
  ["1-2:03", 93_780],
  ["1-02:03:04", 93_784],
  ["90s", 90],
  ["1H30m", 5400],
  ["0.5 s", 1],
  ["2 days", 172_800],
  ["0", 0],
  ["UNLIMITED", 0],
])("--time %s is %d seconds", (text, seconds) => {
  expect(timeLimitOf(text)).toBe(seconds);
});

test.each([
  ...["", "soon", "-5", "1.5", "1:2:3:4", "99999999999"].map((value) => ["time", value]),
  ["gpus", "a100:1"],
  ["disk", "lots"],
  ["memory", "lots"],
  ["memory", "0"],
  ["cpus", "many"],
  ["image", "a.sif\nqueue"],
])("--%s refuses %j", (name, value) => {
  expect(() => appendedLines(given(name, value))).toThrow(`--${name} cannot be`);
});

test.each([
  ["1-3", "1 2 3"],
  ["0-25:10", "0 10 20"],
  ["7, 1-2", "7 1 2"],
  ["08..10", "08 09 10"],
  ["-1-1", "-1 0 1"],
])("the range %s is %s", (text, items) => {
  expect(rangeOf(text, 3).join(" ")).toBe(items);
});

test("a range that is backwards, endless or too long is refused at once", () => {
  for (const text of ["3-1", "1-5:0", "a-z", ""]) expect(() => rangeOf(text, 10)).toThrow("--range cannot be");
  expect(() => rangeOf("1-9%2", 10)).toThrow("leave out the %");
  for (const text of ["1-11", "1-999999999999"]) expect(() => rangeOf(text, 10)).toThrow("MAX_JOBS_PER_SUBMISSION");
});

describe("a list", () => {
  const folder = mkdtempSync(`${tmpdir()}/kuntur-test-`);
  afterAll(() => rmSync(folder, { recursive: true }));
  const read = (bytes) => {
    writeFileSync(`${folder}/list`, bytes);
    return itemsOf(given("each", `${folder}/list`), 3);
  };

  test.each([
    "a b\n#ñ\nx",
    "\ufeffa b\r\n#ñ\r\nx\r\n\r\n",
    "a b\r#ñ\rx\r",
    "\n  a b \t\n \n#ñ\u00a0\nx\n",
    Buffer.from("\ufeffa b\r\n#ñ\r\nx\r\n", "utf16le"),
  ])("is the same however it was saved: %#", (bytes) => {
    expect(read(bytes)).toEqual(["a b", "#ñ", "x"]);
  });

  test("is refused if it is empty, binary or too long", () => {
    expect(() => read("\n \n")).toThrow("has no items");
    expect(() => read("a\0b")).toThrow("not a text file");
    expect(() => read("1\n2\n3\n4")).toThrow("MAX_JOBS_PER_SUBMISSION");
    expect(() => read("x".repeat(2 ** 17))).toThrow("longer than");
  });
});

describe("an item", () => {
  const item = `it's  "a" $(echo b) \`echo c\`; * \\ $& {}`;

  test("replaces each {}, or else comes last", () => {
    expect(wordsFor(["cp", "{}", "to/{}.bak"], item)).toEqual(["cp", item, `to/${item}.bak`]);
    expect(wordsFor(["gzip", "-9"], item)).toEqual(["gzip", "-9", item]);
  });

  test.each([
    ["sh", "-c", "printf %s {}"],
    ["sh", "-c", 'printf %s "{}"'],
    ["sh", "-ec", "printf %s '{}'"],
    ["sh", "-c", `: "'" '"' \\"; printf %s "$(printf %s {})"`],
    ["env", "bash", "-c", "-o", "pipefail", "(printf %s {})"],
    ["sh", "-c", 'printf %s "$1"', "sh", "{}"],
  ])("stays text in %s %s %s", (...words) => {
    const [program, ...rest] = wordsFor(words, item);
    expect(execFileSync(program, rest, { encoding: "utf8" })).toBe(item);
  });
});

test("the time left follows the pace of the jobs, and leaves out their first wait", () => {
  const estimate = new Estimate();
  const at = (seconds, done, running) => estimate.secondsLeft({ total: 40, done, running, held: 0 }, 1000 * seconds);
  expect([at(0, 0, 0), at(500, 0, 4), at(510, 1, 4)]).toEqual([undefined, undefined, undefined]);
  expect([at(510, 4, 4), at(515, 4, 4), at(520, 8, 4)]).toEqual([90, 85, 80]);
  expect(at(590, 38, 2)).toBeCloseTo(9.5, 1);
});
