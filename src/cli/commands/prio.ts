import { getOrAdd } from "../../base/collections.ts";
import { type Arguments, defineCommand, printError, usageError } from "../../client/command.ts";
import { adsOf, type Connection, QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import type { JobId } from "../../languages/joblog/events.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest, Selection } from "../../protocol/requests.ts";
import { parseTarget, type Target } from "../jobs/targets.ts";
import { clusterOf, JOB_ID_ATTRIBUTES, procOf } from "../listing/job-id.ts";
import { gather } from "../listing/listing.ts";

type Change = { readonly kind: "to"; readonly priority: number } | { readonly kind: "by"; readonly step: number };

const ADJUSTMENT = /^[-+]\d+$/;
const MAX_PRIORITY = 2 ** 31 - 1;
const JOBS_PER_REQUEST = 5000;

export const command = defineCommand({
  summary: "Set the order in which a user's own jobs start",
  operands: "[+N | -N] [CLUSTER[.PROC] | USER]...",
  details: "Jobs of a higher priority start first. +N and -N raise and lower each job's current priority.",
  operandPattern: ADJUSTMENT,
  options: {
    p: { help: "Set the priority to N", values: ["N"] },
    all: { help: "Every job that you may change", shortest: 1 },
    ...QUEUE_OPTIONS,
  },
  async run(args) {
    const change = changeOf(args);
    const targets = args.operands.filter((word) => !ADJUSTMENT.test(word)).map(parseTarget);
    if (targets.length === 0 && !args.has("all")) {
      throw usageError("you did not specify any jobs", "name jobs, clusters or users, or give -a");
    }
    const session = new Session(args);
    const queue = await session.queue();
    const selection: Selection = args.has("all") ? { mine: !session.isSuperUser(queue) } : { targets };
    const changed = await (change.kind === "to"
      ? setPriority(queue, selection, change.priority)
      : adjustPriorities(queue, selection, change.step));
    for (const id of missingJobs(targets, changed)) printError(`Couldn't retrieve current priority for ${id}.\n`);
    return 0;
  },
});

function changeOf(args: Arguments): Change {
  const priority = args.integer("p");
  const steps = args.operands.filter((word) => ADJUSTMENT.test(word));
  if (steps.length + Number(priority !== undefined) !== 1) {
    throw usageError("you must specify one new priority or priority adjustment", "give -p N, +N or -N");
  }
  return priority === undefined ? { kind: "by", step: Number(steps[0]) } : { kind: "to", priority };
}

async function setPriority(queue: Connection<QueueRequest>, selection: Selection, wanted: number): Promise<JobId[]> {
  const priority = Math.max(-MAX_PRIORITY, Math.min(MAX_PRIORITY, wanted));
  return (await queue.call({ kind: "editJobs", selection, set: { JobPrio: priority } })).jobs;
}

/** Sends each job's new priority and not the step, so that a request repeated after a restart changes nothing more. */
async function adjustPriorities(queue: Connection<QueueRequest>, selection: Selection, step: number): Promise<JobId[]> {
  // A refusal must come before the first of the edits.
  await queue.call({ kind: "editJobs", selection, set: { JobPrio: 0 }, dryRun: true });
  const request = { kind: "queryJobs" as const, selection, projection: [...JOB_ID_ATTRIBUTES, "JobPrio"] };
  const jobs = await gather(adsOf(pagesOf((paging) => queue.call({ ...request, ...paging }))));
  const byPriority = new Map<number, JobId[]>();
  for (const job of jobs)
    getOrAdd(byPriority, job.number("JobPrio") ?? 0, () => []).push({ cluster: clusterOf(job), proc: procOf(job) });
  const changed: JobId[][] = [];
  for (const [priority, ids] of byPriority) {
    while (ids.length > 0)
      changed.push(await setPriority(queue, { targets: ids.splice(0, JOBS_PER_REQUEST) }, priority + step));
  }
  return changed.flat();
}

function missingJobs(targets: readonly Target[], changed: readonly JobId[]): string[] {
  const found = new Set(changed.map(({ cluster, proc }) => `${cluster}.${proc}`));
  const named = targets.flatMap((target) => ("proc" in target ? [`${target.cluster}.${target.proc}`] : []));
  return named.filter((id) => !found.has(id));
}
