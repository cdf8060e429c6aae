import { type ReactNode, useState } from "react";
import type { DagView } from "../../protocol/http/views.ts";
import { useReading } from "../data/reading.ts";
import { JobLink } from "../jobs/job-table.tsx";
import { Choices, Paged } from "../ui/controls.tsx";
import { type Column, Panel, Table } from "../ui/layout.tsx";
import { Loaded } from "../ui/outcomes.tsx";
import { State } from "../ui/state.tsx";
import { number } from "../ui/words.ts";
import { GraphDrawing } from "./graph.tsx";
import { type DagGraph, type DagNode, NODE_STATES, StateOfNode } from "./node-states.tsx";

const VIEWS = [
  ["graph", "Graph"],
  ["list", "List"],
] as const;

const COLUMNS: Column<DagNode>[] = [
  { title: "Node", look: "fills", cell: ({ name }) => <span className="clipped">{name}</span> },
  { title: "State", cell: (node) => <StateOfNode node={node} /> },
  { title: "Job", look: "number", cell: ({ job }) => job && <JobLink id={job} /> },
];

function NodeList({ graph }: { graph: DagGraph }): ReactNode {
  const nodes = NODE_STATES.flatMap(([state]) => graph.nodes.filter((node) => node.state === state));
  return (
    <Paged rows={nodes}>
      {(rows) => <Table label="Nodes" columns={COLUMNS} rows={rows} keyOf={({ name }) => name} />}
    </Paged>
  );
}

export function DagPanel({ id }: { id: string }): ReactNode {
  const reading = useReading<DagView>(`/views/jobs/${id}/dag`, { topics: ["jobs"], everyMs: 3000 });
  const [view, setView] = useState<"graph" | "list">("graph");
  return (
    <Panel
      title="Nodes"
      aside={reading.data?.graph && <Choices label="View" options={VIEWS} value={view} onChange={setView} />}
    >
      <Loaded reading={reading}>
        {({ total, counts, graph, whyNoGraph }) => (
          <>
            <p className="row legend">
              <strong>
                {number(counts.done ?? 0)} of {number(total)} done
              </strong>
              {NODE_STATES.filter(([state]) => state !== "done" && counts[state]).map(([state, tone, label]) => (
                <State key={state} tone={tone}>
                  {label} <span className="quiet">{number(counts[state] ?? 0)}</span>
                </State>
              ))}
            </p>
            {whyNoGraph && <p className="note">{whyNoGraph}</p>}
            {!!graph?.nodes.length && (view === "graph" ? <GraphDrawing graph={graph} /> : <NodeList graph={graph} />)}
          </>
        )}
      </Loaded>
    </Panel>
  );
}
