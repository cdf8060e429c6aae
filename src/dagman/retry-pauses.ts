import { type Clock, isoTime } from "../base/clock.ts";
import { pauseSecondsAfter, START_UP_MS } from "../core/queue/waiting.ts";
import type { DagNode } from "../languages/dag/index.ts";

/** A node's pause, as the journal keeps it. `untilMs` is the time of day. */
export interface NodePause {
  readonly failures: number;
  readonly untilMs: number;
}

const MAX_DESCRIBED = 5;

/** Makes a node that keeps failing at once wait between its tries, as a job does. */
export class RetryPauses {
  /** Of each node that has been retried: its quick failures in a row, and when its latest try was due. */
  readonly #retries = new Map<DagNode, NodePause & { readonly dueAtMs: number }>();
  readonly #pausing = new Set<DagNode>();

  constructor(
    private readonly maxSeconds: number,
    private readonly clock: Clock,
  ) {}

  /** The node has failed, and is to be tried again. Nothing is returned if that may be at once. */
  begin(node: DagNode): NodePause | undefined {
    const last = this.#retries.get(node);
    const hasLasted = last !== undefined && this.clock.monotonicMs() - last.dueAtMs > START_UP_MS;
    const failures = hasLasted ? 0 : (last?.failures ?? 0) + 1;
    const pauseMs = 1000 * pauseSecondsAfter(failures, this.maxSeconds);
    const pause = { failures, untilMs: this.clock.nowMs() + pauseMs };
    this.#enter(node, pause, pauseMs);
    return pauseMs > 0 ? pause : undefined;
  }

  /** Takes over what is left of an earlier process's pause, but no more than its length, whatever the clock says. */
  restore(node: DagNode, pause: NodePause): void {
    const lengthMs = 1000 * pauseSecondsAfter(pause.failures, this.maxSeconds);
    this.#enter(node, pause, Math.min(pause.untilMs - this.clock.nowMs(), lengthMs));
  }

  has(node: DagNode): boolean {
    return this.#pausing.has(node);
  }

  end(node: DagNode): void {
    this.#pausing.delete(node);
  }

  /** The nodes whose time has come. */
  due(): DagNode[] {
    const nowMs = this.clock.monotonicMs();
    return [...this.#pausing].filter((node) => (this.#retries.get(node)?.dueAtMs ?? 0) <= nowMs);
  }

  /** A sentence for each of the first few. */
  describe(): string[] {
    const lines: string[] = [];
    for (const node of this.#pausing) {
      if (lines.length === MAX_DESCRIBED) return [...lines, `... and ${this.#pausing.size - MAX_DESCRIBED} more.`];
      const pause = this.#retries.get(node);
      if (pause) lines.push(describePause(node, pause));
    }
    return lines;
  }

  #enter(node: DagNode, { failures, untilMs }: NodePause, leftMs: number): void {
    this.#retries.set(node, { failures, untilMs, dueAtMs: this.clock.monotonicMs() + leftMs });
    if (leftMs > 0) this.#pausing.add(node);
  }
}

export function describePause({ name }: DagNode, { failures, untilMs }: NodePause): string {
  return `Node ${name} has failed at once ${failures} times in a row, and will run again at ${isoTime(untilMs)}.`;
}
