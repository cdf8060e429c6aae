/** DAG files: `readDag` turns them into nodes and dependencies, or names the line that is wrong. */
export type { Dag, DagNode, Dependency, DotRequest, Script, ScriptKind, Variable } from "./dag.ts";
export { Precedence } from "./precedence.ts";
export { readDag } from "./reader.ts";
