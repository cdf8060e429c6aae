import { posix } from "node:path";
import { type ErrorInfo, UserError } from "../../base/errors.ts";
import type { Dag, DagNode, Dependency } from "./dag.ts";
import { DagFiles, type DagHost } from "./files.ts";
import { Precedence } from "./precedence.ts";
import { type Reading, Scope } from "./scope.ts";

export interface DagInput {
  /** Several run as one DAG, in which their nodes' names start with `0.`, `1.` and so on. */
  readonly files: readonly string[];
  /** Whether what a file names is relative to that file's folder. */
  readonly usesDagFolder?: boolean;
}

export interface DagReading {
  readonly dag: Dag;
  /** Marks the nodes that a rescue file says are done. It names them in full. */
  readonly rescue: (file: string) => void;
}

const MAX_WARNINGS = 20;

/** A mistake is thrown as a `UserError`. */
export function readDag({ files, usesDagFolder }: DagInput, host: DagHost): DagReading {
  const dag: Dag = {
    nodes: [],
    dependencies: [],
    categoryLimits: new Map(),
    jobAttributes: new Map(),
    environment: { copied: [], given: [] },
    warnings: [],
  };
  const warn = (info: ErrorInfo): void => void dag.warnings.push(info);
  const reading: Reading = { dag, files: new DagFiles(host, warn), byName: new Map(), mentions: 0 };
  for (const [index, file] of files.entries())
    new Scope(reading, files.length > 1 ? `${index}.` : "", usesDagFolder ? posix.dirname(file) : ".").read(file);
  if (dag.nodes.length === 0)
    warn({ code: "empty-dag", problem: "the DAG has no nodes", at: { file: files.join(", ") } });
  refuseCycles(dag);
  checkCategories(dag);
  dag.warnings.splice(MAX_WARNINGS);
  return { dag, rescue: (file) => readRescue(file, reading) };
}

function readRescue(file: string, reading: Reading): void {
  const scope = new Scope(reading, "", ".");
  reading.files.read(file, ".", undefined, (statement) => {
    if (statement.keyword !== "DONE" && statement.keyword !== "RETRY")
      throw statement.mistake(`a rescue file cannot hold ${statement.keyword}`, "move the line to the DAG file");
    try {
      scope.apply(statement);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      throw new UserError({ ...error.complaint, cure: "fix or delete the line, or start afresh with -force" });
    }
  });
}

function checkCategories({ nodes, categoryLimits, warnings }: Dag): void {
  const unused = new Set(categoryLimits.keys());
  for (const { name, category, isDone, at } of nodes) {
    if (category === undefined) continue;
    unused.delete(category);
    if (isDone || categoryLimits.get(category) !== 0) continue;
    const problem = `${name} could never start, since MAXJOBS of its category ${category} is 0`;
    throw new UserError({ code: "bad-dag", problem, cure: "raise the limit, or take it out", at });
  }
  for (const category of unused)
    warnings.push({ code: "unused-category", problem: `MAXJOBS limits ${category}, but no node has that category` });
}

const MAX_NAMED = 12;

/** Throws if some node waits for itself, and names the nodes through which it does. */
function refuseCycles(dag: Dag): void {
  const precedence = new Precedence(dag);
  const free = dag.nodes.filter((node) => precedence.isFree(node));
  for (const node of free) for (const child of precedence.complete(node)) free.push(child);
  if (free.length === dag.nodes.length) return;

  // Every node that is left has a parent that is left, so going from parent to parent must come round.
  const steps = new Map<DagNode, { parent: DagNode; dependency: Dependency }>();
  for (const dependency of dag.dependencies) {
    const parent = dependency.parents.find((node) => !precedence.isFree(node));
    if (parent) for (const child of dependency.children) steps.set(child, { parent, dependency });
  }
  const path = new Set<DagNode>();
  let [node] = steps.keys();
  for (; node && !path.has(node); node = steps.get(node)?.parent) path.add(node);
  const walked = [...path];
  const cycle = walked.slice(node && walked.indexOf(node)).reverse();
  const members = new Set(cycle.map((member) => steps.get(member)?.dependency));
  const names = cycle.map(({ name }) => name);
  const shown = names.length > MAX_NAMED ? [...names.slice(0, MAX_NAMED), `${names.length - MAX_NAMED} more`] : names;
  throw new UserError({
    code: "dag-cycle",
    problem: `these nodes form a cycle, so none of them could start: ${[...shown, names[0]].join(" -> ")}`,
    cure: "take one of those dependencies out",
    at: dag.dependencies.findLast((dependency) => members.has(dependency))?.at,
  });
}
