import { Heap, type HeapItem } from "../../base/heap.ts";
import type { Slot } from "../slots/slot.ts";
import { compareRanks, type Rank, type Verdict } from "./judge.ts";
import type { Signature } from "./signatures.ts";
import type { Vacancies, Vacancy } from "./vacancies.ts";

interface Candidate extends HeapItem {
  readonly vacancy: Vacancy;
  readonly rank: Rank;
}

/** Equal ranks go by the slot's name, so that the choice does not depend on the order of past events. */
function isBetter(a: Candidate, b: Candidate): boolean {
  const difference = compareRanks(a.rank, b.rank);
  return difference === 0 ? a.vacancy.slot.name < b.vacancy.slot.name : difference > 0;
}

/** The idle jobs of one signature, and the slots that would take them. Each vacancy is judged once for them all. */
export class Shape {
  /** How many lanes hold its jobs. */
  lanes = 0;
  private ranking = new Heap(isBetter);
  private readonly candidates = new Map<Slot, Candidate>();
  private seenSerial = 0;

  constructor(
    readonly id: number,
    readonly signature: Signature,
  ) {}

  /** Judges the vacancies that are new to it. False if it ran out of time first; the next call goes on from there. */
  catchUp(vacancies: Vacancies, judge: (slot: Slot) => Verdict | undefined, outOfTime: () => boolean): boolean {
    for (const vacancy of vacancies.since(this.seenSerial)) {
      this.drop(vacancy.slot);
      const verdict = judge(vacancy.slot);
      if (verdict?.kind === "fits") {
        const candidate = { vacancy, rank: verdict.rank, heapIndex: -1 };
        this.candidates.set(vacancy.slot, candidate);
        this.ranking.place(candidate);
      }
      this.seenSerial = vacancy.serial;
      if (outOfTime()) return false;
    }
    return true;
  }

  /** The best is found at once. The others are sorted only if they are asked for. */
  *slotsByRank(): Generator<Slot> {
    while (this.ranking.first && !this.ranking.first.vacancy.open) this.drop(this.ranking.first.vacancy.slot);
    const best = this.ranking.first;
    if (!best) return;
    yield best.vacancy.slot;
    const others = [...this.candidates.values()].filter((candidate) => candidate !== best && candidate.vacancy.open);
    for (const { vacancy } of others.sort((a, b) => (isBetter(a, b) ? -1 : 1))) yield vacancy.slot;
  }

  forgetVerdicts(): void {
    this.ranking = new Heap(isBetter);
    this.candidates.clear();
    this.seenSerial = 0;
  }

  private drop(slot: Slot): void {
    const candidate = this.candidates.get(slot);
    if (!candidate) return;
    this.candidates.delete(slot);
    this.ranking.remove(candidate);
  }
}
