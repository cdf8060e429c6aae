import { Heap, type HeapItem } from "../../base/heap.ts";
import { getOrAdd } from "../../base/maps.ts";
import { type Job, submitterOf } from "../queue/job.ts";
import { compareRanks } from "./judge.ts";
import { Shape } from "./shape.ts";
import type { Signature } from "./signatures.ts";

interface Ticket extends HeapItem {
  readonly job: Job;
  readonly priority: readonly number[];
  readonly lane: Lane;
}

/** One submitter's idle jobs of one shape at one access point. If the first cannot start, none can. */
export interface Lane extends HeapItem {
  readonly key: string;
  readonly submitter: Submitter;
  readonly shape: Shape;
  readonly tickets: Heap<Ticket>;
}

interface Submitter extends HeapItem {
  readonly name: string;
  /** The weight of its claims. */
  usage: number;
  readonly lanes: Map<string, Lane>;
  /** The lanes that are not parked. */
  readonly awake: Heap<Lane>;
}

const PRIORITY_ATTRIBUTES = ["PreJobPrio1", "PreJobPrio2", "JobPrio", "PostJobPrio1", "PostJobPrio2"];
const NO_PRIORITY = PRIORITY_ATTRIBUTES.map(() => 0);

function goesFirst(a: Ticket, b: Ticket): boolean {
  return (compareRanks(b.priority, a.priority) || a.job.cluster.id - b.job.cluster.id || a.job.proc - b.job.proc) < 0;
}

function laneGoesFirst({ tickets: { first: a } }: Lane, { tickets: { first: b } }: Lane): boolean {
  return a !== undefined && b !== undefined && goesFirst(a, b);
}

function priorityOf({ ad }: Job): readonly number[] {
  const priority = PRIORITY_ATTRIBUTES.map((name) => ad.number(name) || 0);
  return priority.some(Boolean) ? priority : NO_PRIORITY;
}

/** Whose turn it is: the submitter who holds least of the pool, and of their jobs the most urgent, then the oldest. */
export class Lineup {
  readonly shapes = new Map<string, Shape>();
  private readonly tickets = new Map<Job, Ticket>();
  private readonly submitters = new Map<string, Submitter>();
  private readonly turns = new Heap<Submitter>((a, b) => (a.usage === b.usage ? a.name < b.name : a.usage < b.usage));
  private readonly parked = new Set<Lane>();
  private lastShapeId = 0;

  get jobs(): Iterable<Job> {
    return this.tickets.keys();
  }

  /** The lane whose turn it is, and its first job. */
  get first(): Pick<Ticket, "job" | "lane"> | undefined {
    return this.turns.first?.awake.first?.tickets.first;
  }

  usageOf(submitter: string): number {
    return this.submitters.get(submitter)?.usage ?? 0;
  }

  add(job: Job, signature: Signature): void {
    const submitter = this.submitterNamed(submitterOf(job.ad));
    const shape = getOrAdd(this.shapes, signature.key, () => new Shape(++this.lastShapeId, signature));
    const key = `${shape.id} ${job.cluster.accessPoint}`;
    const lane = getOrAdd(submitter.lanes, key, () => {
      shape.lanes++;
      return { key, submitter, shape, tickets: new Heap(goesFirst), heapIndex: -1 };
    });
    const ticket = { job, priority: priorityOf(job), lane, heapIndex: -1 };
    this.tickets.set(job, ticket);
    lane.tickets.place(ticket);
    if (lane.tickets.first === ticket) this.reorder(lane);
  }

  remove(job: Job): void {
    const ticket = this.tickets.get(job);
    if (!ticket) return;
    const { lane } = ticket;
    this.tickets.delete(job);
    lane.tickets.remove(ticket);
    if (!lane.tickets.first) {
      this.parked.delete(lane);
      lane.submitter.lanes.delete(lane.key);
      if (--lane.shape.lanes === 0) this.shapes.delete(lane.shape.signature.key);
    }
    this.reorder(lane);
  }

  park(lane: Lane): void {
    this.parked.add(lane);
    this.reorder(lane);
  }

  wakeAll(): void {
    for (const lane of this.parked) {
      this.parked.delete(lane);
      this.reorder(lane);
    }
  }

  charge(name: string, weight: number): void {
    const submitter = this.submitterNamed(name);
    // Rounded so that fractional weights add up to nothing again.
    submitter.usage = Math.round((submitter.usage + weight) * 1e6) / 1e6;
    this.reorderTurns(submitter);
  }

  private reorder(lane: Lane): void {
    if (lane.tickets.first && !this.parked.has(lane)) lane.submitter.awake.place(lane);
    else lane.submitter.awake.remove(lane);
    this.reorderTurns(lane.submitter);
  }

  private reorderTurns(submitter: Submitter): void {
    if (submitter.awake.first) this.turns.place(submitter);
    else this.turns.remove(submitter);
    if (submitter.lanes.size === 0 && submitter.usage === 0) this.submitters.delete(submitter.name);
  }

  private submitterNamed(name: string): Submitter {
    return getOrAdd(this.submitters, name, () => ({
      name,
      usage: 0,
      lanes: new Map(),
      awake: new Heap(laneGoesFirst),
      heapIndex: -1,
    }));
  }
}
