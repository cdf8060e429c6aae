import type { Dag } from "../../languages/dag/index.ts";
import type { NodeJobs } from "./node-jobs.ts";
import type { Workflow } from "./workflow.ts";

// A DAG's own job carries its picture as JSON in two attributes, which then follow it into the history.

/** `{ names, edges }`, where an edge is a parent's index and a child's. */
export const GRAPH_ATTRIBUTE = "KunturDagGraph";
/** For each node: its state, the cluster of its latest try or 0, and its retries. */
export const NODES_ATTRIBUTE = "KunturDagNodes";

/** Beyond these a graph is of no use to the eye, and too large to send every second. */
export const MAX_PICTURED = { nodes: 500, edges: 2000, characters: 64_000 } as const;

/** Nothing for a DAG that is too large. */
export function graphOf({ nodes, dependencies }: Dag): string | undefined {
  if (nodes.length > MAX_PICTURED.nodes) return undefined;
  const edges = new Map<number, readonly [number, number]>();
  for (const { parents, children } of dependencies) {
    for (const { index: from } of parents)
      for (const { index: to } of children) edges.set(from * nodes.length + to, [from, to]);
    if (edges.size > MAX_PICTURED.edges) return undefined;
  }
  const text = JSON.stringify({ names: nodes.map(({ name }) => name), edges: [...edges.values()] });
  return text.length > MAX_PICTURED.characters ? undefined : text;
}

export function nodesOf({ states }: Workflow, jobs: NodeJobs): string {
  const rows = states.map(({ node, stage, retry, jobs: result }) => {
    const { held, running } = jobs.tallyOf(node);
    const state = stage !== "queued" ? stage : held > 0 ? "held" : running > 0 ? "running" : "idle";
    return [state, jobs.clustersOf(node).at(-1)?.id ?? result?.cluster ?? 0, retry];
  });
  return JSON.stringify(rows);
}
