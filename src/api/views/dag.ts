import { z } from "zod";
import { GRAPH_ATTRIBUTE, MOST_PICTURED, NODES_ATTRIBUTE } from "../../dagman/workflow/picture.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { DagView } from "../../protocol/http/views.ts";
import { nodeState } from "../../protocol/http/views-job.ts";

const index = z.int().nonnegative();
const storedGraph = z.object({
  names: z.array(z.string()).max(MOST_PICTURED.nodes),
  edges: z.array(z.tuple([index, index])).max(MOST_PICTURED.edges),
});
const storedNodes = z.array(z.tuple([nodeState, index, index]));

const TOO_LARGE =
  `A DAG is drawn only up to ${MOST_PICTURED.nodes} nodes and ${MOST_PICTURED.edges} edges. ` +
  "The DOT command in a DAG file writes a graph of any size.";

/** Whether a cluster's first job is held. A job that is submitted on hold logs no event that would tell its DAG. */
type IsHeld = (cluster: number) => boolean;

/** From what `condor_dagman` last put in its own job's ad. */
export function dagViewOf(ad: ClassAd, isHeld: IsHeld): DagView {
  const graph = graphIn(ad, isHeld);
  if (!graph) {
    const whyNoGraph = ad.has("DAG_NodesTotal") ? TOO_LARGE : "The DAG has not reported on its nodes.";
    return { total: countIn(ad, "NodesTotal"), counts: countsIn(ad), whyNoGraph };
  }
  const counts: DagView["counts"] = {};
  for (const { state } of graph.nodes) counts[state] = (counts[state] ?? 0) + 1;
  return { total: graph.nodes.length, counts, graph };
}

function graphIn(ad: ClassAd, isHeld: IsHeld): DagView["graph"] {
  const graph = parsed(ad.string(GRAPH_ATTRIBUTE), storedGraph);
  const rows = parsed(ad.string(NODES_ATTRIBUTE), storedNodes);
  if (!graph || rows?.length !== graph.names.length || graph.edges.flat().some((end) => end >= rows.length))
    return undefined;
  const nodes = rows.map(([state, cluster, retries], at) => ({
    name: graph.names[at] ?? "",
    state: state === "idle" && isHeld(cluster) ? "held" : state,
    job: cluster > 0 ? `${cluster}.0` : undefined,
    retries,
  }));
  return { nodes, edges: graph.edges };
}

/** The job's owner can put anything in these attributes. */
function parsed<Value>(text: string | undefined, schema: z.ZodType<Value>): Value | undefined {
  if (text === undefined || text.length > MOST_PICTURED.characters) return undefined;
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}

/** Queued nodes are told apart by the counts of their jobs, which is exact where each node is one job. */
function countsIn(ad: ClassAd): DagView["counts"] {
  const queued = countIn(ad, "NodesQueued");
  const held = Math.min(queued, countIn(ad, "JobsHeld"));
  const running = Math.min(queued - held, countIn(ad, "JobsRunning"));
  const counts = {
    unready: countIn(ad, "NodesUnready"),
    ready: countIn(ad, "NodesReady"),
    pre: countIn(ad, "NodesPrerun"),
    idle: queued - held - running,
    running,
    held,
    post: countIn(ad, "NodesPostrun"),
    done: countIn(ad, "NodesDone"),
    failed: countIn(ad, "NodesFailed"),
    futile: countIn(ad, "NodesFutile"),
  };
  return Object.fromEntries(Object.entries(counts).filter(([, count]) => count > 0));
}

function countIn(ad: ClassAd, name: string): number {
  return index.safeParse(ad.number(`DAG_${name}`)).data ?? 0;
}
