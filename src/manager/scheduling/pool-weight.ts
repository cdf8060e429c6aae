import { MOST_WEIGHT } from "../../core/accounting/charge.ts";
import { rounded } from "../../core/accounting/groups.ts";
import { isInPartition } from "../../core/matching/judge.ts";
import type { Context } from "../context.ts";
import type { PoolMachine } from "../machines/machines.ts";
import type { Negotiator } from "./negotiators.ts";

/** Quotas are shares of the weight of all a negotiator's slots. This keeps that sum as machines come and go. */
export class PoolWeight {
  private readonly byMachine = new Map<PoolMachine, number>();
  private total = 0;

  constructor(
    private readonly context: Context,
    private readonly negotiator: Negotiator,
  ) {}

  update(changed: Iterable<PoolMachine>): void {
    const { books, matchmaker } = this.negotiator;
    for (const machine of changed) {
      const weight = this.weightOf(machine);
      this.total = rounded(this.total + weight - (this.byMachine.get(machine) ?? 0));
      if (weight > 0) this.byMachine.set(machine, weight);
      else this.byMachine.delete(machine);
    }
    books.setPoolWeight(this.total);
    if (books.rules.groups.length > 0) matchmaker.lineup.refresh();
    matchmaker.reconsider();
  }

  private weightOf({ slots, isLocal }: PoolMachine): number {
    const { env } = this.context;
    const weights = (isLocal ? [] : slots)
      .filter(({ offeredAd }) => isInPartition(offeredAd, this.negotiator.settings.matching, env))
      .map(({ offeredAd }) => Math.min(MOST_WEIGHT, Math.max(0, offeredAd.number("SlotWeight", undefined, env) || 0)));
    return rounded(weights.reduce((sum, weight) => sum + weight, 0));
  }
}
