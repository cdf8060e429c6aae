import { describe, expect, test } from "vitest";
import { submit } from "./fixture.ts";

const files = {
  "in/b.csv": "",
  "in/a10.csv": "",
  "in/a2.csv": "",
  "in/.hidden.csv": "",
  "in/old.csv/x": "",
  "rows.txt": "\ufeffmonday , 3\r\n\r\n,\r\ntuesday\t4, or 5\r\n",
  "table.csv": 'y,x\r\nNew York , "3, 4"\r\nLima,5\r\n',
  "short.txt": "a b\nc\n",
  "semicolons.txt": "a;1\n",
  "queues.inc": "queue\n",
};

describe("queue statements", () => {
  test.each([
    ["queue", ["//0/0"]],
    ["n = 1\nqueue $(n) + 1", ["//0/0", "//0/1"]],
    ["queue 2 x in (p, q)", ["p//0/0", "p//0/1", "q//1/0", "q//1/1"]],
    ["QUEUE x IN (p\n# not this\n q r\n)", ["p//0/0", "q//1/0", "r//2/0"]],
    ["queue x in [1::2] a b c d", ["b//1/0", "d//3/0"]],
    ["queue x in [-1] a b c", ["c//2/0"]],
    ["queue x, y from rows.txt", ["monday/3/0/0", "tuesday/4, or 5/1/0"]],
    ["queue x y from (\n,only\nu v\x1fw, z\n)", ["/only/0/0", "u v/w, z/1/0"]],
    ["queue from table table.csv", ["3, 4/New York/0/0", "5/Lima/1/0"]],
    ["queue from [1:] TABLE table.csv", ["5/Lima/1/0"]],
    ["queue x from echo one two |", ["one//0/0", "two//1/0"]],
    ["queue x matching files in/*.csv in/b*", ["in/a10.csv//0/0", "in/a2.csv//1/0", "in/b.csv//2/0"]],
    ["queue x matching dirs */*.csv", ["in/old.csv///0/0"]],
    ["queue x matching in/[!b][[:digit:]].csv", ["in/a2.csv//0/0"]],
    ["x = kept\nqueue x in new\nqueue", ["new//0/0", "kept//0/0"]],
  ])("%j gives each job its item, row and step", (queue, labels) => {
    expect(submit(`+Label = "$(x)/$(y)/$(Row)/$(Step)"\n${queue}`, { files }).column("Label")).toEqual(labels);
  });

  test.each([
    ["queue -2", /job.sub:2: .*not a number of jobs/],
    ["queue 3 # three", /line of its own/],
    ["queue x in (a", /never closed/],
    ["queue x in", /nothing follows "in"/],
    ["queue x in [::0] a", /step of 0/],
    ["queue x from absent.txt", /absent.txt does not exist/],
    ["queue x, y from semicolons.txt", /not semicolons/],
    ["queue from table short.txt", /heading holds "a b"/],
    ["include : queues.inc", /queues.inc:1: .*included file/],
    ["request cpus = 2\nqueue", /job.sub:2: "request cpus" is not a valid name/],
    ["arguments = 1", /no queue statement/],
    ["queue 1e15", /the limit allows 20000/],
    ["queue 15000\nqueue 3000 x in a b", /job.sub:3: this makes 21000 jobs/],
  ])("%j is refused with its cause", (text, message) => {
    expect(() => submit(text, { files })).toThrow(message);
  });

  test("a short row leaves its last variables empty, with a warning", () => {
    const { column, warnings } = submit("arguments = $(x) $(y)\nqueue x, y from short.txt", { files });
    expect(column("Args")).toEqual(["a b", "c"]);
    expect(warnings).toMatchObject([{ code: "short-row" }]);
  });

  test.each(['"New York", 3', "paris; 3"])("the row %s draws a warning", (row) => {
    expect(submit(`queue x, y from (\n${row}\n)`).warnings[0]).toMatchObject({ code: "odd-row" });
  });

  test("a pattern that matches nothing queues nothing, and says so", () => {
    const { clusters, warnings } = submit("queue matching *.dat");
    expect(clusters).toEqual([]);
    expect(warnings.map(({ problem }) => problem)).toContain("nothing matches *.dat");
  });

  test("a pattern full of stars is matched without backtracking for ever", () => {
    expect(submit(`queue matching ${"*a".repeat(40)}b`, { files: { ["a".repeat(200)]: "" } }).ads).toEqual([]);
  });

  test("a new executable line starts a new cluster, but a variable in it does not", () => {
    const text = "arguments = $(JobId)\nqueue 2\nexecutable = $(p)\nqueue p in run.sh other.sh";
    const { column } = submit(text, { files: { "other.sh": "x" } });
    expect(column("Args")).toEqual(["7.0", "7.1", "8.0", "8.1"]);
    expect(column("Cmd").at(-1)).toBe("/home/ana/other.sh");
  });
});

describe("the rest of a description", () => {
  test("prepended lines lose to the file, and appended lines win", () => {
    const setup = { prepended: ["a = early", "b = early"], appended: ["arguments = $(arguments) late"], queue: "2" };
    expect(submit("a = file\narguments = $(a) $(b)", setup).column("Args")).toEqual(Array(2).fill("file early late"));
  });

  test("conditions and includes see the lines above them", () => {
    const text = "big = 1\nif $(big)\ninclude : big.inc\nelse\nrequest_cpus = 1\nendif\nqueue";
    const { column, warnings } = submit(text, { files: { "big.inc": "request_cpus = 16" } });
    expect([column("RequestCpus"), warnings]).toEqual([[16], []]);
  });

  test("a site's template takes arguments", () => {
    const config = "SUBMIT_TEMPLATE_NAMES = Cores\nSUBMIT_TEMPLATE_Cores = request_cpus = $(1:2)";
    expect(
      submit("use template : Cores(6)\nqueue\nuse template : cores\nqueue", { config }).column("RequestCpus"),
    ).toEqual([6, 2]);
    expect(() => submit("use template : Disks\nqueue", { config })).toThrow(/job.sub:2: .*Disks/);
  });

  test.each([
    ["requets_cpus = 4", /did you mean request_cpus\?/],
    ["request_cpu = 4", /did you mean request_cpus\?/],
    ["memory = 4", /did you mean request_memory\?/],
    ["request_mem = 4", /did you mean request_memory\?/],
    ["transfer_executable = no", /write false/],
    ["outptu = o", /did you mean output\?/],
    ["require_gpus = Capability > 7", /only with request_gpus/],
    ["arguments = one\u00a0two", /plain spaces/],
  ])("%j draws a warning with a cure", (line, cure) => {
    expect(submit(`${line}\nqueue 3`).warnings).toMatchObject([{ at: { line: 2 }, cure: expect.stringMatching(cure) }]);
  });

  test("a line after the last queue statement draws a warning", () => {
    expect(submit("queue\nrequest_cpus = 4").warnings).toMatchObject([{ code: "after-queue", at: { line: 3 } }]);
  });

  test("text pasted from a word processor means what was typed", () => {
    const typed = 'arguments = "a \'b c\'"\nrequirements = Site == "north"\nrequest_memory = 2 GB\nqueue 2 x in a b';
    const curly = typed.replace(/"(.*)"/g, "“$1”").replace(/'(.*)'/, "‘$1’");
    expect(submit(curly.replaceAll(" ", "\u00a0")).clusters).toEqual(submit(typed).clusters);
  });

  test("an apostrophe or accent within a value stays as it is", () => {
    expect(submit("arguments = l’été 東京\u3000駅\nqueue").column("Args")).toEqual(["l’été 東京\u3000駅"]);
  });
});
