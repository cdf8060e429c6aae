import { expect, test } from "vitest";
import { shapeOf } from "../../../src/languages/dag/index.ts";
import { dagOf, readingOf } from "./fixture.ts";

const names = (nodes) => nodes.map(({ name }) => name).join(" ");
const edgesOf = ({ dependencies }) =>
  dependencies.map(({ parents, children }) => `${names(parents)} > ${names(children)}`);

test("commands may come in any order and letter case, and the last word on a node counts", () => {
  const { nodes, categoryLimits } = dagOf(
    [
      "\ufeffRetry All_Nodes 3",
      "parent a child \\",
      "  b",
      'job a "my a.sub" dir work noop',
      "JOB b b.sub DONE",
      "FINAL z z.sub",
      "RETRY a 5 UNLESS-EXIT 2",
      'VARS a APPEND x = "say \\"hi\\" \\\\ \\n" +Tag="1"',
      "SCRIPT DEFER 4 10 DEBUG out ALL post a check $RETURN",
      "ABORT-DAG-ON b 300",
      "CATEGORY a big\r\nMAXJOBS big 2",
    ].join("\n"),
  );
  expect(nodes).toMatchObject([
    {
      work: { file: "my a.sub" },
      folder: "work",
      isNoop: true,
      retries: 5,
      unlessExit: 2,
      variables: [
        { name: "x", value: 'say "hi" \\ \\n', place: "APPEND" },
        { name: "MY.Tag", value: "1" },
      ],
      scripts: { POST: { words: ["check", "$RETURN"], defer: { status: 4, seconds: 10 }, debug: { file: "out" } } },
    },
    { isDone: true, retries: 3, abortOn: { value: 300, exitStatus: 44 } },
    { role: "final", retries: 0 },
  ]);
  expect([...categoryLimits]).toEqual([["big", 2]]);
});

test("submit commands may stand in the DAG file", () => {
  const { nodes } = dagOf(
    "JOB a {\n x = {1}\n} DIR d\nJOB b @=end\n}\n@end\nJOB c shared\nSUBMIT-DESCRIPTION shared {\ny = 2\n}",
  );
  expect(nodes).toMatchObject([
    { folder: "d", work: { kind: "inline", text: " x = {1}\n" } },
    { work: { text: "}\n" } },
    { work: { text: "y = 2\n", at: { line: 8 } } },
  ]);
});

test("a splice joins by its first and last nodes, and keeps its folder, categories and ALL_NODES to itself", () => {
  const dag = dagOf("JOB a s\nSPLICE x in.dag DIR d\nINCLUDE more\nPARENT a CHILD x\nPARENT x CHILD b\nMAXJOBS x+c 1", {
    more: "JOB b s\nPRIORITY ALL_NODES 1",
    "d/in.dag": "JOB p s DIR e\nJOB q s\nJOB r s\nPARENT p CHILD q\nCATEGORY p c\nCATEGORY q +all\nMAXJOBS c 9",
  });
  expect(edgesOf(dag)).toEqual(["x+p > x+q", "a > x+p x+r", "x+q x+r > b"]);
  expect(
    dag.nodes.map(({ name, folder, priority, category = "" }) => `${name} ${folder} ${priority} ${category}`),
  ).toEqual(["a . 1 ", "x+p d/e 0 x+c", "x+q d 0 +all", "x+r d 0 ", "b . 1 "]);
  expect(dag.categoryLimits.get("x+c")).toBe(1);
});

test("several files make one DAG, whose rescue file names nodes in full", () => {
  const others = { "d/two.dag": "JOB a s", rescue: "DONE 1.a", stale: "\nDONE gone" };
  const { dag, rescue } = readingOf("JOB a s", others, { files: ["main.dag", "d/two.dag"], usesDagFolder: true });
  rescue("rescue");
  expect(dag.nodes).toMatchObject([
    { name: "0.a", folder: ".", isDone: false },
    { name: "1.a", folder: "d", isDone: true },
  ]);
  expect(() => rescue("stale")).toThrow(/stale:2: there is no node gone\n.*-force/);
});

test.each([
  ["PARENT a CHILD b\nJOB c s\nPARENT b CHILD c\nPARENT c CHILD b", /:6: .*cycle.*: (b -> c -> b|c -> b -> c)\n/],
  ["PARENT a CHILD a", /:3: .*: a -> a\n/],
  ["JOB first s\nRETRY frist 1", /:4: there is no node frist\n.*did you mean first/],
  ["JOB a s", /:3: the name a is taken, at main.dag:1/],
  ["PARNET a CHILD b", /:3: "PARNET" is not a DAG command\n.*PARENT/],
  ["PARENT a b", /:3: PARENT lacks a child/],
  ["JOB c s # why", /:3: .*\n.*comment on a line of its own/],
  ["RETRY a many", /:3: the count must be a whole number/],
  ["VARS a x=1 y", /:3: VARS does not take "y"/],
  ['VARS a x="1', /:3: VARS does not take/],
  ["TOLERANCE a 101%", /:3: TOLERANCE needs/],
  ["DONE ALL_NODES", /:3: DONE cannot name ALL_NODES/],
  ["CONNECT a b", /:3: there is no splice a/],
  ["PROVISIONER p s\nPROVISIONER q s", /:4: p is the PROVISIONER node already/],
  ["VARS a x=\u201c1\u201d", /:3: .*\n.*straight quotes/],
  ["JOB c {\nx = 1", /:3: this submit description is never closed/],
  ["FINAL z s\nPARENT a CHILD z", /:4: PARENT cannot name the FINAL node/],
  ["SERVICE c s\nPARENT c CHILD a", /:4: PARENT cannot name the SERVICE node/],
  ["INCLUDE nowhere", /:3: the DAG file nowhere does not exist/],
  ["SPLICE x ./main.dag", /:3: .*main.dag -> main.dag/],
  ["CATEGORY b c\nMAXJOBS c 0", /:2: b could never start/],
  ["SET_JOB_ATTR x = 1 +", /^main.dag:3: /],
])("%j is refused with its line", (text, message) => {
  expect(() => dagOf(`JOB a s\nJOB b s\n${text}`)).toThrow(message);
});

test("HTCondor 25's spellings are taken", () => {
  const { nodes, statusFile } = dagOf(
    [
      "// a remark",
      "submit_description d @=step-one # why\n// more\nx = 1\n@step-one",
      "JOB o'neil 'my a.sub' DIR up/\"two words\"",
      "JOB b\\\n// between\n\nd",
      "VARS b seed=42 title='it\\'s so' call=f(\"a b\") empty=''",
      "ABORT_DAG_ON b 9\nPRE-SKIP b 7",
      "SCRIPT DEBUG pre.txt ALL DEFER 4 10 PRE b /bin/true",
      "NODE-STATUS-FILE status ALWAYS-UPDATE 5",
    ].join("\n"),
  );
  expect(nodes).toMatchObject([
    { name: "o'neil", work: { file: "my a.sub" }, folder: "up/two words" },
    {
      work: { text: "#\nx = 1\n" },
      variables: ["42", "it's so", 'f("a b")', ""].map((value) => ({ value })),
      abortOn: { value: 9 },
      preSkip: 7,
      scripts: { PRE: { defer: { status: 4 }, debug: { file: "pre.txt" } } },
    },
  ]);
  expect(statusFile).toEqual({ file: "status", minGapSeconds: 5, always: true });
});

test("a description is known in the whole DAG, and an outer one overrides a splice's with a warning", () => {
  const describe = (name, text) => `SUBMIT-DESCRIPTION ${name} {\n${text}\n}\n`;
  const { nodes, warnings } = dagOf(`JOB a inner\nSPLICE x in\n${describe("both", "outer")}`, {
    in: `JOB b both\n${describe("both", "lost")}${describe("inner", "inner")}`,
  });
  expect(nodes.map(({ work }) => work.text)).toEqual(["inner\n", "outer\n"]);
  expect(warnings).toMatchObject([{ code: "overridden-description", at: { file: "in" } }]);
});

test("CONNECT joins two splices pin by pin", () => {
  const files = {
    out: "JOB p s\nJOB q s\nPIN_OUT p 1\nPIN_OUT q 2",
    in: "JOB r s\nJOB t s\nPIN_IN r 1\nPIN_IN t 1\nPIN_IN t 2",
  };
  const text = "SPLICE x out\nSPLICE y in\nCONNECT x y";
  expect(edgesOf(dagOf(text, files))).toEqual(["x+p > y+r y+t", "x+q > y+t"]);
  expect(() => dagOf(text, { ...files, in: `${files.in}\nPIN_IN t 3` })).toThrow("x has no PIN_OUT 3");
  expect(() => dagOf(text, { ...files, in: `${files.in}\nJOB u s` })).toThrow("y+u has neither a parent nor a PIN_IN");
});

test("a check goes on after each mistake", () => {
  const found = [];
  const onMistake = ({ reason, complaint }, file) => found.push(`${file}:${complaint.at.line} ${reason}`);
  const text = "JOB a s\nJOB a s\nSPLICE x in DIR d\nPARENT a u CHILD v\nREJECT";
  readingOf(text, { "d/in": "NONSENSE" }, { onMistake });
  expect(found).toEqual([
    "main.dag:2 Node a is already defined in the DAG",
    "in:1 'NONSENSE' is not a valid DAG command",
    "main.dag:4 References to undefined nodes: Parents [u] Children [v]",
    "main.dag:5 DAG marked with REJECT command",
  ]);
});

test("a graph is measured with or without join nodes, and its cycle is named", () => {
  const jobs = "JOB a s\nJOB b s\nJOB c s\nJOB d s\nJOB e s\nFINAL z s\nPARENT a b CHILD c d e\n";
  expect(shapeOf(dagOf(jobs))).toEqual({ joins: 1, arcs: 5, widths: [2, 1, 3] });
  expect(shapeOf(dagOf(jobs), false)).toEqual({ joins: 0, arcs: 6, widths: [2, 3] });
  const cyclic = dagOf(`${jobs}PARENT c CHILD d\nPARENT d CHILD c`, {}, { onMistake() {} });
  expect(shapeOf(cyclic, false).cycle).toBe("a -> c -> d -> c");
});

test("files that take each other in over and over are refused", () => {
  const files = Object.fromEntries(
    Array.from({ length: 40 }, (_, level) => [level, `INCLUDE ${level + 1}\n`.repeat(2)]),
  );
  expect(() => dagOf("INCLUDE 0", { ...files, 40: "" })).toThrow(/past the limit/);
});

test("a continued line goes on past a blank one, but does not swallow the command after it", () => {
  const dag = dagOf("JOB a n\nJOB b n\nSCRIPT PRE a p \\\n\nPARENT a \\\n\nCHILD b");
  expect([dag.nodes[0].scripts.PRE.words, edgesOf(dag)]).toEqual([["p"], ["a > b"]]);
});
