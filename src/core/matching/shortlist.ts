import { Heap, type HeapItem } from "../../base/heap.ts";
import type { Slot } from "../slots/slot.ts";
import { compareRanks, type Rank } from "./judge.ts";
import type { Vacancy } from "./vacancies.ts";

interface Candidate extends HeapItem {
  readonly vacancy: Vacancy;
  readonly rank: Rank;
}

/** Equal ranks go by the slot's name, so that the choice does not depend on the order of past events. */
function beats(vacancy: Vacancy, rank: Rank, other: Candidate): boolean {
  const difference = compareRanks(rank, other.rank);
  return difference === 0 ? vacancy.slot.name < other.vacancy.slot.name : difference > 0;
}

function isBetter(a: Candidate, b: Candidate): boolean {
  return beats(a.vacancy, a.rank, b);
}

/** The best of the vacancies that it is given. Once it has had to cut the list, it takes none that is below the cut. */
export class Shortlist {
  private ranking = new Heap(isBetter);
  /** The last that was kept when others were left out. */
  private cut: Candidate | undefined;

  /** It keeps at least this many. */
  constructor(readonly length: number) {}

  get isCut(): boolean {
    return this.cut !== undefined;
  }

  get best(): Slot | undefined {
    const { ranking } = this;
    while (ranking.first && !ranking.first.vacancy.open) ranking.remove(ranking.first);
    return ranking.first?.vacancy.slot;
  }

  /** The best is found at once. The others are sorted only if they are asked for. */
  *slots(): Generator<Slot> {
    const { best } = this;
    if (!best) return;
    yield best;
    for (const { vacancy } of this.sorted().slice(1)) yield vacancy.slot;
  }

  wouldTake(vacancy: Vacancy, rank: Rank): boolean {
    return !this.cut || beats(vacancy, rank, this.cut);
  }

  add(vacancy: Vacancy, rank: Rank): void {
    this.ranking.place({ vacancy, rank, heapIndex: -1 });
    if (this.ranking.all.length <= 2 * this.length) return;
    const sorted = this.sorted();
    if (sorted.length > this.length) this.cut = sorted[this.length - 1];
    this.ranking = new Heap(isBetter);
    for (const candidate of sorted.slice(0, this.length)) {
      candidate.heapIndex = -1;
      this.ranking.place(candidate);
    }
  }

  private sorted(): Candidate[] {
    return this.ranking.all.filter(({ vacancy }) => vacancy.open).sort((a, b) => (isBetter(a, b) ? -1 : 1));
  }
}
