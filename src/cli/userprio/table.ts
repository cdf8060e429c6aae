import { UserError } from "../../base/errors.ts";
import { usageError } from "../../client/command.ts";
import type { Session } from "../../client/connection.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import { readAdFile } from "../listing/ad-files.ts";
import { gather } from "../listing/listing.ts";
import { type Column, Table } from "../listing/table.ts";
import { shortDate } from "../listing/text.ts";
import { COLUMNS, isGroup, nameOf, type PriorityColumn, ROOT_GROUP } from "./columns.ts";
import type { UserprioArguments } from "./options.ts";

const DAY_SECONDS = 86_400;
const GROUP_NAME_WIDTH = 22;
const COLUMN_OPTIONS = ["all", "most", "priority", "usage", "quotas", "surplus"] as const;

type ColumnOption = (typeof COLUMN_OPTIONS)[number];

type Heading = Pick<PriorityColumn, "heading" | "align">;

const NEGOTIATOR_COLUMN: PriorityColumn = {
  heading: ["", "Negotiator"],
  shownBy: [],
  align: "left",
  cell: negotiatorOf,
};

export function priorityTable(args: UserprioArguments, ads: readonly ClassAd[], nowSeconds: number): string {
  const activeFromSeconds = activeFromOf(args, nowSeconds);
  const active = ads.filter(
    (ad) => ad.number("ResourcesUsed") || (ad.number("LastUsageTime") ?? 0) >= activeFromSeconds,
  );
  const users = active.filter((ad) => !isGroup(ad));
  const arrangement = arrangementOf(args, active);
  const rows = rowsOf(active, arrangement, asksOnlyFor(args, "usage") ? "WeightedAccumulatedUsage" : "Priority");
  const hasMembers = arrangement !== "usersOnly" && users.some((user) => groupNameOf(user) !== ROOT_GROUP);
  const hasSeveralNegotiators = new Set(ads.map(negotiatorOf)).size > 1;
  const columns = [...columnsOf(args, hasMembers), ...(hasSeveralNegotiators ? [NEGOTIATOR_COLUMN] : [])];
  const userCount = new Set(users.map(nameOf)).size;

  const cells = rows.map(({ label, ad }) => [label, ...columns.map((column) => column.cell(ad, nowSeconds))]);
  const totals = columns.map((column) => column.total?.({ users, activeFromSeconds, nowSeconds }) ?? "");
  const table = layOut([nameColumnOf(arrangement), ...columns], cells, [`Number of users: ${userCount}`, ...totals]);
  return `Last Priority Update: ${shortDate(ads[0]?.number("LastUpdate") ?? nowSeconds)}\n${table}`;
}

function activeFromOf(args: UserprioArguments, nowSeconds: number): number {
  const choice = args.given.findLast(({ name }) => name === "allusers" || name === "activefrom");
  if (!choice) return args.operands.length > 0 ? 0 : nowSeconds - DAY_SECONDS;
  if (choice.name === "allusers") return 0;
  const [month = 0, day = 0, year = 0] = choice.values.map(Number);
  const date = new Date(year, month - 1, day);
  if (date.getMonth() === month - 1 && date.getDate() === day && year >= 1970) return date.getTime() / 1000;
  throw usageError(
    `"${choice.values.join(" ")}" is not a date`,
    "give month, day and year, as in -activefrom 3 1 2031",
  );
}

function arrangementOf(args: UserprioArguments, ads: readonly ClassAd[]): Arrangement {
  if (asksOnlyFor(args, "quotas", "surplus")) return "groupsOnly";
  if (!ads.some((ad) => isGroup(ad) && nameOf(ad) !== ROOT_GROUP)) return "usersOnly";
  if (args.has("grouporder")) return "groupsFirst";
  const choice = args.given.findLast(({ name }) => name === "flat" || name === "hierarchical")?.name;
  if (choice !== "hierarchical" && asksOnlyFor(args, "priority")) return "usersOnly";
  return choice === "flat" ? "flat" : "hierarchical";
}

function asksOnlyFor(args: UserprioArguments, ...options: ColumnOption[]): boolean {
  const asked = COLUMN_OPTIONS.filter((option) => args.has(option));
  return asked.length > 0 && asked.every((option) => options.includes(option));
}

function columnsOf(args: UserprioArguments, hasGroups: boolean): PriorityColumn[] {
  const isUsual = !COLUMN_OPTIONS.some((option) => args.has(option));
  return COLUMNS.filter(({ shownBy, isUsualForGroups }) => {
    if (isUsual) return shownBy.includes("most") || (hasGroups && isUsualForGroups);
    if (args.has("all") && (hasGroups || !shownBy.includes("quotas"))) return true;
    return shownBy.some((option) => args.has(option));
  });
}

function nameColumnOf(arrangement: Arrangement): Heading {
  if (arrangement === "groupsOnly") return { heading: ["Group", "Name".padEnd(GROUP_NAME_WIDTH)], align: "left" };
  if (arrangement !== "hierarchical") return { heading: ["", "User Name"], align: "left" };
  return { heading: ["Group", "  User Name".padEnd(GROUP_NAME_WIDTH)], align: "left" };
}

function layOut(headings: readonly Heading[], rows: readonly string[][], totals: string[]): string {
  const columns = headings.map(
    ({ heading: [, lower], align }, index): Column<string[]> => ({
      heading: lower,
      ...(align ? {} : { align: "right" }),
      cell: (row) => row[index] ?? "",
    }),
  );
  const table = new Table(columns);
  const lines = table.lines([...rows, totals]);
  const upper = table.heading(headings.map(({ heading: [title] }) => title));
  return [upper, table.heading(), table.rule(), ...lines.slice(0, -1), table.rule(), lines.at(-1)].join("");
}

export interface Row {
  readonly label: string;
  readonly ad: ClassAd;
}

type Arrangement = "hierarchical" | "groupsFirst" | "flat" | "usersOnly" | "groupsOnly";

type Comparison = (a: ClassAd, b: ClassAd) => number;

const byName: Comparison = (a, b) => Number(nameOf(a) > nameOf(b)) - Number(nameOf(a) < nameOf(b));
const byDepth: Comparison = (a, b) => depthOf(a) - depthOf(b) || byName(a, b);
const rootLast: Comparison = (a, b) => Number(depthOf(a) === 0) - Number(depthOf(b) === 0) || byName(a, b);

/** Users, and groups where they stand among them, come by rising `sortKey`. */
function rowsOf(ads: readonly ClassAd[], arrangement: Arrangement, sortKey: string): Row[] {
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

/** The `Accounting` ads of every negotiator, or of the one named. */
export async function accountsOf(args: UserprioArguments, session: Session): Promise<ClassAd[]> {
  const file = args.all("inputfile").at(-1);
  const ads = file ? readAdFile(file) : await gather(session.poolAds({ type: "Accounting" }));
  const wanted = args.value("name");
  const chosen = ads.filter((ad) => wanted === undefined || isCalled(negotiatorOf(ad), wanted));
  if (chosen.length > 0 || (file && wanted === undefined)) return chosen;
  const names = [...new Set(ads.map(negotiatorOf))].join(", ");
  throw new UserError({
    code: "no-such-negotiator",
    problem: `Can't locate negotiator ${wanted ?? "in this pool"}`,
    cure: names ? `name one of: ${names}` : "add NEGOTIATOR to DAEMON_LIST, or start it with condor_on -negotiator",
  });
}

function negotiatorOf(ad: ClassAd): string {
  return ad.string("NegotiatorName") ?? "";
}

/** A negotiator answers to its name, and to the part before the `@`. */
function isCalled(name: string, wanted: string): boolean {
  return [name, name.split("@")[0]].some((spelling) => spelling?.toLowerCase() === wanted.toLowerCase());
}
