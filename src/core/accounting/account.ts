/** What a negotiator remembers of a submitter. It is stored in this form, so a change to it needs a migration. */
export interface AccountRecord {
  /** Real priority as of `atMs`: a fading average of the weight in use. */
  priority: number;
  atMs: number;
  /** In seconds, as of `atMs`: of claims, and of their weight. */
  accumulated: number;
  weightedAccumulated: number;
  beginMs: number;
  lastUseMs: number;
  /** These are present where an administrator has set them. */
  factor?: number;
  floor?: number;
  ceiling?: number;
}

export const BEST_PRIORITY = 0.5;

export function freshRecord(nowMs: number): AccountRecord {
  return { priority: BEST_PRIORITY, atMs: nowMs, accumulated: 0, weightedAccumulated: 0, beginMs: 0, lastUseMs: 0 };
}

/**
 * A submitter's claims and their record. Between two changes the weight in use is constant, so priority follows from a
 * formula and needs no periodic update: it is right at any moment, also after the manager has been down.
 */
export class Account {
  claims = 0;
  weight = 0;

  constructor(
    readonly name: string,
    readonly record: AccountRecord,
    private readonly halfLifeMs: number,
  ) {}

  /** The record as it would be brought up to that time. */
  at(nowMs: number): AccountRecord {
    const record = { ...this.record };
    this.bringUp(record, nowMs);
    return record;
  }

  priorityAt(nowMs: number): number {
    const { record, weight } = this;
    return Math.max(BEST_PRIORITY, weight + (record.priority - weight) * this.fading(nowMs - record.atMs));
  }

  advance(nowMs: number): void {
    this.bringUp(this.record, nowMs);
  }

  /** Counts a claim that the record already knows of. */
  hold(weight: number, sign: 1 | -1 = 1): void {
    this.claims += sign;
    this.weight = this.claims === 0 ? 0 : this.weight + sign * weight;
  }

  open(weight: number, nowMs: number): void {
    this.advance(nowMs);
    this.record.beginMs ||= nowMs;
    this.hold(weight);
  }

  /** The news of an end can come late, and the time since then is given back. */
  close(weight: number, endedAtMs: number, nowMs: number): void {
    const { record } = this;
    const lateMs = Math.max(0, nowMs - endedAtMs);
    this.advance(nowMs);
    record.priority = Math.max(BEST_PRIORITY, record.priority - weight * (1 - this.fading(lateMs)));
    record.accumulated = Math.max(0, record.accumulated - lateMs / 1000);
    record.weightedAccumulated = Math.max(0, record.weightedAccumulated - (weight * lateMs) / 1000);
    this.hold(weight, -1);
  }

  private bringUp(record: AccountRecord, nowMs: number): void {
    const elapsedMs = Math.max(0, nowMs - record.atMs);
    record.priority = this.priorityAt(nowMs);
    record.atMs += elapsedMs;
    record.accumulated += (this.claims * elapsedMs) / 1000;
    record.weightedAccumulated += (this.weight * elapsedMs) / 1000;
    if (this.claims > 0) record.lastUseMs = nowMs;
  }

  private fading(elapsedMs: number): number {
    return 0.5 ** (Math.max(0, elapsedMs) / this.halfLifeMs);
  }
}
