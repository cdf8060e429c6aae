import { ClassAd } from "../../languages/classad/index.ts";
import { negotiatorOf } from "./books.ts";
import { isGroup, nameOf, ROOT_GROUP, sumOf } from "./columns.ts";

export interface Row {
  readonly label: string;
  readonly ad: ClassAd;
}

export type Arrangement = "hierarchical" | "groupsFirst" | "flat" | "usersOnly" | "groupsOnly";

type Comparison = (a: ClassAd, b: ClassAd) => number;

const ROLLED_UP = ["ResourcesUsed", "WeightedResourcesUsed", "AccumulatedUsage", "WeightedAccumulatedUsage"];

const byName: Comparison = (a, b) => Number(nameOf(a) > nameOf(b)) - Number(nameOf(a) < nameOf(b));
const byDepth: Comparison = (a, b) => depthOf(a) - depthOf(b) || byName(a, b);
const rootLast: Comparison = (a, b) => Number(depthOf(a) === 0) - Number(depthOf(b) === 0) || byName(a, b);

/** Users, and groups where they stand among them, come by rising `sortKey`. */
export function rowsOf(ads: readonly ClassAd[], arrangement: Arrangement, sortKey: string): Row[] {
  const keyOf = (ad: ClassAd): number => ad.number(sortKey) ?? Number.MAX_VALUE;
  const sorted = ads.toSorted((a, b) => keyOf(a) - keyOf(b) || byName(a, b));
  const [groups, users] = [sorted.filter(isGroup), sorted.filter((ad) => !isGroup(ad))];
  switch (arrangement) {
    case "usersOnly":
      return users.map(plainRow);
    case "groupsOnly":
      return groups.sort(byName).map(plainRow);
    case "flat":
      return sorted.map(plainRow);
    case "groupsFirst":
      return [...groups.sort(byDepth), ...users].map(plainRow);
    case "hierarchical":
      return nested(groups.sort(rootLast), users);
  }
}

/** Each group's usage becomes that of its whole subtree. */
export function rolledUp(ads: readonly ClassAd[]): ClassAd[] {
  const groups = ads.filter(isGroup);
  return ads.map((ad) => {
    if (!isGroup(ad)) return ad;
    const subtree = groups.filter((other) => isWithin(other, ad));
    const whole = new ClassAd(ad);
    for (const attribute of ROLLED_UP) whole.assign({ [attribute]: sumOf(subtree, attribute) });
    whole.assign({ LastUsageTime: Math.max(...subtree.map((group) => group.number("LastUsageTime") ?? 0)) });
    return whole;
  });
}

export function groupNameOf(ad: ClassAd): string {
  return isGroup(ad) ? nameOf(ad) : (ad.string("AccountingGroup") ?? ROOT_GROUP);
}

/** Users whose group is not listed come last, under their full names. */
function nested(groups: readonly ClassAd[], users: readonly ClassAd[]): Row[] {
  const families = new Map(groups.map((group) => [familyOf(group), [plainRow(group)]]));
  const others: Row[] = [];
  for (const ad of users) {
    const family = families.get(familyOf(ad));
    if (family) family.push({ label: `  ${withoutGroup(ad)}`, ad });
    else others.push(plainRow(ad));
  }
  return [...[...families.values()].flat(), ...others];
}

function familyOf(ad: ClassAd): string {
  return JSON.stringify([negotiatorOf(ad), groupNameOf(ad)]);
}

function withoutGroup(user: ClassAd): string {
  const [name, prefix] = [nameOf(user), `${groupNameOf(user)}.`];
  return name.toLowerCase().startsWith(prefix.toLowerCase()) ? name.slice(prefix.length) : name;
}

function plainRow(ad: ClassAd): Row {
  return { label: nameOf(ad), ad };
}

function depthOf(group: ClassAd): number {
  return nameOf(group) === ROOT_GROUP ? 0 : nameOf(group).split(".").length;
}

function isWithin(group: ClassAd, ancestor: ClassAd): boolean {
  if (negotiatorOf(group) !== negotiatorOf(ancestor)) return false;
  return depthOf(ancestor) === 0 || `${nameOf(group)}.`.toLowerCase().startsWith(`${nameOf(ancestor)}.`.toLowerCase());
}
