import type { Slot } from "../slots/slot.ts";
import type { Size } from "./size.ts";

/**
 * A slot with room, as it stood at one moment. A change to the slot makes a new vacancy. It has copies of what ranking
 * reads, since to fetch each slot from memory would cost more than the ranking.
 */
export interface Vacancy {
  readonly slot: Slot;
  readonly name: string;
  readonly serial: number;
  open: boolean;
  /** Its place in the journal, while it is open. */
  index: number;
  /** What jobs' ranks read of the slot, as the ranker has copied it so far. */
  inputs: readonly number[];
  /** The pool's ranks before and after the job's, for any job that they read nothing of. */
  preJobRank: number | undefined;
  postJobRank: number;
}

const NO_INPUTS: readonly number[] = [];
/** No need is within this. */
const CLOSED = Number.NaN;

/** The slots with room, in order of their last change, so that a shape can look at just those that it has not seen. */
export class Vacancies {
  lastSerial = 0;
  private readonly current = new Map<Slot, Vacancy>();
  private entries: Vacancy[] = [];
  /** Each entry's room. Most of a full pool's vacancies are scraps, and these are searched far sooner than the entries. */
  private cpus: number[] = [];
  private memory: number[] = [];
  private disk: number[] = [];

  get size(): number {
    return this.current.size;
  }

  has(slot: Slot): boolean {
    return this.current.has(slot);
  }

  open(slot: Slot): void {
    const earlier = this.current.get(slot);
    const vacancy = {
      slot,
      name: slot.name,
      serial: ++this.lastSerial,
      open: true,
      index: this.entries.length,
      inputs: NO_INPUTS,
      preJobRank: undefined,
      postJobRank: 0,
    };
    const { Cpus = Infinity, Memory = Infinity, Disk = Infinity } = slot.available;
    this.current.set(slot, vacancy);
    this.entries.push(vacancy);
    this.cpus.push(Cpus);
    this.memory.push(Memory);
    this.disk.push(Disk);
    if (earlier) this.retire(earlier);
  }

  close(slot: Slot): void {
    const vacancy = this.current.get(slot);
    if (vacancy && this.current.delete(slot)) this.retire(vacancy);
  }

  /** The oldest open vacancy after this serial that has room for the need. */
  firstAfter(serial: number, need: Size): Vacancy | undefined {
    const { entries } = this;
    let low = Math.max(0, entries.length - (this.lastSerial - serial));
    for (let high = entries.length; low < high; ) {
      const middle = (low + high) >> 1;
      if ((entries[middle]?.serial ?? 0) <= serial) low = middle + 1;
      else high = middle;
    }
    return this.firstFrom(low, need);
  }

  next({ index }: Vacancy, need: Size): Vacancy | undefined {
    return this.firstFrom(index + 1, need);
  }

  private firstFrom(start: number, need: Size): Vacancy | undefined {
    const { cpus, memory, disk } = this;
    for (let index = start; index < memory.length; index++) {
      const hasRoom =
        need.memory <= (memory[index] ?? 0) && need.cpus <= (cpus[index] ?? 0) && need.disk <= (disk[index] ?? 0);
      if (hasRoom) return this.entries[index];
    }
    return undefined;
  }

  private retire(vacancy: Vacancy): void {
    vacancy.open = false;
    this.memory[vacancy.index] = CLOSED;
    if (this.entries.length > 2 * this.current.size + 64) this.dropClosed();
  }

  private dropClosed(): void {
    const entries = this.entries.filter(({ open }) => open);
    const kept = (amounts: number[]): number[] => entries.map(({ index }) => amounts[index] ?? 0);
    [this.entries, this.cpus, this.memory, this.disk] = [entries, kept(this.cpus), kept(this.memory), kept(this.disk)];
    for (const [index, vacancy] of entries.entries()) vacancy.index = index;
  }
}
