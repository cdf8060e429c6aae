import fc from "fast-check";
import { expect, test } from "vitest";
import { NodeJobs } from "../../src/dagman/workflow/node-jobs.ts";
import { Workflow } from "../../src/dagman/workflow/workflow.ts";
import { dagOf } from "../languages/dag/fixture.ts";

/** Runs one thing at a time. `values` gives each step, such as `a PRE`, its exit values in turn. */
function play(text, values = {}, rules = {}) {
  const workflow = new Workflow(dagOf(text), rules);
  const due = workflow.dueScripts();
  const trace = [];
  while (!workflow.isOver) {
    const { node, script } = due.shift() ?? { node: workflow.next };
    const step = script ? `${node.name} ${script}` : node.name;
    trace.push(step);
    if (!script) workflow.step({ kind: "submitted", node: node.name });
    const kind = script ? `${script.toLowerCase()}Ended` : "jobsEnded";
    const effects = workflow.step({ kind, node: node.name, result: { value: values[step]?.shift() ?? 0, exits: [] } });
    due.push(...effects.filter((effect) => effect.kind === "runScript"));
  }
  return { trace: trace.join(", "), counts: workflow.counts, exitStatus: workflow.exitStatus };
}

const SCRIPTED = "JOB a s\nJOB b s\nPARENT a CHILD b\nSCRIPT PRE a x\nSCRIPT POST a x\n";

test.each([
  ["a POST script overrules the job", "", { a: [1] }, "a PRE, a, a POST, b", 0],
  ["a failed PRE script ends the node", "", { "a PRE": [1] }, "a PRE", 1],
  ["PRE_SKIP skips the rest", "PRE_SKIP a 7", { "a PRE": [7] }, "a PRE, b", 0],
  ["a retry begins at PRE", "RETRY a 1", { "a POST": [1, 1] }, "a PRE, a, a POST, a PRE, a, a POST", 1],
  ["UNLESS-EXIT ends the retries", "RETRY a 5 UNLESS-EXIT 2", { "a PRE": [1, 2] }, "a PRE, a PRE", 1],
  ["an abort overrules retries", "RETRY a 5\nABORT-DAG-ON a 3 RETURN 9\nJOB c s", { "a PRE": [3] }, "a PRE", 9],
  ["the final node has the last word", "FINAL z s", { "a PRE": [1] }, "a PRE, z", 0],
  ["it also follows an abort", "FINAL z s\nABORT-DAG-ON a 3 RETURN 0", { "a PRE": [3], z: [5] }, "a PRE, z", 1],
  ["a weak child follows a failure", "JOB c s\nWEAK PARENT a CHILD c", { "a PRE": [1] }, "a PRE, c", 1],
  ["but not a node that never ran", "JOB c s\nWEAK PARENT b CHILD c", { "a PRE": [1] }, "a PRE", 1],
  ["a strong dependency overrules a weak one", "WEAK PARENT a CHILD b", { "a PRE": [1] }, "a PRE", 1],
  ["a service goes first, and may fail", "DONE a\nPRIORITY b 9\nSERVICE v s", { v: [1] }, "v, b", 0],
  ["the workers wait for a provisioner", "PROVISIONER p s", {}, "p, a PRE, a, a POST, b", 0],
  ["and never start if it fails", "PROVISIONER p s\nFINAL z s", { p: [1], z: [1] }, "p, z", 1],
  ["priority goes before order", "DONE a\nJOB c s\nPRIORITY c 1", {}, "c, b", 0],
])("%s", (_, more, values, trace, exitStatus) => {
  expect(play(SCRIPTED + more, values)).toMatchObject({ trace, exitStatus });
});

test("a POST script can be made to follow a failed PRE script", () => {
  expect(play(SCRIPTED, { "a PRE": [1] }, { alwaysRunPost: true }).trace).toBe("a PRE, a POST, b");
});

test("workers start once the provisioner is ready, and a service outlasts a removal", () => {
  const dag = dagOf("JOB a s\nPROVISIONER p s\nSERVICE v s\nFINAL z s");
  const workflow = new Workflow(dag, {});
  const stages = () => workflow.states.map(({ stage }) => stage).join(" ");
  for (const node of ["v", "p"]) workflow.step({ kind: "submitted", node });
  expect(stages()).toBe("unready queued queued unready");
  workflow.step({ kind: "provisioned" });
  expect(stages()).toBe("ready queued queued unready");
  workflow.step({ kind: "stopped", why: "removed" });
  expect([stages(), workflow.total]).toEqual(["unready unready queued ready", 3]);
});

test("failed jobs can be submitted again on hold, until they are removed", () => {
  const outcome = play("JOB a s\nRETRY a 1", { a: [1, 1, -1002] }, { holdsFailedJobs: true });
  expect(outcome).toMatchObject({ trace: "a, a, a", exitStatus: 1 });
});

test.each([
  ["", 2, [0, 3, 4, 0], undefined, 0],
  ["", 1, [0, 3, 4, 0], 2, 3],
  ["", 1, [null, 3, 0, 0], 1, 3],
  ["TOLERANCE a 50%", 0, [1, 1, 0, 0], undefined, 0],
  ["TOLERANCE a 49%", 9, [1, 1, 0, 0], 1, 1],
  ["TOLERANCE a 0 WAIT", 0, [5, 0, 0, 0], undefined, 5],
])("%j with a usual tolerance of %i and the exits %j", (line, failures, codes, doomedBy, value) => {
  const jobs = new NodeJobs({ failures });
  jobs.add(dagOf(`JOB a s\n${line}`).nodes[0], [{ id: 5, size: 4, isLate: false }]);
  const sightings = codes.map((code, proc) =>
    jobs.see({
      cluster: 5,
      proc,
      ...(code === null ? { kind: "aborted" } : { kind: "terminated", exit: { kind: "code", code } }),
    }),
  );
  expect(sightings.flatMap(({ doomed }, proc) => (doomed ? proc : []))).toEqual([doomedBy ?? []].flat());
  expect(sightings.map(({ result }) => result?.value)).toEqual([undefined, undefined, undefined, value]);
});

test("neither depth nor width is a limit", () => {
  const names = (letter) => Array.from({ length: 15_000 }, (_, index) => `${letter}${index}`);
  const jobs = [...names("a"), ...names("b")].map((name) => `JOB ${name} s\n`).join("");
  const chain = names("b")
    .slice(1)
    .map((name, index) => `PARENT b${index} CHILD ${name}\n`)
    .join("");
  const text = `${jobs}${chain}PARENT ${names("a").join(" ")} CHILD ${names("b").join(" ")}`;
  expect(play(text, { b0: [1] }).counts).toMatchObject({ done: 15_000, failed: 1, futile: 14_999 });
});

test("in any order of endings, a node runs once, after its parents and within its category's limit", () => {
  const nodes = fc.array(
    fc.record({ parents: fc.array(fc.nat(), { maxLength: 3 }), category: fc.nat(2), fails: fc.boolean() }),
    { maxLength: 20 },
  );
  const property = fc.property(nodes, fc.infiniteStream(fc.nat()), (specs, choices) => {
    const parentsOf = (index) => (index === 0 ? [] : specs[index].parents.map((parent) => parent % index));
    const lines = specs.flatMap(({ category }, index) => [
      `JOB ${index} s\nCATEGORY ${index} c${category}`,
      ...parentsOf(index).map((parent) => `PARENT ${parent} CHILD ${index}`),
    ]);
    const workflow = new Workflow(dagOf([...lines, "MAXJOBS c0 1", "MAXJOBS c1 2"].join("\n")), {});
    const [queued, ran, done] = [[], [], new Set()];
    while (!workflow.isOver) {
      for (let node = workflow.next; node; node = workflow.next) {
        expect(parentsOf(node.index).every((parent) => done.has(parent))).toBe(true);
        workflow.step({ kind: "submitted", node: node.name });
        queued.push(node);
        ran.push(node.index);
      }
      for (const limit of [1, 2])
        expect(queued.filter(({ category }) => category === `c${limit - 1}`).length).toBeLessThanOrEqual(limit);
      const [{ name, index }] = queued.splice(choices.next().value % queued.length, 1);
      if (!specs[index].fails) done.add(index);
      workflow.step({ kind: "jobsEnded", node: name, result: { value: Number(specs[index].fails), exits: [] } });
    }
    const runnable = [...specs.keys()].filter((index) => parentsOf(index).every((parent) => done.has(parent)));
    expect(ran.toSorted((a, b) => a - b)).toEqual(runnable);
    expect(workflow.counts.futile).toBe(specs.length - runnable.length);
  });
  fc.assert(property, { seed: 7 });
});

test("the first of a node's jobs to fail dooms the others, and gives the node its value", () => {
  const jobs = new NodeJobs();
  jobs.add(dagOf("JOB a s").nodes[0], [{ id: 5, size: 3, isLate: false }]);
  const exit = (proc, code) => jobs.see({ kind: "terminated", cluster: 5, proc, exit: { kind: "code", code } });
  expect(exit(0, 0)).toMatchObject({ doomed: undefined, result: undefined });
  expect(exit(2, 4)).toMatchObject({ doomed: [5], result: undefined });
  expect(exit(2, 4)).toBeUndefined();
  expect(jobs.see({ kind: "aborted", cluster: 5, proc: 1 }).result).toMatchObject({ value: 4, exits: [0, null, 4] });
  expect(jobs.counts).toEqual({ idle: 0, running: 0, held: 0, ended: 3 });
});
