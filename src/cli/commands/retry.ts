import { secondsIn } from "../../base/durations.ts";
import { type Arguments, defineCommand, printError, usageError } from "../../client/command.ts";
import { QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import { KIB, MIB, parseSize } from "../../languages/submit/job.ts";
import { parseTarget } from "../jobs/targets.ts";
import { JSON_OPTION, printResult } from "../json.ts";
import { counted } from "../orders/describe.ts";

const MAX_JOBS_NAMED = 10;

export const command = defineCommand({
  summary: "Run a cluster's failed jobs again",
  operands: "CLUSTER | CLUSTER.PROC...",
  details:
    "A job has failed if it exited with an error, was killed by a signal, was removed, or is held other than on request. Each runs " +
    "again under its own id, with the arguments, files and environment that it was submitted with. Jobs that have succeeded, wait " +
    "or run are left alone, so the command is safe to repeat. kuntur why CLUSTER shows what has failed.",
  options: {
    memory: { help: "Request this much memory for each of them, such as 4GB", values: ["SIZE"] },
    cpus: { help: "Request this many cores", values: ["COUNT"] },
    gpus: { help: "Request this many GPUs", values: ["COUNT"] },
    disk: { help: "Request this much disk, such as 20GB", values: ["SIZE"] },
    time: { help: "Let each run for this long, such as 90m or 2h", values: ["TIME"] },
    "dry-run": { help: "Say which jobs would run again, and change nothing" },
    ...JSON_OPTION,
    name: QUEUE_OPTIONS.name,
    pool: QUEUE_OPTIONS.pool,
  },
  async run(args) {
    const { cluster, procs: named } = targetOf(args.operands);
    const dryRun = args.has("dry-run");
    const request = {
      kind: "retryJobs",
      cluster,
      procs: named,
      set: requestsIn(args),
      seconds: timeIn(args),
      dryRun,
    } as const;
    const { procs, succeeded, unfinished, warnings } = await (await new Session(args).queue()).call(request);
    for (const warning of warnings) printError(`WARNING: ${warning}\n`);
    const isChange = Object.keys(request.set).length > 0 || request.seconds !== undefined;
    if (isChange && unfinished > 0)
      printError(
        `WARNING: the new requests are only for failed jobs, and not for the ${unfinished} still in the queue\n` +
          "  To fix: change those with condor_qedit\n",
      );
    const jobs = procs.map((proc) => `${cluster}.${proc}`);
    const list = jobs.slice(0, MAX_JOBS_NAMED).join(" ") + (jobs.length > MAX_JOBS_NAMED ? " ..." : "");
    const text =
      jobs.length > 0
        ? `${counted(jobs.length, "job")} ${dryRun ? "would" : "will"} run again: ${list}\n`
        : `Nothing to retry: ${succeeded} succeeded${unfinished > 0 ? `, and ${unfinished} still in the queue` : ""}.\n`;
    return printResult(args, { cluster, jobs, succeeded, unfinished }, text);
  },
});

function targetOf(words: readonly string[]): { cluster: number; procs?: number[] } {
  const ids = words.map(parseTarget).filter((target) => "cluster" in target);
  const cluster = ids[0]?.cluster;
  if (cluster === undefined || ids.length < words.length || ids.some((id) => id.cluster !== cluster))
    throw usageError(
      "name one cluster, or some of its jobs",
      "for example: kuntur retry 12, or kuntur retry 12.3 12.7",
    );
  const procs = ids.flatMap(({ proc }) => proc ?? []);
  return { cluster, procs: procs.length === ids.length ? procs : undefined };
}

function requestsIn(args: Arguments): AdRecord {
  const sizeIn = (name: string, unitBytes: number): number | undefined => {
    const text = args.value(name);
    const size = text === undefined ? undefined : parseSize(text, unitBytes);
    if (text === undefined || size) return size;
    throw usageError(`the option ${name} takes a size, not "${text}"`, "write a number and one of KB, MB, GB or TB");
  };
  const requests = {
    RequestMemory: sizeIn("memory", MIB),
    RequestCpus: args.integer("cpus", 1),
    RequestGPUs: args.integer("gpus", 0),
    RequestDisk: sizeIn("disk", KIB),
  };
  return Object.fromEntries(
    Object.entries(requests).flatMap(([name, amount]) => (amount === undefined ? [] : [[name, amount]])),
  );
}

function timeIn(args: Arguments): number | undefined {
  const text = args.value("time");
  const seconds = text === undefined ? undefined : secondsIn(text.toLowerCase());
  if (text === undefined || seconds) return seconds && Math.ceil(seconds);
  throw usageError(`the option time takes a length of time, not "${text}"`, "write it with a unit, as in 90m or 2h");
}
