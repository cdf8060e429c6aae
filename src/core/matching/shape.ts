import { invariant } from "../../base/errors.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Slot } from "../slots/slot.ts";
import type { Rank, Verdict } from "./judge.ts";
import type { Lane } from "./lineup.ts";
import type { Ranker } from "./ranker.ts";
import { Shortlist } from "./shortlist.ts";
import type { Signature } from "./signatures.ts";
import { isWithin, leastNeedOf, type Size } from "./size.ts";
import type { Vacancies, Vacancy } from "./vacancies.ts";

export interface Examiner {
  readonly vacancies: Vacancies;
  readonly ranker: Ranker;
  verdictOf(job: ClassAd, slot: Slot, signature: Signature): Verdict | undefined;
}

const FIRST_LENGTH = 1;
const WIDENING = 8;
/** Reading the clock costs as much as ranking a slot. */
const RANKS_BETWEEN_LOOKS = 16;

/**
 * The idle jobs of one signature, and the best slots that would take them. A vacancy is looked at once for them all, and
 * no more closely than it takes to rule it out: first its size, then its rank, and only then the requirements.
 */
export class Shape {
  readonly lanes = new Set<Lane>();
  shortlist = new Shortlist(FIRST_LENGTH);
  private readonly need: Size;
  private seenSerial = 0;

  constructor(
    readonly id: number,
    readonly signature: Signature,
    job: ClassAd,
  ) {
    this.need = leastNeedOf(job);
  }

  /** Brings the best slot, if any, to the head of the shortlist. False if it ran out of time; the next call goes on. */
  catchUp(examiner: Examiner, outOfTime: () => boolean): boolean {
    while (this.examine(examiner, outOfTime)) if (this.shortlist.best || !this.widen()) return true;
    return false;
  }

  /** Begins again with a longer shortlist. False if the present one has left nothing out. */
  widen(): boolean {
    if (!this.shortlist.isCut) return false;
    this.forgetVerdicts(WIDENING * this.shortlist.length);
    return true;
  }

  forgetVerdicts(length = this.shortlist.length): void {
    this.shortlist = new Shortlist(length);
    this.seenSerial = 0;
  }

  private examine(examiner: Examiner, outOfTime: () => boolean): boolean {
    const { shortlist, need } = this;
    const { journal } = examiner.vacancies;
    let job: ClassAd | undefined;
    let rankOf: ((vacancy: Vacancy) => Rank) | undefined;
    let ranked = 0;
    for (let index = examiner.vacancies.indexAfter(this.seenSerial); ; index++) {
      const vacancy = journal[index];
      if (!vacancy) return true;
      this.seenSerial = vacancy.serial;
      if (!vacancy.open || !isWithin(need, vacancy)) continue;
      job ??= this.anyJob();
      if (shortlist.isCut) rankOf ??= examiner.ranker.for(job);
      if (rankOf && !shortlist.wouldTake(vacancy, rankOf(vacancy))) {
        if (++ranked % RANKS_BETWEEN_LOOKS === 0 && outOfTime()) return false;
        continue;
      }
      const verdict = examiner.verdictOf(job, vacancy.slot, this.signature);
      if (verdict?.kind === "fits") shortlist.add(vacancy, verdict.rank);
      if (outOfTime()) return false;
    }
  }

  private anyJob(): ClassAd {
    const [lane] = this.lanes;
    const job = lane?.tickets.first?.job;
    invariant(job, "a shape lasts only as long as its jobs");
    return job.ad;
  }
}
