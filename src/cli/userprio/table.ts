import type { ClassAd } from "../../languages/classad/index.ts";
import { usageError } from "../arguments.ts";
import { type Column, Table } from "../listing/table.ts";
import { shortDate } from "../listing/text.ts";
import { COLUMNS, isGroup, nameOf, type PriorityColumn, ROOT_GROUP } from "./columns.ts";
import type { UserprioArguments } from "./options.ts";
import { type Arrangement, groupNameOf, rowsOf } from "./rows.ts";

const DAY_SECONDS = 86_400;
const COLUMN_OPTIONS = ["all", "most", "priority", "usage", "quotas", "surplus"] as const;

type ColumnOption = (typeof COLUMN_OPTIONS)[number];

export function priorityTable(args: UserprioArguments, ads: readonly ClassAd[], nowSeconds: number): string {
  const activeFromSeconds = activeFromOf(args, nowSeconds);
  const active = ads.filter(
    (ad) => ad.number("ResourcesUsed") || (ad.number("LastUsageTime") ?? 0) >= activeFromSeconds,
  );
  const users = active.filter((ad) => !isGroup(ad));
  const asked = COLUMN_OPTIONS.filter((option) => args.has(option));
  const isAbout = (...options: ColumnOption[]): boolean =>
    asked.length > 0 && asked.every((option) => options.includes(option));

  const onlyGroups = isAbout("quotas", "surplus");
  const hasGroups = active.some((ad) => isGroup(ad) && nameOf(ad) !== ROOT_GROUP);
  const showsGroups = onlyGroups || (hasGroups && (!isAbout("priority") || args.has("hierarchical")));
  const arrangement = onlyGroups ? "groupsFirst" : showsGroups ? arrangementOf(args) : "flat";
  const listed = onlyGroups ? active.filter(isGroup) : showsGroups ? active : users;
  const rows = rowsOf(listed, arrangement, isAbout("usage") ? "WeightedAccumulatedUsage" : "Priority");

  const columns = columnsOf(asked, showsGroups && users.some((user) => groupNameOf(user) !== ROOT_GROUP));
  const cells = rows.map(({ label, ad }) => [label, ...columns.map((column) => column.cell(ad, nowSeconds))]);
  const totals = columns.map((column) => column.total?.({ users, activeFromSeconds, nowSeconds }) ?? "");
  const nameColumn = nameColumnOf(onlyGroups, arrangement);
  const updatedSeconds = ads[0]?.number("LastUpdate") ?? nowSeconds;
  return `Last Priority Update: ${shortDate(updatedSeconds)}\n${layOut([nameColumn, ...columns], cells, [`Number of users: ${users.length}`, ...totals])}`;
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

function arrangementOf(args: UserprioArguments): Arrangement {
  if (args.has("grouporder")) return "groupsFirst";
  return args.given.findLast(({ name }) => name === "flat" || name === "hierarchical")?.name === "flat"
    ? "flat"
    : "hierarchical";
}

function columnsOf(asked: readonly ColumnOption[], hasGroups: boolean): PriorityColumn[] {
  return COLUMNS.filter(({ shownBy, isUsualForGroups }) => {
    if (asked.length === 0) return shownBy.includes("most") || (hasGroups && isUsualForGroups);
    if (asked.includes("all") && (hasGroups || !shownBy.includes("quotas"))) return true;
    return asked.some((option) => shownBy.includes(option));
  });
}

type Heading = Pick<PriorityColumn, "heading" | "align">;

function nameColumnOf(onlyGroups: boolean, arrangement: Arrangement): Heading {
  if (onlyGroups) return { heading: ["Group", "Name".padEnd(22)], align: "left" };
  if (arrangement === "hierarchical") return { heading: ["Group", "  User Name".padEnd(22)], align: "left" };
  return { heading: ["", "User Name"], align: "left" };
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
