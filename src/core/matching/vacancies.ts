import type { Slot } from "../slots/slot.ts";
import type { Size } from "./size.ts";

/** A slot with room, and how much, as it stood at one moment. A change to the slot makes a new vacancy. */
export interface Vacancy extends Size {
  readonly slot: Slot;
  readonly serial: number;
  open: boolean;
  /** What jobs' ranks read of the slot, as the ranker has copied it so far. */
  inputs: readonly number[];
  /** Before and after the job's, for any job that they read nothing of. */
  poolRanks: readonly [number, number] | undefined;
}

const NO_INPUTS: readonly number[] = [];

/** The slots with room, in order of their last change, so that a shape can look at just those that it has not seen. */
export class Vacancies {
  private readonly current = new Map<Slot, Vacancy>();
  private entries: Vacancy[] = [];
  private lastSerial = 0;

  get size(): number {
    return this.current.size;
  }

  /** Oldest first, with some that have closed among them. */
  get journal(): readonly Vacancy[] {
    return this.entries;
  }

  has(slot: Slot): boolean {
    return this.current.has(slot);
  }

  open(slot: Slot): void {
    const earlier = this.current.get(slot);
    const { Cpus: cpus = Infinity, Memory: memory = Infinity, Disk: disk = Infinity } = slot.available;
    const vacancy = {
      slot,
      serial: ++this.lastSerial,
      open: true,
      cpus,
      memory,
      disk,
      inputs: NO_INPUTS,
      poolRanks: undefined,
    };
    this.current.set(slot, vacancy);
    this.entries.push(vacancy);
    if (earlier) this.retire(earlier);
  }

  close(slot: Slot): void {
    const vacancy = this.current.get(slot);
    if (vacancy && this.current.delete(slot)) this.retire(vacancy);
  }

  /** Where the journal goes on after this serial. */
  indexAfter(serial: number): number {
    const { entries } = this;
    let low = Math.max(0, entries.length - (this.lastSerial - serial));
    for (let high = entries.length; low < high; ) {
      const middle = (low + high) >> 1;
      if ((entries[middle]?.serial ?? 0) <= serial) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  private retire(vacancy: Vacancy): void {
    vacancy.open = false;
    if (this.entries.length > 2 * this.current.size + 64) this.entries = this.entries.filter(({ open }) => open);
  }
}
