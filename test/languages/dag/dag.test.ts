import { expect, test } from "vitest";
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
    { isFinal: true, retries: 0 },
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
  ["VARS a x=1", /:3: VARS does not take "x=1"/],
  ["VARS a x=\u201c1\u201d", /:3: .*\n.*straight quotes/],
  ["JOB c {\nx = 1", /:3: this submit description is never closed/],
  ["FINAL z s\nPARENT a CHILD z", /:4: PARENT cannot name the FINAL node/],
  ["SERVICE c s", /:3: Kuntur does not support SERVICE/],
  ["INCLUDE nowhere", /:3: the DAG file nowhere does not exist/],
  ["SPLICE x ./main.dag", /:3: .*main.dag -> main.dag/],
  ["CATEGORY b c\nMAXJOBS c 0", /:2: b could never start/],
  ["SET_JOB_ATTR x = 1 +", /^main.dag:3: /],
])("%j is refused with its line", (text, message) => {
  expect(() => dagOf(`JOB a s\nJOB b s\n${text}`)).toThrow(message);
});

test("a command that is not acted on is warned of", () => {
  expect(dagOf("JOB a s\nJOBSTATE_LOG x").warnings).toMatchObject([
    { problem: "Kuntur writes no JOBSTATE_LOG", at: { line: 2 } },
  ]);
});

test("files that take each other in over and over are refused", () => {
  const files = Object.fromEntries(
    Array.from({ length: 40 }, (_, level) => [level, `INCLUDE ${level + 1}\n`.repeat(2)]),
  );
  expect(() => dagOf("INCLUDE 0", { ...files, 40: "" })).toThrow(/past the limit/);
});
