import { posix } from "node:path";
import { type ErrorInfo, UserError } from "../../base/errors.ts";
import { refuseCycles } from "./cycles.ts";
import type { Dag } from "./dag.ts";
import { DagFiles, type DagHost } from "./files.ts";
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
