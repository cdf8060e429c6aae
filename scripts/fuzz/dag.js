import assert from "node:assert/strict";
import { Workflow } from "../../src/dagman/workflow/workflow.ts";
import { readDag } from "../../src/languages/dag/index.ts";

export const seeds = [
  "JOB a a.sub DIR d NOOP\nJOB b b.sub DONE\nJOB c c.sub\nPARENT a b CHILD c\nRETRY ALL_NODES 2 UNLESS-EXIT 3",
  'JOB a {\nexecutable = x\n}\nJOB b @=end\nqueue\n@end\nVARS a APPEND x="\\"1\\"" +y="2"\nPRIORITY b -4',
  "SUBMIT-DESCRIPTION d {\nx = 1\n}\nJOB a d\nFINAL z d\nSCRIPT DEFER 1 2 DEBUG f ALL PRE a x $JOB\nPRE_SKIP a 1",
  "SPLICE s inner\nSPLICE t inner DIR .\nINCLUDE more\nPARENT s CHILD t m\nMAXJOBS s+c 1\nMAXJOBS +all 2",
  "SUBDAG EXTERNAL a inner\nABORT-DAG-ON a 1 RETURN 0\nSCRIPT POST a x\nCONFIG c\nDOT g UPDATE INCLUDE h",
  "JOB a s\nNODE_STATUS_FILE f 3 ALWAYS-UPDATE\nSET_JOB_ATTR x = 1 + 2\nENV GET A B\nENV SET A=1;B=2\nDONE a",
  "PROVISIONER p s\nSERVICE v s\nJOB a s\nJOB b s\nWEAK PARENT a CHILD b\nTOLERANCE a 5% WAIT\nSAVE_POINT_FILE b 'x y'",
  "// pins\nSPLICE s pins\nSPLICE t pins\nCONNECT s t\nJOBSTATE_LOG f\nVARS s+p x=1 y='2'",
];

export const tokens = [
  ["\nJOB ", "\nPARENT ", " CHILD ", "\nSPLICE ", "\nINCLUDE ", "\nFINAL ", "\nVARS ", "\nCATEGORY ", "\nDONE "],
  [" ALL_NODES", " DIR ", " a", " b", " s+p", " main", " inner", " {\n", "\n}\n", " @=", "\\\n", "+"],
].flat();

const OTHERS = {
  inner: "JOB p s\nJOB q s\nPARENT p CHILD q\nCATEGORY p c\nCATEGORY q +all",
  more: "JOB m s",
  pins: "JOB p s\nPIN_IN p 1\nPIN_OUT p 1",
};

/** A DAG that is accepted must run to its end, with nothing left waiting. */
export function fuzz(text) {
  const files = new Map(Object.entries({ ...OTHERS, main: text }));
  const { dag } = readDag(
    { files: ["main"] },
    { read: (path) => (files.has(path) ? Buffer.from(files.get(path)) : undefined) },
  );
  const workflow = new Workflow(dag, {});
  const scripts = workflow.dueScripts();
  while (!workflow.isOver) {
    const { node, script } = scripts.pop() ?? { node: workflow.next };
    assert.ok(node, "some node can move");
    if (!script) workflow.step({ kind: "submitted", node: node.name });
    const kind = script ? `${script.toLowerCase()}Ended` : "jobsEnded";
    const effects = workflow.step({ kind, node: node.name, result: { value: 0, exits: [] } });
    if (effects.some((effect) => effect.kind === "cancel")) scripts.length = 0;
    scripts.push(...effects.filter((effect) => effect.kind === "runScript"));
  }
  assert.ok(workflow.isStopped || workflow.counts.done === workflow.total, "every node has run");
}
