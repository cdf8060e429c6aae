import { Graph, layout, type Point } from "@dagrejs/dagre";

export const BOX = { width: 148, height: 44 };

/** Beyond these, a layout takes seconds and shows little. */
const MAX_BOXES = 300;
const MAX_ARROWS = 600;
/** Up to here, each node has a box of its own. */
const MAX_SINGLE = 60;

type Edge = readonly [parent: number, child: number];

export interface Drawing {
  readonly width: number;
  readonly height: number;
  /** With their top left corners. Parents come before their children. */
  readonly boxes: readonly (Point & { nodes: readonly number[] })[];
  readonly arrows: readonly string[];
}

function parentsOf(count: number, edges: readonly Edge[]): number[][] {
  const parents = Array.from({ length: count }, (): number[] => []);
  for (const [parent, child] of edges) parents[child]?.push(parent);
  return parents;
}

/**
 * Numbers the nodes so that those in a like place share a number: the roots, then all whose parents have the same numbers.
 * A thousand parallel chains so become one chain.
 */
function kindsOf(count: number, edges: readonly Edge[]): number[] {
  const parents = parentsOf(count, edges);
  const children = parentsOf(
    count,
    edges.map(([parent, child]) => [child, parent]),
  );
  const awaited = parents.map(({ length }) => length);
  const ready = awaited.flatMap((length, node) => (length === 0 ? [node] : []));
  const known = new Map<string, number>();
  const kinds = parents.map(() => 0);
  for (const node of ready) {
    const place = [...new Set(parents[node]?.map((parent) => kinds[parent] ?? 0))].sort((a, b) => a - b).join();
    kinds[node] = known.get(place) ?? known.size;
    known.set(place, kinds[node]);
    for (const child of children[node] ?? []) {
      awaited[child] = (awaited[child] ?? 0) - 1;
      if (awaited[child] === 0) ready.push(child);
    }
  }
  return kinds;
}

/** Leaves and arrives level, through the layout's bends. */
function curveThrough(points: readonly Point[]): string {
  return points
    .map(({ x, y }, index) => {
      const last = points[index - 1];
      return last ? `C${(last.x + x) / 2} ${last.y} ${(last.x + x) / 2} ${y} ${x} ${y}` : `M${x} ${y}`;
    })
    .join("");
}

/** From left to right. There is none if the DAG is too tangled even with like nodes in one box. */
export function draw(count: number, edges: readonly Edge[]): Drawing | undefined {
  const isSmall = count <= MAX_SINGLE && edges.length <= 3 * MAX_SINGLE;
  const boxOf = isSmall ? Array.from({ length: count }, (_, node) => node) : kindsOf(count, edges);
  const members: number[][] = [];
  for (const [node, box] of boxOf.entries()) (members[box] ??= []).push(node);
  const graph = new Graph().setGraph({ rankdir: "LR", nodesep: 14, ranksep: 48, edgesep: 8, marginx: 4, marginy: 4 });
  for (const box of members.keys()) graph.setNode(String(box), { ...BOX });
  // The layout stacks a parent's children from the bottom up.
  for (const [parent, child] of edges.toReversed()) graph.setEdge(String(boxOf[parent]), String(boxOf[child]), {});
  if (members.length > MAX_BOXES || graph.edgeCount() > MAX_ARROWS) return undefined;
  layout(graph, { disableOptimalOrderHeuristic: members.length > MAX_SINGLE });

  const side = (box: string, towards: -1 | 1): Point => {
    const { x, y }: Point = graph.node(box);
    return { x: x + (towards * BOX.width) / 2, y };
  };
  const boxes = members.map((nodes, box) => {
    const { x, y } = side(String(box), -1);
    return { nodes, x, y: y - BOX.height / 2 };
  });
  const arrows = graph.edges().map((edge) => {
    const bends: Point[] = graph.edge(edge).points.slice(2, -2);
    return curveThrough([side(edge.v, 1), ...bends, side(edge.w, -1)]);
  });
  const { width, height } = graph.graph();
  return { width, height, arrows, boxes: boxes.sort((one, other) => one.x - other.x || one.y - other.y) };
}
