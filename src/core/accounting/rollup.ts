import { ClassAd } from "../../languages/classad/index.ts";

const ROLLED_UP = ["ResourcesUsed", "WeightedResourcesUsed", "AccumulatedUsage", "WeightedAccumulatedUsage"];

/** In `Accounting` ads, each group's usage becomes that of its whole subtree. */
export function rolledUp(ads: readonly ClassAd[]): ClassAd[] {
  const groups = new Set(ads.filter((ad) => ad.boolean("IsAccountingGroup")));
  return ads.map((ad) => {
    if (!groups.has(ad)) return ad;
    const subtree = [...groups].filter((other) => isWithin(other, ad));
    const valuesOf = (attribute: string): number[] => subtree.map((group) => group.number(attribute) ?? 0);
    const whole = new ClassAd(ad);
    for (const attribute of ROLLED_UP) whole.assign({ [attribute]: valuesOf(attribute).reduce((a, b) => a + b, 0) });
    whole.assign({ LastUsageTime: Math.max(...valuesOf("LastUsageTime")) });
    return whole;
  });
}

function isWithin(group: ClassAd, ancestor: ClassAd): boolean {
  if (group.string("NegotiatorName") !== ancestor.string("NegotiatorName")) return false;
  const pathOf = (ad: ClassAd): string => `${ad.string("Name")}.`.toLowerCase();
  return ancestor.string("Name") === "<none>" || pathOf(group).startsWith(pathOf(ancestor));
}
