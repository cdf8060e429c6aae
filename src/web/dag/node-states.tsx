import type { ReactNode } from "react";
import type { DagNodeState, DagView } from "../../protocol/http/views.ts";
import { State, type Tone } from "../ui/state.tsx";

export type DagGraph = NonNullable<DagView["graph"]>;
export type DagNode = DagGraph["nodes"][number];

/** Those that most need telling come first. */
export const NODE_STATES: [DagNodeState, Tone, string][] = [
  ["failed", "bad", "Failed"],
  ["held", "warning", "Held"],
  ["running", "active", "Running"],
  ["pre", "active", "PRE script"],
  ["post", "active", "POST script"],
  ["idle", "waiting", "Idle"],
  ["ready", "waiting", "Ready"],
  ["unready", "waiting", "Not ready"],
  ["futile", "gone", "Will not run"],
  ["done", "good", "Done"],
];

/** The most telling state among some nodes. */
export function lookOf(nodes: readonly DagNode[]): [DagNodeState, Tone, string] {
  return NODE_STATES.find(([state]) => nodes.some((node) => node.state === state)) ?? ["done", "good", "Done"];
}

export function StateOfNode({ node }: { node: DagNode }): ReactNode {
  const [, tone, label] = lookOf([node]);
  return <State tone={tone}>{node.retries > 0 ? `${label}, try ${node.retries + 1}` : label}</State>;
}
