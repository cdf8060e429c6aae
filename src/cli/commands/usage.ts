import { secondsIn } from "../../base/durations.ts";
import { type Arguments, defineCommand, print, usageError } from "../../client/command.ts";
import { POOL_OPTIONS, Session } from "../../client/connection.ts";
import type { UsageReport } from "../../protocol/http/usage.ts";
import { JSON_OPTION, printResult } from "../json.ts";
import { type Column, tableText } from "../listing/table.ts";
import { parseTime } from "../orders/times.ts";

type Row = UsageReport["rows"][number];

const SUBJECTS = ["user", "group", "machine"] as const;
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
  const [, month, day = "-01"] = /^(\d{4}-\d\d)(-\d\d)?$/.exec(text) ?? [];
  if (month || /^\d{4}-?\d\d-?\d\d[T ]/i.test(text))
    return Math.max(0, parseTime(month ? `${month}${day}T00:00Z` : text, option));
  // People who write 3M mean months, not minutes.
  const seconds = /\dM/.test(text) ? undefined : secondsIn(text.toLowerCase());
  if (seconds !== undefined) return Math.round(nowMs - 1000 * seconds);
  throw usageError(
    `${option} cannot be "${text}"`,
    "give a month or a day, as in 2031-03 or 2031-03-01; a time, as in 2031-03-01T07:00+01:00; or how long ago, as in 12h or 90d",
  );
}

function tableOf({ by, from, until, isWidened, rows, total }: UsageReport): string {
  const column = (heading: string, cell: Column<Row>["cell"]): Column<Row> => ({ heading, align: "right", cell });
  const percent = (ratio: number | null): string => (ratio === null ? "-" : `${(100 * ratio).toFixed(0)}%`);
  const hours = (
    heading: string,
    figure: "coreHours" | "gpuHours" | "memoryGiBHours" | "lostCoreHours",
  ): Column<Row> => {
    // Short runs do not read as none, and the points of a column line up.
    const digits = total[figure] > 0 && total[figure] < 10 ? 4 : 2;
    return column(heading, (row) =>
      row[figure] > 0 && row[figure] < 0.5 / 10 ** digits
        ? `<${(10 ** -digits).toFixed(digits)}`
        : row[figure].toFixed(digits),
    );
  };
  const columns: Column<Row>[] = [
    { heading: by.toUpperCase(), cell: ({ name }) => name },
    column("RUNS", ({ runs }) => String(runs)),
    hours("CORE-HOURS", "coreHours"),
    hours("GPU-HOURS", "gpuHours"),
    hours("MEMORY-GIB-HOURS", "memoryGiBHours"),
    column("CPU-EFF", ({ cpuEfficiency }) => percent(cpuEfficiency)),
    column("MEM-EFF", ({ memoryEfficiency }) => percent(memoryEfficiency)),
    column("LOST-RUNS", ({ lostRuns }) => String(lostRuns)),
    hours("LOST-CORE-HOURS", "lostCoreHours"),
  ];
  const table = rows.length > 0 ? tableText(columns, [...rows, { name: "Total", ...total }]) : "Nothing ran.\n";
  return `From ${from} until ${until}\n${isWidened ? `${WIDENED}\n` : ""}\n${table}`;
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
