import { type ReactNode, useMemo } from "react";
import { hrefOf } from "../shell/routes.ts";
import { State } from "../ui/state.tsx";
import { number } from "../ui/words.ts";
import { BOX, draw } from "./layout.ts";
import { type DagGraph, type DagNode, lookOf, StateOfNode } from "./node-states.tsx";

function Box({ nodes, x, y }: { nodes: readonly DagNode[]; x: number; y: number }): ReactNode {
  const [first] = nodes;
  if (!first) return null;
  const [state, tone, label] = lookOf(nodes);
  const alike = nodes.filter((node) => node.state === state);
  const job = alike[0]?.job;
  const name = nodes.length > 1 ? `${number(nodes.length)} like ${first.name}` : first.name;
  return (
    <li style={{ left: x, top: y, ...BOX }}>
      <a
        className={`node ${tone} ${state} ${nodes.length > 1 ? "several" : ""}`}
        href={job && hrefOf.job(job)}
        title={name}
      >
        <span className="name clipped">{name}</span>
        <span className="quiet small">
          {nodes.length > 1 ? (
            <State tone={tone}>{`${label}: ${number(alike.length)}`}</State>
          ) : (
            <StateOfNode node={first} />
          )}
        </span>
      </a>
    </li>
  );
}

/** A graph that does not fit opens where the work is. */
function showTheFront(frame: HTMLElement | null): void {
  const front = frame?.querySelector(".node:not(.done)")?.parentElement;
  if (frame && front) frame.scrollTo(front.offsetLeft - BOX.width / 2, front.offsetTop - frame.clientHeight / 2);
}

export function GraphDrawing({ graph: { nodes, edges } }: { graph: DagGraph }): ReactNode {
  // A DAG keeps its shape while its nodes' states change.
  const drawing = useMemo(() => draw(nodes.length, edges), [nodes.length, edges.length]);
  if (!drawing) return <p className="note">This DAG is too tangled to draw. The list has all its nodes.</p>;
  const { width, height, boxes, arrows } = drawing;
  return (
    <div
      ref={showTheFront}
      className="graph scrolls"
      tabIndex={0}
      role="group"
      aria-label="Graph, with parents to the left of their children"
    >
      <div style={{ width, height }}>
        <svg width={width} height={height} aria-hidden="true">
          <marker id="tip" markerWidth="6" markerHeight="6" refX="5" refY="3" orient="0">
            <path d="M0 .5L5 3 0 5.5z" />
          </marker>
          {arrows.map((arrow) => (
            <path key={arrow} className="arrow" d={arrow} markerEnd="url(#tip)" />
          ))}
        </svg>
        <ol>
          {boxes.map((box) => (
            <Box key={box.nodes[0]} {...box} nodes={box.nodes.flatMap((index) => nodes[index] ?? [])} />
          ))}
        </ol>
      </div>
    </div>
  );
}
