import { getOrAdd, Heap, type HeapItem } from "../../base/collections.ts";
import { invariant } from "../../base/errors.ts";
import { withMachine } from "../../core/queue/waiting.ts";
import { type Dag, type DagNode, Precedence } from "../../languages/dag/index.ts";
import {
  DagStatus,
  type Effect,
  NO_EXIT,
  type NodeState,
  outlastsStop,
  type Result,
  type Stage,
  type WorkflowEvent,
} from "./events.ts";

export interface WorkflowRules {
  /** Run a node's POST script even if its PRE script has failed. */
  readonly alwaysRunPost: boolean;
  readonly retriesFirst: boolean;
  readonly depthFirst: boolean;
  /** Failed jobs with no retry left are submitted again, on hold. */
  readonly holdsFailedJobs: boolean;
}

const STAGE_BEFORE = {
  preEnded: "pre",
  submitted: "ready",
  withdrawn: "queued",
  jobsEnded: "queued",
  postEnded: "post",
} as const;
const ACTIVE_STAGES: readonly Stage[] = ["pre", "ready", "queued", "post"];

/**
 * The stage of each node of a DAG. It has no clock and no I/O: events come in, and effects go out.
 *
 *     unready -> pre -> ready -> queued -> post -> done | failed
 *
 * A node without a script skips that stage, and a retry starts again at `pre`. The descendants of a failed node are
 * `futile`. Stopping the DAG returns its active nodes to `unready`. The workers wait for a provisioner, and the final
 * node for all of those. Services are in no count, and nothing waits for them.
 */
export class Workflow {
  readonly states: readonly NodeState[];
  readonly counts: Record<Stage, number> = {
    unready: 0,
    pre: 0,
    ready: 0,
    queued: 0,
    post: 0,
    done: 0,
    failed: 0,
    futile: 0,
  };
  /** The jobs of the tries that have ended. */
  readonly endedJobs = { all: 0, succeeded: 0 };
  readonly #byName = new Map<string, NodeState>();
  readonly #precedence: Precedence;
  readonly #ready: ReadyQueue;
  #isProvisioned = false;
  #effects: Effect[] = [];
  #stop: { readonly status: DagStatus; readonly exitStatus: number } | undefined;

  /** The scripts that are due at the start are among `dueScripts`. */
  constructor(
    readonly dag: Dag,
    private readonly rules: WorkflowRules,
  ) {
    this.#precedence = new Precedence(dag);
    this.#ready = new ReadyQueue(dag.categoryLimits);
    this.states = dag.nodes.map((node) => ({ node, stage: node.isDone ? "done" : "unready", retry: 0 }));
    for (const state of this.states) {
      this.#byName.set(state.node.name, state);
      if (state.node.role !== "service") this.counts[state.stage]++;
      if (state.stage === "done") this.#precedence.complete(state.node);
    }
    for (const node of dag.nodes) if (node.role === "service" || node.role === "provisioner") this.#free(node);
    if (!dag.provisioner) this.#freeWorkers();
    this.#beginFinalIfDue();
  }

  /** The node to submit next, if the categories leave one. */
  get next(): DagNode | undefined {
    return this.#ready.first;
  }

  /** How many nodes `counts` has. */
  get total(): number {
    return Object.values(this.counts).reduce((sum, count) => sum + count);
  }

  /** The provisioner, while the workers wait for it. */
  get awaited(): DagNode | undefined {
    return this.#isProvisioned ? undefined : this.dag.provisioner;
  }

  get active(): Readonly<NodeState>[] {
    return this.states.filter(({ stage }) => ACTIVE_STAGES.includes(stage));
  }

  get isStopped(): boolean {
    return this.#stop !== undefined;
  }

  get isOver(): boolean {
    return ACTIVE_STAGES.every((stage) => this.counts[stage] === 0);
  }

  /** A final node decides the status, unless a halt has left work undone. */
  get status(): DagStatus {
    if (this.#final?.stage === "done" && this.#stop?.status !== DagStatus.halted) return DagStatus.ok;
    return this.#stop?.status ?? (this.counts.failed > 0 ? DagStatus.nodeFailed : DagStatus.ok);
  }

  get exitStatus(): number {
    if (this.#final) return this.#final.stage === "done" ? 0 : 1;
    return this.#stop?.exitStatus ?? (this.counts.failed > 0 ? 1 : 0);
  }

  /** Whether it needs a rescue file. A final node's success does not finish the work of a DAG that was stopped. */
  get needsRescue(): boolean {
    return this.exitStatus !== 0 || (this.#stop?.exitStatus ?? 0) !== 0;
  }

  /** Whether a later run skips the node. A failure has done its part if only weak dependencies wait for it. */
  isSettled(node: DagNode): boolean {
    const { stage } = this.stateOf(node);
    return node.role === "worker" && (stage === "done" || (stage === "failed" && this.#precedence.mayFail(node)));
  }

  named(name: string): DagNode | undefined {
    return this.#byName.get(name)?.node;
  }

  stateOf({ index }: DagNode): Readonly<NodeState> {
    return this.#stateAt(index);
  }

  dueScripts(): Effect[] {
    return this.states.flatMap(({ node, stage }): Effect[] =>
      stage === "pre" || stage === "post"
        ? [{ kind: "runScript", node, script: stage === "pre" ? "PRE" : "POST" }]
        : [],
    );
  }

  /** Keeps a ready node from being `next`. This is no event, since it changes no stage. */
  setAside(node: DagNode): void {
    this.#ready.remove(node);
  }

  /** Lets a node go on that was set aside, or whose PRE script was put off. */
  resume(node: DagNode): Effect[] {
    const state = this.#stateAt(node.index);
    if (state.stage === "ready") this.#enqueue(state);
    return state.stage === "pre" ? [{ kind: "runScript", node, script: "PRE" }] : [];
  }

  /** Undefined, with nothing changed, if the event's node is unknown or not at the stage that the event ends. */
  step(event: WorkflowEvent): Effect[] | undefined {
    this.#effects = [];
    if (event.kind === "stopped") {
      this.#stopAll(DagStatus[event.why], event.why === "removed" ? 2 : 1);
    } else if (event.kind === "provisioned") {
      this.#freeWorkers();
    } else {
      const state = this.#byName.get(event.node);
      if (state?.stage !== STAGE_BEFORE[event.kind]) return undefined;
      this.#advance(state, event);
    }
    this.#beginFinalIfDue();
    return this.#effects;
  }

  #advance(state: NodeState, event: Extract<WorkflowEvent, { node: string }>): void {
    const { node } = state;
    switch (event.kind) {
      case "preEnded":
        state.pre = event.result;
        if (event.result.value === 0) return this.#move(state, "ready");
        if (event.result.value === node.preSkip) return this.#succeed(state);
        if (!this.rules.alwaysRunPost || !node.scripts.POST || event.result.value === node.abortOn?.value)
          return this.#judge(state, event.result);
        state.jobs = { value: NO_EXIT.skipped, exits: [] };
        return this.#move(state, "post");
      case "submitted":
        return this.#move(state, "queued");
      case "withdrawn":
        return this.#move(state, "ready");
      case "jobsEnded":
        state.jobs = event.result;
        for (const exit of node.isNoop ? [] : event.result.exits) {
          this.endedJobs.all++;
          if (exit === 0) this.endedJobs.succeeded++;
        }
        return node.scripts.POST ? this.#move(state, "post") : this.#judge(state, event.result);
      case "postEnded":
        return this.#judge(state, event.result);
    }
  }

  /** The last part of a node to run decides for all of it. */
  #judge(state: NodeState, result: Result): void {
    const { node } = state;
    const abort = node.abortOn?.value === result.value ? node.abortOn : undefined;
    const hasRetry = state.retry < node.retries && result.value !== node.unlessExit;
    // A job that was removed stays away, so that its owner can give the node up.
    const mayHold = this.rules.holdsFailedJobs && result === state.jobs && result.value > NO_EXIT.submitFailed;
    if (result.value === 0) {
      this.#succeed(state);
    } else if (!abort && (hasRetry || mayHold)) {
      if (!hasRetry) state.isOnHold = true;
      state.failedOn = state.jobs?.machines?.reduce(withMachine, state.failedOn ?? []) ?? state.failedOn;
      Object.assign(state, { retry: state.retry + 1, failure: result, pre: undefined, jobs: undefined });
      this.#effects.push({ kind: "retrying", node });
      this.#begin(state);
    } else {
      this.#fail(state, result);
    }
    if (!abort) return;
    this.#effects.push({ kind: "aborting", node });
    this.#stopAll(DagStatus.aborted, abort.exitStatus);
  }

  #succeed(state: NodeState): void {
    state.failure = undefined;
    this.#move(state, "done");
    for (const child of this.#precedence.complete(state.node)) this.#free(child);
    if (state.node === this.awaited) this.#freeWorkers();
  }

  #freeWorkers(): void {
    this.#isProvisioned = true;
    if (this.#stop) return;
    for (const node of this.dag.nodes) if (node.role === "worker" && this.#precedence.isFree(node)) this.#free(node);
  }

  #fail(state: NodeState, result: Result): void {
    state.failure = result;
    this.#move(state, "failed");
    this.#effects.push({ kind: "failed", node: state.node });
    for (const child of this.#precedence.complete(state.node, true)) this.#free(child);
    const barred =
      state.node === this.awaited
        ? this.dag.nodes.filter(({ role }) => role === "worker")
        : this.#precedence.bar(state.node, true);
    for (const { index } of barred) {
      const descendant = this.#stateAt(index);
      if (descendant.stage !== "unready") continue;
      this.#move(descendant, "futile");
      for (const child of this.#precedence.bar(descendant.node)) barred.push(child);
    }
  }

  /** Nodes that are cut short have not failed: a later run takes them up again. */
  #stopAll(status: DagStatus, exitStatus: number): void {
    if (this.#stop) return;
    this.#stop = { status, exitStatus };
    for (const state of this.states) {
      if (outlastsStop(state.node) || !ACTIVE_STAGES.includes(state.stage)) continue;
      state.stoppedAt = state.stage;
      this.#move(state, "unready");
    }
    const kept = this.#effects.filter((effect) => effect.kind !== "runScript" || outlastsStop(effect.node));
    this.#effects = [...kept, { kind: "cancel" }];
  }

  #beginFinalIfDue(): void {
    if (this.dag.final && this.isOver) this.#free(this.dag.final);
  }

  #free({ index }: DagNode): void {
    const state = this.#stateAt(index);
    if (state.stage === "unready") this.#begin(state);
  }

  #begin(state: NodeState): void {
    this.#move(state, state.node.scripts.PRE ? "pre" : "ready");
  }

  #move(state: NodeState, stage: Stage): void {
    const { node, stage: before } = state;
    if (before === "ready") this.#ready.take(node);
    if (before === "queued" || (before === "ready" && stage !== "queued")) this.#ready.release(node);
    if (node.role !== "service") {
      this.counts[before]--;
      this.counts[stage]++;
    }
    state.stage = stage;
    if (stage === "ready") this.#enqueue(state);
    if (stage === "pre" || stage === "post")
      this.#effects.push({ kind: "runScript", node, script: stage === "pre" ? "PRE" : "POST" });
  }

  #enqueue({ node, retry }: NodeState): void {
    this.#ready.add(node, this.rules.depthFirst || (retry > 0 && this.rules.retriesFirst));
  }

  get #final(): NodeState | undefined {
    return this.dag.final && this.#stateAt(this.dag.final.index);
  }

  #stateAt(index: number): NodeState {
    const state = this.states[index];
    invariant(state, "each node has a state");
    return state;
  }
}

interface Entry extends HeapItem {
  readonly node: DagNode;
  /** Among equal priorities, the lowest goes first. */
  readonly turn: number;
}

/** A category's ready nodes. Only one with room is in the heap of categories, so a full one costs nothing to pass over. */
interface CategoryQueue extends HeapItem {
  readonly entries: Heap<Entry>;
  room: number;
}

const ROLE_ORDER: readonly DagNode["role"][] = ["service", "provisioner", "worker", "final"];

function precedes(a: Entry | undefined, b: Entry | undefined): boolean {
  if (!a || !b) return false;
  if (a.node.role !== b.node.role) return ROLE_ORDER.indexOf(a.node.role) < ROLE_ORDER.indexOf(b.node.role);
  return a.node.priority === b.node.priority ? a.turn < b.turn : a.node.priority > b.node.priority;
}

/** The nodes whose jobs may be submitted, by priority and within their categories' limits. */
class ReadyQueue {
  readonly #entries = new Map<DagNode, Entry>();
  readonly #categories = new Map<string | undefined, CategoryQueue>();
  readonly #open = new Heap<CategoryQueue>((a, b) => precedes(a.entries.first, b.entries.first));
  #turns = 0;

  constructor(private readonly limits: ReadonlyMap<string, number>) {}

  get first(): DagNode | undefined {
    return this.#open.first?.entries.first?.node;
  }

  add(node: DagNode, goesFirst: boolean): void {
    const entry = { node, turn: ++this.#turns * (goesFirst ? -1 : 1), heapIndex: -1 };
    this.#entries.set(node, entry);
    this.#change(node, (queue) => queue.entries.place(entry));
  }

  /** The node leaves the queue, and counts against its category until it is released. */
  take(node: DagNode): void {
    this.remove(node);
    this.#change(node, (queue) => queue.room--);
  }

  remove(node: DagNode): void {
    const entry = this.#entries.get(node);
    if (entry && this.#entries.delete(node)) this.#change(node, (queue) => queue.entries.remove(entry));
  }

  release(node: DagNode): void {
    this.#change(node, (queue) => queue.room++);
  }

  #change({ category }: DagNode, change: (queue: CategoryQueue) => void): void {
    const queue = getOrAdd(this.#categories, category, () => ({
      entries: new Heap<Entry>(precedes),
      room: this.limits.get(category ?? "") ?? Number.POSITIVE_INFINITY,
      heapIndex: -1,
    }));
    this.#open.remove(queue);
    change(queue);
    if (queue.room > 0 && queue.entries.first) this.#open.place(queue);
  }
}
