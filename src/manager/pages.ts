import { type Clock, TimeBudget } from "../base/clock.ts";
import { charactersIn } from "../core/queue/admission.ts";
import { type AdRecord, type ClassAd, closureOf } from "../languages/classad/index.ts";

const MAX_ROWS = 10_000;
const MAX_CHARACTERS = 2_000_000;

/** Keeps one page of an answer within a time budget and a size, and projects its ads. */
export class PageBudget {
  private readonly budget: TimeBudget;
  private readonly projection: readonly string[] | undefined;
  private rowsLeft: number;
  private charactersLeft = MAX_CHARACTERS;
  private isFresh = true;

  constructor(clock: Clock, request: { readonly projection?: readonly string[]; readonly limit?: number }) {
    this.budget = new TimeBudget(clock);
    this.projection = request.projection?.map((name) => name.toLowerCase());
    this.rowsLeft = Math.min(MAX_ROWS, request.limit ?? MAX_ROWS);
  }

  /** Asked before each candidate. The first one always gets its turn, so that every page makes headway. */
  allowsMore(): boolean {
    const hasTime = this.isFresh || !this.budget.isOver;
    this.isFresh = false;
    return hasTime && this.rowsLeft > 0 && this.charactersLeft > 0;
  }

  /** The attributes asked for and those that they refer to, so that the caller can evaluate them. */
  project(ad: ClassAd): AdRecord {
    const closure = this.projection && closureOf(ad, this.projection);
    const record = ad.toRecord(closure && !closure.opaque ? closure.names : undefined);
    this.rowsLeft--;
    this.charactersLeft -= charactersIn(record);
    return record;
  }
}
