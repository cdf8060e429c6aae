/** DAG files: `readDag` turns them into nodes and dependencies, or names the line that is wrong. */
export type { Dag, DagNode, Dependency, DotRequest, Script, ScriptKind, Tolerance, Variable } from "./dag.ts";
export { Precedence } from "./precedence.ts";
export { type DagReading, readDag } from "./reader.ts";
export { type Shape, shapeOf } from "./shape.ts";
export { DagMistake } from "./statement.ts";
