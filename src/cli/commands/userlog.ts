import { getOrAdd } from "../../base/collections.ts";
import { type Arguments, defineCommand, printError, usageError } from "../../client/command.ts";
import { type LoggedRun, readJobLog } from "../jobs/from-log.ts";
import { isJobId, parseTarget } from "../jobs/targets.ts";
import { JSON_OPTION, printResult } from "../json.ts";
import { duration, printable, shortDate } from "../listing/text.ts";
import { compareNaturally } from "../status/order.ts";

interface Usage {
  readonly wallSeconds: number;
  /** Of runs that ended with the job's exit. */
  readonly goodSeconds: number;
  readonly cpuSeconds: number;
}

interface Run extends Usage {
  readonly job: string;
  readonly host: string;
  readonly start: number;
  readonly end: number;
}

interface Sum extends Usage {
  readonly name: string;
  readonly runs: number;
  readonly lostRuns: number;
}

const RUNS_HEADING = "Job      Host            Start Time  Evict Time  Wall Time Good Time CPU Usage";
const SUMS_HEADING = "Host/Job        Wall Time Good Time CPU Usage Avg Alloc  Avg Lost Goodput  Util.";

export const command = defineCommand({
  summary: "Sum up the runs in job logs, by machine and by job",
  operands: "LOG...",
  details:
    "Good time and CPU usage are those of the runs that ended with the job's exit. Goodput is good time over wall " +
    "time, and utilization is CPU usage over good time. It works without a running pool.",
  options: {
    total: { help: "Only the sums", shortest: 1 },
    raw: { help: "Only the runs, without a heading", shortest: 1 },
    job: { help: "Only this cluster or job", values: ["CLUSTER[.PROC]"], shortest: 1 },
    evict: { help: "Only runs that ended in an eviction", shortest: 1 },
    all: { help: "Undo the -job and -evict before it", shortest: 1 },
    hostname: { help: "Show machines by name and not by address", shortest: 2 },
    debug: { help: "Report on standard error how many runs each log has", shortest: 1 },
    ...JSON_OPTION,
  },
  async run(args) {
    if (args.operands.length === 0)
      throw usageError("no job log is named", "give the file that `log =` names in the submit file");
    const isWanted = filterOf(args);
    let runs: Run[] = [];
    for (const path of args.operands) {
      const logged = (await readJobLog(path, "")).runs;
      if (args.has("debug")) printError(`${path} has ${logged.length} runs that have ended\n`);
      runs = runs.concat(logged.filter(isWanted).map((run) => runOf(run, args.has("hostname"))));
    }
    const [hosts, jobs, total] = [sumsBy(runs, "host"), sumsBy(runs, "job"), sumOf("Total", runs)];
    const lines = args.has("total") ? "" : runs.map(runLine).join("");
    const tables = [hosts, jobs, [total]].map((sums) => `\n${sums.map(sumLine).join("")}`).join("");
    const whole = `${lines && `\n${RUNS_HEADING}\n${lines}`}\n${SUMS_HEADING}\n${tables}`;
    return printResult(args, { runs, hosts, jobs, total }, args.has("raw") ? lines : whole);
  },
});

function filterOf({ given }: Arguments): (run: LoggedRun) => boolean {
  const options = given.slice(given.findLastIndex(({ name }) => name === "all") + 1);
  const onlyEvicted = options.some(({ name }) => name === "evict");
  const job = options.findLast(({ name }) => name === "job")?.values[0];
  if (job !== undefined && !isJobId(job))
    throw usageError(`"${job}" is not a job id`, "write a cluster, such as 12, or a job, such as 12.3");
  const target: { cluster?: number; proc?: number; owner?: string } = job === undefined ? {} : parseTarget(job);
  return ({ cluster, proc, endedBy }) =>
    cluster === (target.cluster ?? cluster) &&
    proc === (target.proc ?? proc) &&
    (!onlyEvicted || endedBy === "evicted");
}

function runOf(run: LoggedRun, byName: boolean): Run {
  const { cluster, proc, host, slotName, startSeconds: start, endSeconds: end } = run;
  const name = slotName?.replace(/.*@/, "") ?? /\balias=([^&>]+)/.exec(host)?.[1];
  const address = /^<(\[.*?\]|[^:?>]*)/.exec(host)?.[1] ?? host;
  const wallSeconds = Math.max(0, end - start);
  const isGood = run.endedBy === "terminated";
  return {
    job: `${cluster}.${proc}`,
    host: (byName && name) || address,
    start,
    end,
    wallSeconds,
    goodSeconds: isGood ? wallSeconds : 0,
    cpuSeconds: isGood ? run.cpuSeconds : 0,
  };
}

function sumsBy(runs: readonly Run[], key: "host" | "job"): Sum[] {
  const groups = new Map<string, Run[]>();
  for (const run of runs) getOrAdd(groups, run[key], () => []).push(run);
  return Array.from(groups, (group) => sumOf(...group)).sort((a, b) => compareNaturally(a.name, b.name));
}

function sumOf(name: string, runs: readonly Run[]): Sum {
  const sum = (key: keyof Usage): number => runs.reduce((seconds, run) => seconds + run[key], 0);
  return {
    name,
    runs: runs.length,
    lostRuns: runs.filter((run) => run.goodSeconds < run.wallSeconds).length,
    wallSeconds: sum("wallSeconds"),
    goodSeconds: sum("goodSeconds"),
    cpuSeconds: sum("cpuSeconds"),
  };
}

function runLine({ job, host, start, end, wallSeconds, goodSeconds, cpuSeconds }: Run): string {
  const times = minutesOf(wallSeconds, goodSeconds, cpuSeconds);
  return `${job.padEnd(8)} ${printable(host).padEnd(15)} ${shortDate(start)} ${shortDate(end)} ${times}\n`;
}

function sumLine({ name, runs, lostRuns, wallSeconds, goodSeconds, cpuSeconds }: Sum): string {
  const ratio = (part: number, whole: number): number => (whole > 0 ? part / whole : 0);
  const percent = (part: number, whole: number): string => `${(100 * ratio(part, whole)).toFixed(1)}%`;
  const averages = [ratio(wallSeconds, runs), ratio(wallSeconds - goodSeconds, lostRuns)];
  const shares = `${percent(goodSeconds, wallSeconds).padStart(7)} ${percent(cpuSeconds, goodSeconds).padStart(6)}`;
  return `${printable(name).padEnd(15)} ${minutesOf(wallSeconds, goodSeconds, cpuSeconds, ...averages)} ${shares}\n`;
}

function minutesOf(...seconds: number[]): string {
  return seconds.map((count) => duration(count).slice(0, -3).padStart(9)).join(" ");
}
