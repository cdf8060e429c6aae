import { Heap, type HeapItem } from "../../base/heap.ts";
import { compareRanks, type Rank } from "./judge.ts";
import type { Vacancy } from "./vacancies.ts";

export interface Candidate extends HeapItem {
  readonly vacancy: Vacancy;
  readonly rank: Rank;
  /** Otherwise it is listed for its rank alone. */
  isKnownToFit: boolean;
}

/** Equal ranks go by the slot's name, so that the choice does not depend on the order of past events. */
function beats(vacancy: Vacancy, rank: Rank, other: Candidate): boolean {
  const difference = compareRanks(rank, other.rank);
  return difference === 0 ? vacancy.name < other.vacancy.name : difference > 0;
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

  get best(): Candidate | undefined {
    const { ranking } = this;
    while (ranking.first && !ranking.first.vacancy.open) ranking.remove(ranking.first);
    return ranking.first;
  }

  /** The best is found at once. The others are sorted only if they are asked for. */
  *inOrder(): Generator<Candidate> {
    const { best } = this;
    if (!best) return;
    yield best;
    yield* this.sorted().filter((candidate) => candidate !== best);
  }

  wouldTake(vacancy: Vacancy, rank: Rank): boolean {
    return !this.cut || beats(vacancy, rank, this.cut);
  }

  add(vacancy: Vacancy, rank: Rank, isKnownToFit: boolean): void {
    this.ranking.place({ vacancy, rank, isKnownToFit, heapIndex: -1 });
    if (this.ranking.all.length < 2 * this.length) return;
    const sorted = this.sorted();
    if (sorted.length > this.length) this.cut = sorted[this.length - 1];
    this.ranking = new Heap(isBetter);
    for (const candidate of sorted.slice(0, this.length)) {
      candidate.heapIndex = -1;
      this.ranking.place(candidate);
    }
  }

  remove(candidate: Candidate): void {
    this.ranking.remove(candidate);
  }

  private sorted(): Candidate[] {
    return this.ranking.all.filter(({ vacancy }) => vacancy.open).sort((a, b) => (isBetter(a, b) ? -1 : 1));
  }
}
