import type { Slot } from "../slots/slot.ts";

/** A slot with room, as it stood at one moment. A change to the slot makes a new vacancy. */
export interface Vacancy {
  readonly slot: Slot;
  readonly serial: number;
  open: boolean;
}

/** The slots with room, in order of their last change, so that a shape can look at just those that it has not seen. */
export class Vacancies {
  private readonly current = new Map<Slot, Vacancy>();
  private journal: Vacancy[] = [];
  private lastSerial = 0;

  get size(): number {
    return this.current.size;
  }

  has(slot: Slot): boolean {
    return this.current.has(slot);
  }

  open(slot: Slot): void {
    this.close(slot);
    const vacancy = { slot, serial: ++this.lastSerial, open: true };
    this.current.set(slot, vacancy);
    this.journal.push(vacancy);
  }

  close(slot: Slot): void {
    const vacancy = this.current.get(slot);
    if (!vacancy) return;
    vacancy.open = false;
    this.current.delete(slot);
    if (this.journal.length > 2 * this.current.size + 64) this.journal = this.journal.filter(({ open }) => open);
  }

  /** Oldest first. */
  since(serial: number): Vacancy[] {
    const seen = this.journal.findLastIndex((vacancy) => vacancy.serial <= serial);
    return this.journal.slice(seen + 1).filter(({ open }) => open);
  }
}
