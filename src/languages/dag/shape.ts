import type { Dag } from "./dag.ts";
import { tooLarge } from "./files.ts";

/** A DAG's graph, measured as HTCondor measures it. */
export interface Shape {
  /** A line with several parents and several children goes through one extra node. */
  readonly joins: number;
  readonly arcs: number;
  /** How many nodes a depth-first walk first meets at each depth. Empty if there is a cycle. */
  readonly widths: readonly number[];
  /** In HTCondor's words. */
  readonly cycle?: string;
}

interface Vertex {
  readonly index: number;
  readonly name: string;
  readonly children: Set<Vertex>;
  hasParent?: boolean;
  visit?: "open" | "closed";
}

const MAX_ARCS = 20_000_000;

export function shapeOf({ nodes, dependencies }: Dag, usesJoins = true): Shape {
  const vertices = nodes.map(({ index, name }): Vertex => ({ index, name, children: new Set() }));
  let pairs = 0;
  const link = (parents: readonly Vertex[], children: readonly Vertex[]): void => {
    pairs += parents.length * children.length;
    if (!usesJoins && pairs > MAX_ARCS) throw tooLarge(`${MAX_ARCS} arcs without join nodes`, undefined);
    for (const child of children) {
      child.hasParent = true;
      for (const parent of parents) parent.children.add(child);
    }
  };
  for (const dependency of dependencies) {
    const [parents = [], children = []] = [dependency.parents, dependency.children].map((named) =>
      named.flatMap(({ index }) => vertices[index] ?? []),
    );
    if (usesJoins && parents.length > 1 && children.length > 1) {
      const index = vertices.length;
      const join: Vertex = { index, name: `_condor_join_node${index - nodes.length + 1}`, children: new Set() };
      vertices.push(join);
      link(parents, [join]);
      link([join], children);
    } else {
      link(parents, children);
    }
  }
  return {
    joins: vertices.length - nodes.length,
    arcs: vertices.reduce((sum, { children }) => sum + children.size, 0),
    ...walk(vertices.filter(({ index }) => (nodes[index]?.role ?? "worker") === "worker")),
  };
}

/** Keeps its own stack, since a chain may be a million nodes long. */
function walk(vertices: readonly Vertex[]): Pick<Shape, "widths" | "cycle"> {
  const roots = vertices.filter(({ hasParent }) => !hasParent);
  if (roots.length === 0 && vertices.length > 0) return { widths: [], cycle: "No initial nodes discovered" };
  const widths: number[] = [];
  const path: Vertex[] = [];
  const unvisited = [roots.reverse()];
  while (unvisited.length > 0) {
    const vertex = unvisited.at(-1)?.pop();
    if (!vertex) {
      unvisited.pop();
      const done = path.pop();
      if (done) done.visit = "closed";
    } else if (vertex.visit === "open") {
      return { widths: [], cycle: [...path, vertex].map(({ name }) => name).join(" -> ") };
    } else if (!vertex.visit) {
      vertex.visit = "open";
      widths[path.length] = (widths[path.length] ?? 0) + 1;
      path.push(vertex);
      unvisited.push([...vertex.children].sort((a, b) => b.index - a.index));
    }
  }
  const missed = vertices.flatMap(({ name, visit }) => (visit ? [] : name));
  return missed.length > 0 ? { widths: [], cycle: `Failed to visit nodes ${missed.join()}` } : { widths };
}
