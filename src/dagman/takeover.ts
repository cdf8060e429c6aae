// A DAG that HTCondor began has no journal. Its DAGMan recovers from the log of the nodes, so the same events are turned
// into the journal that Kuntur's would have written.
import { getOrAdd } from "../base/collections.ts";
import { UserError } from "../base/errors.ts";
import { type IdSpan, newIdOf } from "../core/queue/imported-ids.ts";
import type { DagNode, Tolerance } from "../languages/dag/index.ts";
import type { ReadEvent } from "../languages/joblog/index.ts";
import type { DagHost } from "./host.ts";
import type { JournalEntry } from "./journal.ts";
import { type DagRequest, loadDag } from "./load.ts";
import { type RunFiles, writing } from "./run-files.ts";
import { NO_EXIT, type Result, type WorkflowEvent } from "./workflow/events.ts";
import { type JobEvent, type NodeCluster, NodeJobs } from "./workflow/node-jobs.ts";
import { Workflow } from "./workflow/workflow.ts";

/** What `kuntur import` tells a DAG's job, as JSON in its ad. */
export interface Handover {
  /** HTCondor's log of the nodes, if one of them names it. */
  readonly log?: string;
  /** The clusters whose ids were raised. */
  readonly moved: readonly IdSpan[];
  /** Those that were in the queue, by their new ids. */
  readonly nodes: readonly (NodeCluster & { readonly node: string })[];
}

const [POST_ENDED, PRE_SKIPPED] = [16, 34];

/** Writes the journal. Until the DAG has gone on, that can be done again. */
export async function takeOver(request: DagRequest, files: RunFiles, host: DagHost, handover: Handover): Promise<void> {
  const log = handover.log ?? files.nodesLog;
  if (!host.fs.existsSync(log)) throw cannotTakeOver(`${log} is missing, which says how far it had come`);
  const events: ReadEvent[] = [];
  for await (const batch of host.followLog(log, { signal: AbortSignal.abort() })) events.push(...batch.events);
  // A journal from before HTCondor's run would decide which rescue file counts.
  host.fs.rmSync(files.journal, { force: true });
  const { dag, settings, rescue, given } = loadDag(request, files);
  const rescueToWrite = Math.min(files.lastRescue(settings.maxRescues) + 1, settings.maxRescues);
  const entries = [
    { kind: "begun", rescueRead: rescue, rescueToWrite, given },
    ...journalOf(new Workflow(dag, settings), events, handover, settings.tolerance),
  ];
  const text = entries.map((entry) => `${JSON.stringify(entry)}\n`).join("");
  writing(files.journal, () => host.replaceDurably(files.journal, text));
}

export function journalOf(
  workflow: Workflow,
  log: readonly ReadEvent[],
  handover: Handover,
  tolerance?: Tolerance,
): JournalEntry[] {
  const events = log.map((event) => ({ ...event, cluster: newIdOf(handover.moved, event.cluster) ?? event.cluster }));
  const queued = new Map(handover.nodes.map(({ node, ...cluster }) => [cluster.id, { node, cluster }]));
  const sizes = new Map<number, number>();
  for (const { kind, cluster, proc } of events)
    if (kind === "submit") sizes.set(cluster, Math.max(sizes.get(cluster) ?? 0, proc + 1));
  const replay = new Replay(workflow, new NodeJobs(tolerance));
  for (const event of events) {
    const { kind, number, cluster: id, text } = event;
    const name = /^ +DAG Node: (.+)$/m.exec(text)?.[1] ?? queued.get(id)?.node;
    if (name !== undefined && number === PRE_SKIPPED) replay.skipped(name);
    else if (name !== undefined && number === POST_ENDED) replay.postEnded(name, resultIn(text));
    else if (name !== undefined && kind === "submit" && id === 0) replay.ranNothing(name);
    else if (name !== undefined && kind === "submit")
      replay.submitted(name, queued.get(id)?.cluster ?? { id, size: sizes.get(id) ?? 1, isLate: false });
    replay.see(event);
  }
  // A crash can come between a submission and its event.
  for (const { node, cluster } of queued.values()) replay.submitted(node, cluster);
  return replay.finish();
}

function resultIn(text: string): Result {
  const [, code, signal] = /\((?:return value (-?\d+)|signal (\d+))\)/.exec(text) ?? [];
  const value = code === undefined ? -Number(signal ?? 1) : Number(code);
  return value === 0 ? { value } : { value, cause: `its POST script failed with status ${value}` };
}

/** The log has no event for a PRE script, or for a submission that failed. They follow from what it does have. */
class Replay {
  private readonly entries: JournalEntry[] = [];
  private readonly past = new Map<DagNode, JobEvent[]>();
  private readonly known = new Set<number>();

  constructor(
    private readonly workflow: Workflow,
    private readonly jobs: NodeJobs,
  ) {}

  submitted(name: string, cluster: NodeCluster): void {
    if (this.known.has(cluster.id)) return;
    this.known.add(cluster.id);
    this.jobs.add(this.enqueue(name), [cluster]);
  }

  ranNothing(name: string): void {
    this.enqueue(name);
    this.step({ kind: "jobsEnded", node: name, result: { value: 0, exits: [0], cluster: 0 } });
  }

  skipped(name: string): void {
    this.step({ kind: "preEnded", node: name, result: { value: this.nodeOf(name).preSkip ?? 0 } });
  }

  postEnded(name: string, result: Result): void {
    const { stage } = this.workflow.stateOf(this.nodeOf(name));
    if (stage === "pre" || stage === "ready") this.enqueue(name);
    if (stage !== "post") this.step({ kind: "jobsEnded", node: name, result: { value: NO_EXIT.skipped, exits: [] } });
    this.step({ kind: "postEnded", node: name, result });
  }

  see({ kind, cluster, proc, exit, reason, slotName }: ReadEvent): void {
    const event = { kind, cluster, proc, exit, reason, slotName };
    const { node, result } = this.jobs.see(event) ?? {};
    if (node && result) this.step({ kind: "jobsEnded", node: node.name, result });
    else if (node && (kind === "submit" || kind === "terminated" || kind === "aborted"))
      getOrAdd(this.past, node, () => []).push(event);
  }

  finish(): JournalEntry[] {
    for (const node of this.jobs.nodes) {
      const clusters = this.jobs.clustersOf(node).map(({ id, size, isLate }) => ({ id, size, isLate }));
      this.entries.push({ kind: "clusters", node: node.name, clusters, past: this.past.get(node) });
    }
    return this.entries;
  }

  private enqueue(name: string): DagNode {
    const node = this.nodeOf(name);
    const { stage } = this.workflow.stateOf(node);
    if (stage === "pre") this.step({ kind: "preEnded", node: name, result: { value: 0 } });
    if (stage === "queued") this.step({ kind: "withdrawn", node: name });
    this.step({ kind: "submitted", node: name });
    return node;
  }

  private step(event: WorkflowEvent & { readonly node: string }): void {
    if (!this.workflow.step(event)) throw cannotTakeOver(`its log does not fit the DAG file at node ${event.node}`);
    this.entries.push(event);
    this.jobs.forget(this.nodeOf(event.node));
    this.past.delete(this.nodeOf(event.node));
  }

  private nodeOf(name: string): DagNode {
    const node = this.workflow.named(name);
    if (!node) throw cannotTakeOver(`its log names a node ${name}, which the DAG file lacks`);
    if (node.role === "worker" && this.workflow.awaited) {
      this.workflow.step({ kind: "provisioned" });
      this.entries.push({ kind: "provisioned" });
    }
    return node;
  }
}

function cannotTakeOver(why: string): UserError {
  return new UserError({
    code: "dag-not-taken-over",
    problem: `HTCondor began this DAG, but ${why}`,
    cure: "put the files back as HTCondor had them and release the job, or remove it, mark the finished nodes DONE and submit the DAG again",
  });
}
