import { Heap, type HeapItem } from "../../base/heap.ts";
import { getOrAdd } from "../../base/maps.ts";
import type { DagNode } from "../../languages/dag/index.ts";

interface Entry extends HeapItem {
  readonly node: DagNode;
  /** Among equal priorities, the lowest goes first. */
  readonly turn: number;
}

/** A category's ready nodes. Only one with room stands in line itself, so a full one costs nothing to pass over. */
interface Lane extends HeapItem {
  readonly entries: Heap<Entry>;
  room: number;
}

function precedes(a: Entry | undefined, b: Entry | undefined): boolean {
  if (!a || !b) return false;
  return a.node.priority === b.node.priority ? a.turn < b.turn : a.node.priority > b.node.priority;
}

/** The nodes whose jobs may be submitted, by priority and within their categories' limits. */
export class ReadyLine {
  readonly #entries = new Map<DagNode, Entry>();
  readonly #lanes = new Map<string | undefined, Lane>();
  readonly #open = new Heap<Lane>((a, b) => precedes(a.entries.first, b.entries.first));
  #turns = 0;

  constructor(private readonly limits: ReadonlyMap<string, number>) {}

  get first(): DagNode | undefined {
    return this.#open.first?.entries.first?.node;
  }

  add(node: DagNode, goesFirst: boolean): void {
    const entry = { node, turn: ++this.#turns * (goesFirst ? -1 : 1), heapIndex: -1 };
    this.#entries.set(node, entry);
    this.#change(node, (lane) => lane.entries.place(entry));
  }

  /** The node leaves the line, and counts against its category until it is released. */
  take(node: DagNode): void {
    this.remove(node);
    this.#change(node, (lane) => lane.room--);
  }

  remove(node: DagNode): void {
    const entry = this.#entries.get(node);
    if (entry && this.#entries.delete(node)) this.#change(node, (lane) => lane.entries.remove(entry));
  }

  release(node: DagNode): void {
    this.#change(node, (lane) => lane.room++);
  }

  #change({ category }: DagNode, change: (lane: Lane) => void): void {
    const lane = getOrAdd(this.#lanes, category, () => ({
      entries: new Heap<Entry>(precedes),
      room: this.limits.get(category ?? "") ?? Number.POSITIVE_INFINITY,
      heapIndex: -1,
    }));
    this.#open.remove(lane);
    change(lane);
    if (lane.room > 0 && lane.entries.first) this.#open.place(lane);
  }
}
