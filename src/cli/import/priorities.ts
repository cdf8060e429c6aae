import { BEST_PRIORITY } from "../../core/accounting/accountant.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import type { RequestOf } from "../../protocol/requests.ts";
import { type AdLog, recordOf } from "./logs.ts";

/** The submitters in `Accountantnew.log`, and its groups, whose names lack a domain. */
export function accountsIn({ ads }: AdLog): RequestOf<"importAccounts">["accounts"] {
  const atMs = 1000 * Number(ads.get("Accountant.")?.get("lastupdatetime")?.[1]) || Date.now();
  return [...ads].flatMap(([key, logged]) => {
    const [, name] = /^Customer\.(.+)$/.exec(key) ?? [];
    if (name === undefined) return [];
    const ad = ClassAd.fromRecord(recordOf(logged));
    const atLeast = (least: number, attribute: string): number | undefined => {
      // A lease would never end here, so the value from before it counts.
      const amount = ad.number(ad.number(`${attribute}LeaseExpiration`) ? `${attribute}PreLeaseValue` : attribute);
      return amount !== undefined && amount >= least && Number.isFinite(amount) ? amount : undefined;
    };
    return {
      name: Buffer.from(name, "latin1").toString(),
      atMs: Math.min(atMs, Date.now()),
      priority: atLeast(BEST_PRIORITY, "Priority") ?? BEST_PRIORITY,
      accumulated: atLeast(0, "AccumulatedUsage") ?? 0,
      weightedAccumulated: atLeast(0, "WeightedAccumulatedUsage") ?? 0,
      beginMs: 1000 * (atLeast(0, "BeginUsageTime") ?? 0),
      lastUseMs: 1000 * (atLeast(0, "LastUsageTime") ?? 0),
      factor: atLeast(1, "PriorityFactor"),
      floor: atLeast(0, "Floor") || undefined,
      ceiling: atLeast(0, "Ceiling"),
    };
  });
}
