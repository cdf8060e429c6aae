import { type ClassAd, ListValue, printValue, toNumber, type Value } from "../../languages/classad/index.ts";
import { COMMAND, nowOf, runTimeColumn, STATUS, universeName } from "../jobs/columns.ts";
import type { AdColumn } from "../listing/columns.ts";
import { JOB_ID_ATTRIBUTES, jobIdOf } from "../listing/job-id.ts";
import { duration, readableSize, shortDate } from "../listing/text.ts";

export interface PrintFunction {
  /** The attributes that it reads besides the column's expression. */
  readonly reads: readonly string[];
  /** For a function that gives a number, unless the column has a PRINTF. */
  readonly printf?: string;
  /** Undefined where the value is missing. `width` is the column's, if that is fixed. */
  render(value: Value, ad: ClassAd, width?: number): string | number | undefined;
}

const STATUS_NAMES = ["Unk", "Idle", "Running", "Removed", "Complet", "Held", "XFerOut", "Suspend"];
const FACTORY_MODES = ["Errs", "Norm", "Held", "Done", "Gone"];
/** The others are their initials. */
const CODE_LETTERS = new Map([
  ["Backfill", "F"],
  ["Delete", "X"],
  ["Benchmarking", "e"],
]);
const ARCHITECTURES = new Map([
  ["X86_64", "x64"],
  ["X86", "x86"],
]);
const TRANSFER_STATES = Object.entries({
  in: "TransferringInput",
  out: "TransferringOutput",
  queued: "TransferQueued",
});
const SCHEDULER_UNIVERSE = 7;
const CLOCKS = "MyCurrentTime LastHeardFrom ServerTime";

function ofAd(reads: string, render: (ad: ClassAd) => string | number | undefined, printf?: string): PrintFunction {
  return { reads: reads.split(" "), printf, render: (_value, ad) => render(ad) };
}

function ofNumber(show: (number: number, ad: ClassAd) => string | number, reads = "", printf?: string): PrintFunction {
  const render = (value: Value, ad: ClassAd): string | number | undefined => {
    const number = toNumber(value);
    return number === undefined ? undefined : show(number, ad);
  };
  return { reads: reads.match(/\w+/g) ?? [], printf, render };
}

function ofText(show: (text: string, width?: number) => string | undefined): PrintFunction {
  return { reads: [], render: (value, _ad, width) => (typeof value === "string" ? show(value, width) : undefined) };
}

/** Of a list, or of a string that lists words. */
function ofItems(show: (items: string[]) => string | number, printf?: string): PrintFunction {
  const render = (value: Value): string | number | undefined => {
    if (typeof value === "string") return show(value.match(/[^\s,]+/g) ?? []);
    if (!(value instanceof ListValue)) return undefined;
    return show(value.values().map((item) => (typeof item === "string" ? item : printValue(item))));
  };
  return { reads: [], printf, render };
}

function ofColumn(column: AdColumn, needs: string): PrintFunction {
  return { reads: column.projection ?? [], render: (_value, ad) => (ad.has(needs) ? column.cell(ad) : undefined) };
}

function heardAt(ad: ClassAd): number {
  return ad.number("LastHeardFrom") ?? ad.number("MyCurrentTime") ?? nowOf(ad);
}

function argumentsOf(job: ClassAd): string {
  return job.string("Arguments") || job.string("Args") || "";
}

export const PRINT_FUNCTIONS: ReadonlyMap<string, PrintFunction> = new Map(
  Object.entries({
    ACTIVITY_CODE: ofAd("State Activity", (slot) => {
      const [state, activity] = [slot.string("State"), slot.string("Activity")];
      if (!state || !activity) return undefined;
      return (
        (CODE_LETTERS.get(state) ?? state.charAt(0)) + (CODE_LETTERS.get(activity) ?? activity.charAt(0).toLowerCase())
      );
    }),
    ACTIVITY_TIME: ofNumber(
      (since, ad) => Math.max(0, (ad.number("MyCurrentTime") ?? heardAt(ad)) - since),
      CLOCKS,
      "%T",
    ),
    BATCH_NAME: ofAd("JobBatchName JobUniverse ClusterId DAGNodeName", (job) => {
      const node = job.string("DAGNodeName");
      const dag = job.number("JobUniverse") === SCHEDULER_UNIVERSE ? `DAG: ${job.number("ClusterId")}` : undefined;
      return job.string("JobBatchName") ?? dag ?? (node && `NODE: ${node}`);
    }),
    BUFFER_IO_MISC: ofAd(TRANSFER_STATES.map(([, name]) => name).join(" "), (job) => {
      const states = TRANSFER_STATES.flatMap(([state, name]) => (job.boolean(name) ? state : []));
      return states.length > 0 ? ` transfer=${states.join()}` : "";
    }),
    CONDOR_PLATFORM: ofText((banner) => / +([^ .$]+)/.exec(banner)?.[1]?.replace(/^X/, "x").replaceAll("-", "_")),
    CONDOR_VERSION: ofText((banner, width = Number.POSITIVE_INFINITY) => {
      const [version, build] = [/ (\d\S*)/.exec(banner)?.[1], /BuildID: (\w+)/i.exec(banner)?.[1]];
      return build && Math.abs(width) >= 10 ? `${version}.${build}` : version;
    }),
    CPU_TIME: ofColumn(runTimeColumn(false), "JobStatus"),
    CPU_UTIL: ofAd(
      "RemoteUserCpu CommittedTime",
      (job) => {
        const seconds = job.number("CommittedTime") ?? 0;
        return seconds > 0 ? (100 * (job.number("RemoteUserCpu") ?? 0)) / seconds : undefined;
      },
      "%.1f",
    ),
    DAG_OWNER: ofAd("DAGNodeName Owner", (job) => job.string("DAGNodeName") ?? job.string("Owner")),
    DATE: ofNumber(shortDate),
    DUE_DATE: ofNumber((seconds, ad) => heardAt(ad) + seconds, CLOCKS, "%Y"),
    ELAPSED_TIME: ofNumber((since, ad) => heardAt(ad) - since, CLOCKS, "%T"),
    // Only ads from files have these three.
    GRID_JOB_ID: ofAd("GridJobId", (job) => job.string("GridJobId")?.split(" ").at(-1)),
    GRID_RESOURCE: ofAd("GridResource", (job) => job.string("GridResource")),
    GRID_STATUS: ofAd("GridJobStatus", (job) => job.string("GridJobStatus")),
    JOB_COMMAND: ofAd("Cmd Args Arguments", (job) =>
      job
        .string("Cmd")
        ?.concat(` ${argumentsOf(job)}`)
        .trimEnd(),
    ),
    JOB_DESCRIPTION: ofColumn({ ...COMMAND, cell: (job) => COMMAND.cell(job).trimEnd() }, "Cmd"),
    JOB_FACTORY_MODE: ofNumber((mode) => FACTORY_MODES[mode + 1] ?? "Unk"),
    JOB_ID: ofAd(JOB_ID_ATTRIBUTES.join(" "), (job) => (job.has("ClusterId") ? jobIdOf(job) : undefined)),
    JOB_STATUS: ofColumn({ ...STATUS, cell: (job) => STATUS.cell(job).padEnd(2) }, "JobStatus"),
    JOB_STATUS_RAW: ofNumber((status) => (STATUS_NAMES[status] ?? "Unk").padEnd(7)),
    JOB_UNIVERSE: ofNumber(universeName),
    LOAD_AVG: ofNumber((load) => load.toFixed(3)),
    MEMBER_COUNT: ofItems((items) => items.length, "%d"),
    MEMORY_USAGE: ofAd(
      "MemoryUsage ImageSize",
      (job) => job.number("MemoryUsage") ?? (job.has("ImageSize") ? (job.number("ImageSize") ?? 0) / 1024 : undefined),
      "%.1f",
    ),
    OWNER: ofAd("Owner", (job) => job.string("Owner")),
    PLATFORM: ofAd("Arch OpSysAndVer", (slot) => {
      const [arch = "", system] = [slot.string("Arch"), slot.string("OpSysAndVer")];
      return system && `${ARCHITECTURES.get(arch) ?? arch}/${system}`;
    }),
    QDATE: ofNumber(shortDate),
    READABLE_BYTES: ofNumber(readableSize),
    READABLE_KB: ofNumber((size) => readableSize(size * 2 ** 10)),
    READABLE_MB: ofNumber((size) => readableSize(size * 2 ** 20)),
    REMOTE_HOST: ofAd("RemoteHost", (job) => job.string("RemoteHost")),
    RUNTIME: ofNumber(duration),
    STRINGS_FROM_LIST: ofItems((items) => items.join(", ")),
    TIME: ofNumber(duration),
    UNIQUE: ofItems((items) => [...new Set(items)].sort().join(", ")),
  }),
);
