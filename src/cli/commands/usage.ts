import { type Arguments, defineCommand, print, usageError } from "../../client/command.ts";
import { POOL_OPTIONS, Session } from "../../client/connection.ts";
import type { UsageReport } from "../../protocol/http/usage.ts";
import { JSON_OPTION, printResult } from "../json.ts";
import { type Column, tableText } from "../listing/table.ts";
import { parseTime } from "../orders/times.ts";

type Row = UsageReport["rows"][number];

const SUBJECTS = ["user", "group", "machine"] as const;
const UNIT_MS: Readonly<Record<string, number>> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000 };
const USUAL_PERIOD = "30d";
const WIDENED = "The period was widened: older usage is kept by the hour, day or month.";

export const command = defineCommand({
  summary: "Report core-, GPU- and memory-hours, efficiency and lost work for a period",
  details: `A TIME is a month or a day in UTC, as in 2031-03 or 2031-03-01, which means its start; a time with a zone, as in
2031-03-01T07:00+01:00; or how long ago, as in 90m, 12h, 7d or 2w.

A run that crosses an edge of the period is split, and running jobs count up to now. An edge is exact within the last
day, as far as the last 50,000 runs reach. An earlier one may move outward: to a whole hour for 3 months, to a day in
UTC for 2 years, and to a month before that. The report states the period that it covers.`,
  options: {
    by: { help: "Sum by user, which is the default, group or machine", values: ["WHAT"] },
    from: { help: `When the period begins; by default ${USUAL_PERIOD} before its end`, values: ["TIME"] },
    until: { help: "When it ends; by default now", values: ["TIME"] },
    csv: { help: "Print the result as CSV" },
    ...JSON_OPTION,
    pool: POOL_OPTIONS.pool,
  },
  async run(args) {
    const by = SUBJECTS.find((subject) => subject === (args.value("by") ?? "user"));
    if (!by) throw usageError(`usage cannot be summed by "${args.value("by")}"`, "use user, group or machine");
    if (args.has("csv") && args.has("json"))
      throw usageError("--csv and --json exclude each other", "give one of them");
    const period = periodOf(args);
    const report = await (await new Session(args).pool()).call({ kind: "queryUsage", by, ...period });
    if (!args.has("csv")) return printResult(args, report, tableOf(report));
    print(csvOf(report));
    return 0;
  },
});

function periodOf(args: Arguments): { fromMs: number; untilMs?: number } {
  const nowMs = Date.now();
  const [from, until] = [args.value("from"), args.value("until")];
  const untilMs = until === undefined ? undefined : timeOf(until, "--until", nowMs);
  return { fromMs: timeOf(from ?? USUAL_PERIOD, "--from", from === undefined ? (untilMs ?? nowMs) : nowMs), untilMs };
}

function timeOf(text: string, option: string, nowMs: number): number {
  const [, amount, unit = ""] = /^(\d+(?:\.\d+)?)([smhdw])$/.exec(text) ?? [];
  const [, month, day = "-01"] = /^(\d{4}-\d\d)(-\d\d)?$/.exec(text) ?? [];
  const atMs = amount
    ? nowMs - Number(amount) * (UNIT_MS[unit] ?? 0)
    : parseTime(month ? `${month}${day}T00:00Z` : text, option);
  return Math.max(0, Math.round(atMs));
}

function tableOf({ by, from, until, isWidened, rows, total }: UsageReport): string {
  const column = (heading: string, cell: Column<Row>["cell"]): Column<Row> => ({ heading, align: "right", cell });
  const percent = (ratio: number | null): string => (ratio === null ? "-" : `${(100 * ratio).toFixed(0)}%`);
  const columns: Column<Row>[] = [
    { heading: by.toUpperCase(), cell: ({ name }) => name },
    column("RUNS", ({ runs }) => String(runs)),
    column("CORE-HOURS", ({ coreHours }) => hoursText(coreHours)),
    column("GPU-HOURS", ({ gpuHours }) => hoursText(gpuHours)),
    column("MEMORY-GIB-HOURS", ({ memoryGiBHours }) => hoursText(memoryGiBHours)),
    column("CPU-EFF", ({ cpuEfficiency }) => percent(cpuEfficiency)),
    column("MEM-EFF", ({ memoryEfficiency }) => percent(memoryEfficiency)),
    column("LOST-RUNS", ({ lostRuns }) => String(lostRuns)),
    column("LOST-CORE-HOURS", ({ lostCoreHours }) => hoursText(lostCoreHours)),
  ];
  const table = rows.length > 0 ? tableText(columns, [...rows, { name: "Total", ...total }]) : "Nothing ran.\n";
  return `From ${from} until ${until}\n${isWidened ? `${WIDENED}\n` : ""}\n${table}`;
}

/** A short run does not read as none. */
function hoursText(hours: number): string {
  return hours.toFixed(hours > 0 && hours < 0.1 ? 4 : 2);
}

const CSV_FIGURES = [
  "runs",
  "lostRuns",
  "coreHours",
  "gpuHours",
  "memoryGiBHours",
  "cpuHours",
  "lostCoreHours",
  "cpuEfficiency",
  "memoryEfficiency",
] as const;

export function csvOf({ by, from, until, rows }: UsageReport): string {
  const lines = rows.map((row) => [csvText(row.name), from, until, ...CSV_FIGURES.map((figure) => row[figure] ?? "")]);
  return [[by, "from", "until", ...CSV_FIGURES], ...lines].map((cells) => `${cells.join(",")}\n`).join("");
}

/** An apostrophe keeps a spreadsheet from reading a name as a formula, a number or a date. */
function csvText(name: string): string {
  const text = /^\s*[=+\-@]|^[\t\r]|^[\d\s.,:/eE+%-]+$/.test(name) ? `'${name}` : name;
  return /[",;\s]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
