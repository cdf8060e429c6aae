import { usageError } from "../../client/arguments.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import { type Column, Table } from "../listing/table.ts";
import { shortDate } from "../listing/text.ts";
import { COLUMNS, isGroup, nameOf, type PriorityColumn, ROOT_GROUP } from "./columns.ts";
import type { UserprioArguments } from "./options.ts";
import { type Arrangement, groupNameOf, rowsOf } from "./rows.ts";

const DAY_SECONDS = 86_400;
const GROUP_NAME_WIDTH = 22;
const COLUMN_OPTIONS = ["all", "most", "priority", "usage", "quotas", "surplus"] as const;

type ColumnOption = (typeof COLUMN_OPTIONS)[number];

type Heading = Pick<PriorityColumn, "heading" | "align">;

export function priorityTable(args: UserprioArguments, ads: readonly ClassAd[], nowSeconds: number): string {
  const activeFromSeconds = activeFromOf(args, nowSeconds);
  const active = ads.filter(
    (ad) => ad.number("ResourcesUsed") || (ad.number("LastUsageTime") ?? 0) >= activeFromSeconds,
  );
  const users = active.filter((ad) => !isGroup(ad));
  const arrangement = arrangementOf(args, active);
  const rows = rowsOf(active, arrangement, asksOnlyFor(args, "usage") ? "WeightedAccumulatedUsage" : "Priority");
  const hasMembers = arrangement !== "usersOnly" && users.some((user) => groupNameOf(user) !== ROOT_GROUP);
  const columns = columnsOf(args, hasMembers);

  const cells = rows.map(({ label, ad }) => [label, ...columns.map((column) => column.cell(ad, nowSeconds))]);
  const totals = columns.map((column) => column.total?.({ users, activeFromSeconds, nowSeconds }) ?? "");
  const table = layOut([nameColumnOf(arrangement), ...columns], cells, [`Number of users: ${users.length}`, ...totals]);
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
