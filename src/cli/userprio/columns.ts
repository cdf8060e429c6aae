import type { ClassAd } from "../../languages/classad/index.ts";
import { duration, twoDigits } from "../listing/text.ts";
import type { UserprioOption } from "./options.ts";

/** What the cells of the last line are made from. */
export interface Summary {
  readonly users: readonly ClassAd[];
  /** Zero if everyone is listed. */
  readonly activeFromSeconds: number;
  readonly nowSeconds: number;
}

export interface PriorityColumn {
  /** The lower line is as wide as the column. */
  readonly heading: readonly [string, string];
  /** The options that show it, besides `-all`. */
  readonly shownBy: readonly UserprioOption[];
  /** It joins the usual columns if the table has groups. */
  readonly isUsualForGroups?: true;
  readonly align?: "left";
  cell(ad: ClassAd, nowSeconds: number): string;
  total?(summary: Summary): string;
}

const SURPLUS_WORDS = ["ByQuota", "Regroup"];

export const ROOT_GROUP = "<none>";

export const COLUMNS: readonly PriorityColumn[] = [
  { heading: ["Effective", "  Quota  "], shownBy: ["quotas"], cell: fixed("EffectiveQuota", 2) },
  { heading: [" Config", "  Quota  "], shownBy: ["quotas"], isUsualForGroups: true, cell: fixed("ConfigQuota", 2) },
  {
    heading: ["  Use", "Surplus"],
    shownBy: ["quotas", "surplus"],
    isUsualForGroups: true,
    align: "left",
    cell: surplusOf,
    total: () => "ByQuota",
  },
  { heading: [" Subtree", "  Quota  "], shownBy: ["quotas"], cell: fixed("SubtreeQuota", 2) },
  {
    heading: [" Effective", "  Priority  "],
    shownBy: ["most", "priority"],
    cell: (ad) => (isGroup(ad) ? "" : fixed("Priority", 2)(ad)),
  },
  { heading: ["  Real", "Priority"], shownBy: ["priority"], cell: realPriorityOf },
  { heading: ["Priority", " Factor  "], shownBy: ["most", "priority"], cell: fixed("PriorityFactor", 2) },
  {
    heading: ["Wghted", "In Use"],
    shownBy: ["most", "usage"],
    cell: fixed("WeightedResourcesUsed", 0),
    total: ({ users }) => sumOf(users, "WeightedResourcesUsed").toFixed(0),
  },
  {
    heading: ["Total Usage", "(wghted-hrs)"],
    shownBy: ["most", "usage"],
    cell: (ad) => hoursUsedBy([ad]),
    total: ({ users }) => hoursUsedBy(users),
  },
  {
    heading: ["     Usage", "   Start Time   "],
    shownBy: ["usage"],
    cell: (ad) => dateAndTime(ad.number("BeginUsageTime")),
  },
  {
    heading: ["      Last", "   Usage Time   "],
    shownBy: ["usage"],
    cell: (ad) => dateAndTime(ad.number("LastUsageTime")),
    total: ({ activeFromSeconds }) => dateAndTime(activeFromSeconds),
  },
  {
    heading: ["Time Since", "Last Usage"],
    shownBy: ["most"],
    cell: (ad, nowSeconds) =>
      ad.number("ResourcesUsed") ? "<now>" : timeSince(ad.number("LastUsageTime"), nowSeconds),
    total: ({ activeFromSeconds, nowSeconds }) => (activeFromSeconds ? timeSince(activeFromSeconds, nowSeconds) : ""),
  },
  { heading: [" Weighted", "Requested "], shownBy: ["quotas"], isUsualForGroups: true, cell: fixed("Requested", 0) },
  { heading: ["Submitter", "  Floor  "], shownBy: ["most"], cell: bound("Floor", 1) },
  { heading: ["Submitter", " Ceiling "], shownBy: ["most"], cell: bound("Ceiling", 0) },
];

export function isGroup(ad: ClassAd): boolean {
  return ad.boolean("IsAccountingGroup") === true;
}

export function nameOf(ad: ClassAd): string {
  return ad.string("Name") ?? "";
}

export function sumOf(ads: readonly ClassAd[], attribute: string): number {
  return ads.reduce((sum, ad) => sum + (ad.number(attribute) ?? 0), 0);
}

function fixed(attribute: string, decimals: number): (ad: ClassAd) => string {
  return (ad) => ad.number(attribute)?.toFixed(decimals) ?? "";
}

/** A value below `least` stands for no bound. */
function bound(attribute: string, least: number): (ad: ClassAd) => string {
  return (ad) => ((ad.number(attribute) ?? -1) >= least ? fixed(attribute, 2)(ad) : "");
}

function surplusOf(ad: ClassAd): string {
  if (nameOf(ad) === ROOT_GROUP) return "yes";
  const policy = ad.string("SurplusPolicy") ?? "";
  return SURPLUS_WORDS.find((word) => word.toLowerCase() === policy) ?? policy;
}

function realPriorityOf(ad: ClassAd): string {
  const [effective, factor] = [ad.number("Priority"), ad.number("PriorityFactor")];
  return effective === undefined || !factor ? "" : (effective / factor).toFixed(2);
}

function hoursUsedBy(ads: readonly ClassAd[]): string {
  return (sumOf(ads, "WeightedAccumulatedUsage") / 3600).toFixed(2);
}

/** `12/05/2026 09:30`, in local time. */
function dateAndTime(unixSeconds: number | undefined): string {
  if (!unixSeconds) return "";
  const date = new Date(unixSeconds * 1000);
  const day = `${date.getMonth() + 1}/${twoDigits(date.getDate())}/${date.getFullYear()}`;
  return `${day} ${twoDigits(date.getHours())}:${twoDigits(date.getMinutes())}`;
}

/** `1+02:03`: days, hours and minutes. */
function timeSince(unixSeconds: number | undefined, nowSeconds: number): string {
  return unixSeconds ? duration(nowSeconds - unixSeconds).slice(0, -":00".length) : "<never>";
}
