import type { Dag, DagNode, Dependency } from "./dag.ts";

interface Gate {
  readonly dependency: Dependency;
  unfinishedParents: number;
  isBarred: boolean;
}

/** Which nodes still wait for others. Time and memory grow with the names in the dependencies, not with their pairs. */
export class Precedence {
  /** By node: the gates that it helps to open, and how many it stands behind. */
  readonly #gatesAfter: Gate[][];
  readonly #closedGates: number[];

  constructor({ nodes, dependencies }: Dag) {
    this.#gatesAfter = nodes.map(() => []);
    this.#closedGates = nodes.map(() => 0);
    for (const dependency of dependencies) {
      const gate = { dependency, unfinishedParents: dependency.parents.length, isBarred: false };
      for (const { index } of dependency.parents) this.#gatesAfter[index]?.push(gate);
      for (const child of dependency.children) this.#countGate(child, 1);
    }
  }

  isFree({ index }: DagNode): boolean {
    return this.#closedGates[index] === 0;
  }

  /** Returns the nodes that waited only for this one. */
  complete({ index }: DagNode, hasFailed = false): DagNode[] {
    const freed: DagNode[] = [];
    for (const gate of this.#gatesAfter[index] ?? []) {
      if ((hasFailed && !gate.dependency.isWeak) || --gate.unfinishedParents > 0) continue;
      for (const child of gate.dependency.children) if (this.#countGate(child, -1) === 0) freed.push(child);
    }
    return freed;
  }

  /** For a node that will never complete: its children, less those that another parent on the same line has barred. */
  bar({ index }: DagNode, hasRun = false): DagNode[] {
    return (this.#gatesAfter[index] ?? []).flatMap((gate) => {
      if (gate.isBarred || (hasRun && gate.dependency.isWeak)) return [];
      gate.isBarred = true;
      return gate.dependency.children;
    });
  }

  /** Whether it has children, and none of them needs it to succeed. */
  mayFail({ index }: DagNode): boolean {
    const gates = this.#gatesAfter[index] ?? [];
    return gates.length > 0 && gates.every(({ dependency }) => dependency.isWeak);
  }

  #countGate({ index }: DagNode, change: number): number {
    this.#closedGates[index] = (this.#closedGates[index] ?? 0) + change;
    return this.#closedGates[index];
  }
}
