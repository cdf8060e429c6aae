import { type AdColumn, dateColumn, numberColumn, valueColumn } from "../listing/columns.ts";
import { readableSize } from "../listing/text.ts";
import { elapsedColumn, sumMeasure, type View } from "./summary.ts";

const NAME = valueColumn("Name", "Name");
const MACHINE = valueColumn("Machine", "Machine");
const JOB_COUNTS = ["RunningJobs", "  IdleJobs", "  HeldJobs"];

const VERSION: AdColumn = {
  heading: "Version",
  width: 14,
  projection: ["CondorVersion"],
  cell: (ad) => /\d+\.\d+\.\d+/.exec(ad.string("CondorVersion") ?? "")?.[0] ?? "",
};

export const DAEMON_VIEWS = {
  schedd: {
    type: "Scheduler",
    columns: [NAME, MACHINE, ...JOB_COUNTS.map((heading) => numberColumn(heading, `Total${heading.trim()}`))],
    summary: {
      projection: [],
      measures: [" TotalRunningJobs", "     TotalIdleJobs", "     TotalHeldJobs"].map((name) => sumMeasure(name)),
    },
  },
  run: {
    type: "Scheduler",
    constraint: "TotalRunningJobs > 0",
    columns: [
      NAME,
      numberColumn("TotalJobs", "TotalJobAds"),
      numberColumn("Shadows", "TotalRunningJobs"),
      numberColumn("ActiveDAGs", "TotalSchedulerJobsRunning"),
      numberColumn("IdleDAGs", "TotalSchedulerJobsIdle"),
      numberColumn("RcntDone", "RecentJobsCompleted"),
      numberColumn("RcntStart", "RecentJobsStarted"),
    ],
  },
  submitters: {
    type: "Submitter",
    columns: [NAME, MACHINE, ...JOB_COUNTS.map((heading) => numberColumn(heading, heading.trim()))],
    summary: {
      projection: [],
      lineOf: (ad) => ad.string("Name"),
      measures: JOB_COUNTS.map((name) => sumMeasure(name)),
    },
  },
  negotiator: {
    type: "Negotiator",
    columns: [
      NAME,
      { ...dateColumn("LastCycleEnd", "LastNegotiationCycleEnd0"), width: 12 },
      numberColumn("(Sec)", "LastNegotiationCycleDuration0"),
      numberColumn("  Slots", "LastNegotiationCycleTotalSlots0"),
      numberColumn("Submitrs", "LastNegotiationCycleActiveSubmitterCount0"),
      numberColumn("Schedds", "LastNegotiationCycleNumSchedulers0"),
      numberColumn("   Jobs", "LastNegotiationCycleNumJobsConsidered0"),
      numberColumn("Matches", "LastNegotiationCycleMatches0"),
      numberColumn("Rejections", "LastNegotiationCycleRejections0"),
    ],
  },
  master: {
    type: "DaemonMaster",
    columns: [
      NAME,
      VERSION,
      numberColumn("Cpus", "DetectedCpus"),
      numberColumn("  Memory  ", "DetectedMemory", (mib) => readableSize(mib * 2 ** 20)),
      { ...elapsedColumn("   Uptime", "DaemonStartTime"), width: 13 },
    ],
  },
  collector: {
    type: "Collector",
    columns: [
      NAME,
      { ...MACHINE, width: 18 },
      ...["RunningJobs", "  IdleJobs", "HostsTotal"].map((heading) => numberColumn(heading, heading.trim())),
    ],
  },
  any: {
    columns: [
      valueColumn("MyType", "MyType", { width: 18 }),
      { heading: "TargetType", width: 18, projection: ["TargetType"], cell: (ad) => ad.string("TargetType") || "None" },
      NAME,
    ],
  },
} satisfies Record<string, View>;
