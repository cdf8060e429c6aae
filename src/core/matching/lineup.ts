import { Heap, type HeapItem } from "../../base/heap.ts";
import { getOrAdd } from "../../base/maps.ts";
import type { Books } from "../accounting/books.ts";
import { idOf, type Job, submitterOf } from "../queue/job.ts";
import { failedMachinesOf, waitsForOtherMachines } from "../queue/retries.ts";
import { compareRanks } from "./judge.ts";
import { Shape } from "./shape.ts";
import type { Signature } from "./signatures.ts";
import { Turns } from "./turns.ts";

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

interface Submitter {
  readonly name: string;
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

/** A retry that waits for other machines must not keep the jobs behind it from the ones that it refuses. */
function refusedBy({ ad }: Job): string {
  return waitsForOtherMachines(ad) ? ` ${failedMachinesOf(ad).sort().join()}` : "";
}

/** The idle jobs in the order of their turns: by submitter, and then the most urgent and the oldest first. */
export class Lineup {
  readonly shapes = new Map<string, Shape>();
  private readonly tickets = new Map<Job, Ticket>();
  private readonly submitters = new Map<string, Submitter>();
  private readonly turns: Turns;
  private readonly parked = new Set<Lane>();
  private readonly regrouped = new Set<Submitter>();
  private lastShapeId = 0;

  constructor(
    private readonly books: Books,
    private readonly nowMs: () => number,
  ) {
    this.turns = new Turns(books);
  }

  get jobs(): Iterable<Job> {
    return this.tickets.keys();
  }

  /** The lane whose turn it is, and its first job. */
  get first(): Pick<Ticket, "job" | "lane"> | undefined {
    const name = this.turns.first;
    return name === undefined ? undefined : this.submitters.get(name)?.awake.first?.tickets.first;
  }

  has(job: Job): boolean {
    return this.tickets.has(job);
  }

  /** Every lane, parked or not, in the order in which they would be served now. */
  lanesInTurn(): Lane[] {
    return this.turns
      .sorted(this.submitters.keys(), this.nowMs())
      .flatMap((name) =>
        [...(this.submitters.get(name)?.lanes.values() ?? [])].sort((a, b) => (laneGoesFirst(a, b) ? -1 : 1)),
      );
  }

  /** How many of its submitter's jobs come before this one. */
  jobsAheadOf(job: Job): number {
    const own = this.tickets.get(job);
    if (!own) return 0;
    let ahead = 0;
    for (const { tickets } of own.lane.submitter.lanes.values())
      for (const other of tickets.all) if (goesFirst(other, own)) ahead++;
    return ahead;
  }

  /** A job that stands `alone` has a lane to itself, which lets the one behind it be seen. */
  add(job: Job, signature: Signature, alone: boolean): void {
    const name = submitterOf(job.ad);
    const submitter = getOrAdd(this.submitters, name, () => ({
      name,
      lanes: new Map(),
      awake: new Heap(laneGoesFirst),
    }));
    const shape = getOrAdd(this.shapes, signature.key, () => new Shape(++this.lastShapeId, signature, job.ad));
    const key = alone ? idOf(job) : `${shape.id} ${job.cluster.accessPoint}${refusedBy(job)}`;
    const lane = getOrAdd(submitter.lanes, key, () => {
      const made = { key, submitter, shape, tickets: new Heap(goesFirst), heapIndex: -1 };
      shape.lanes.add(made);
      return made;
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
      if (lane.submitter.lanes.size === 0) this.submitters.delete(lane.submitter.name);
      lane.shape.lanes.delete(lane);
      if (lane.shape.lanes.size === 0) this.shapes.delete(lane.shape.signature.key);
    }
    this.reorder(lane);
  }

  park(lane: Lane): void {
    this.parked.add(lane);
    this.reorder(lane);
  }

  /**
   * Moves a submitter among those with no group until the next round, and with them all others who may go and whose
   * quota is used up. False if they are there already.
   */
  regroup({ submitter }: Lane): boolean {
    if (this.regrouped.has(submitter)) return false;
    for (const other of this.submitters.values()) {
      const { name } = other;
      const isStopped = (): boolean => this.books.boundOn({ submitter: name, weight: 1, limits: [] })?.kind === "quota";
      if (other !== submitter && !(this.books.regroups(name) && isStopped())) continue;
      this.regrouped.add(other);
      this.usageChanged(name);
    }
    return true;
  }

  wakeAll(): void {
    for (const submitter of this.regrouped) {
      this.regrouped.delete(submitter);
      this.usageChanged(submitter.name);
    }
    for (const lane of this.parked) {
      this.parked.delete(lane);
      this.reorder(lane);
    }
  }

  usageChanged(name: string): void {
    const submitter = this.submitters.get(name);
    const isRegrouped = submitter !== undefined && this.regrouped.has(submitter);
    this.turns.update(name, submitter?.awake.first !== undefined, this.nowMs(), isRegrouped);
  }

  refresh(): void {
    this.turns.refresh(this.nowMs());
  }

  private reorder(lane: Lane): void {
    const { awake, name } = lane.submitter;
    const wasWaiting = awake.first !== undefined;
    if (lane.tickets.first && !this.parked.has(lane)) awake.place(lane);
    else awake.remove(lane);
    if (wasWaiting !== (awake.first !== undefined)) this.usageChanged(name);
  }
}
