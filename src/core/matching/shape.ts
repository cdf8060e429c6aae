import { invariant } from "../../base/errors.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Slot } from "../slots/slot.ts";
import type { Rank } from "./judge.ts";
import type { Lane } from "./lineup.ts";
import type { Ranker } from "./ranker.ts";
import { type Candidate, Shortlist } from "./shortlist.ts";
import type { Signature } from "./signatures.ts";
import { leastNeedOf, type Size } from "./size.ts";
import type { Vacancies, Vacancy } from "./vacancies.ts";

export interface Examiner {
  readonly vacancies: Vacancies;
  readonly ranker: Ranker;
  fits(job: ClassAd, slot: Slot, signature: Signature): boolean;
}

const FIRST_LENGTH = 1;
const WIDENING = 8;
/**
 * A list grows longer than this when other shapes keep taking its slots. To try the requirements of each would then be
 * in vain, and make every start dearer just when many slots wait. So only the slot at the head is tried.
 */
const LONGEST_TRIED_LIST = 8;
/** Reading the clock costs as much as ranking a slot. */
const RANKS_BETWEEN_LOOKS = 16;

/**
 * The idle jobs of one signature, and the best slots for them. A vacancy is looked at once for them all, and no more
 * closely than it takes to rule it out: first its size, then its rank, and only then the requirements.
 */
export class Shape {
  readonly lanes = new Set<Lane>();
  private shortlist = new Shortlist(FIRST_LENGTH);
  private readonly need: Size;
  private seenSerial = 0;

  constructor(
    readonly id: number,
    readonly signature: Signature,
    job: ClassAd,
  ) {
    this.need = leastNeedOf(job);
  }

  /** As of the last `catchUp`. */
  get hasSlot(): boolean {
    return this.shortlist.best !== undefined;
  }

  /** Brings the best slot, if any, to the head of the shortlist. False if it ran out of time; the next call goes on. */
  catchUp(examiner: Examiner, outOfTime: () => boolean): boolean {
    while (this.examine(examiner, outOfTime)) {
      for (let { best } = this.shortlist; best; { best } = this.shortlist) {
        if (this.confirms(examiner, best)) return true;
        if (outOfTime()) return false;
      }
      if (!this.widen()) return true;
    }
    return false;
  }

  /** Those of the shortlist that would take the jobs, best first. */
  *slots(examiner: Examiner): Generator<Slot> {
    for (const candidate of this.shortlist.inOrder())
      if (this.confirms(examiner, candidate)) yield candidate.vacancy.slot;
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
    const { vacancies, ranker } = examiner;
    const isTried = shortlist.length <= LONGEST_TRIED_LIST;
    let rankOf: ((vacancy: Vacancy) => Rank) | undefined;
    let ranked = 0;
    for (let vacancy = vacancies.firstAfter(this.seenSerial, need); vacancy; vacancy = vacancies.next(vacancy, need)) {
      this.seenSerial = vacancy.serial;
      rankOf ??= ranker.for(this.anyJob());
      const rank = rankOf(vacancy);
      const isWanted = shortlist.wouldTake(vacancy, rank);
      if (isWanted && (!isTried || this.fits(examiner, vacancy))) shortlist.add(vacancy, [...rank], isTried);
      if ((isWanted || ++ranked % RANKS_BETWEEN_LOOKS === 0) && outOfTime()) return false;
    }
    this.seenSerial = vacancies.lastSerial;
    return true;
  }

  /** Takes it off the list if it does not fit. */
  private confirms(examiner: Examiner, candidate: Candidate): boolean {
    candidate.isKnownToFit ||= this.fits(examiner, candidate.vacancy);
    if (!candidate.isKnownToFit) this.shortlist.remove(candidate);
    return candidate.isKnownToFit;
  }

  private fits(examiner: Examiner, { slot }: Vacancy): boolean {
    return examiner.fits(this.anyJob(), slot, this.signature);
  }

  private anyJob(): ClassAd {
    const [lane] = this.lanes;
    const job = lane?.tickets.first?.job;
    invariant(job, "a shape lasts only as long as its jobs");
    return job.ad;
  }
}
