import { z } from "zod";
import { UserError } from "../../base/errors.ts";
import { Status } from "../../core/queue/job.ts";
import { type IdPattern, idsPinnedBy } from "../../core/queue/pinned-ids.ts";
import { type AdRecord, ClassAd, type Environment, parseExpr } from "../../languages/classad/index.ts";
import type { JobId } from "../../languages/joblog/events.ts";
import { queryHistory, queryJobs } from "../../manager/queue/queries.ts";
import { poolReader } from "../../manager/queue/readers.ts";
import { whyJob } from "../../manager/why/job.ts";
import { pageOf, projection } from "../../protocol/http/common.ts";
import type { Job, JobQuery, Page } from "../../protocol/http/index.ts";
import { jobStandingOf, STANDING_ATTRIBUTES } from "../../protocol/http/job-standing.ts";
import { job, jobId, jobQuery } from "../../protocol/http/jobs.ts";
import { jobWhy } from "../../protocol/http/why.ts";
import type { Selection } from "../../protocol/requests.ts";
import type { Routes } from "../api.ts";
import { attributesOf, finiteIn, namesIn } from "../attributes.ts";
import { type Caller, callerOf } from "../callers.ts";
import { fillPage } from "../paging.ts";
import { accessPointOf, inTurn, noSuchJob, parseJobId } from "../pool-queue.ts";

const FIELD_ATTRIBUTES = [
  ...STANDING_ATTRIBUTES,
  ...`GlobalJobId Cmd Arguments Args JobBatchName QDate EnteredCurrentStatus JobCurrentStartDate RequestCpus RequestGPUs
    RequestMemory RequestDisk RemoteUserCpu RemoteSysCpu MemoryUsage DiskUsage`.split(/\s+/),
];
const LAST_SECOND = 253_402_300_799;

/** Reading spans the pool's access points. */
export const jobRoutes: Routes = (app, { manager }) => {
  const { context, parts } = manager;
  const params = z.object({ id: jobId });

  const search = (caller: Caller, inQueue: boolean, selection: Selection, query: JobQuery): Promise<Page<Job>> => {
    const names = namesIn(query.attributes);
    const reader = poolReader(context, parts.accessPoints, caller.principal);
    const asked = { selection, projection: names && [...FIELD_ATTRIBUTES, ...names] };
    return inTurn(manager, caller, `${query.limit ? "list" : "one"} of ${inQueue ? "jobs" : "history"}`, () =>
      fillPage(
        context.clock,
        { limit: query.limit ?? 1, after: checkedPlace(query.after, inQueue) },
        (paging) =>
          inQueue
            ? queryJobs(context, reader, { kind: "queryJobs", ...asked, ...paging })
            : queryHistory(context, reader, { kind: "queryHistory", ...asked, ...paging }),
        (record) => jobOf(record, inQueue, names, context.env),
      ),
    );
  };

  for (const [path, inQueue, operationId, summary] of [
    ["/jobs", true, "listJobs", "The jobs in the queue, in order of id"],
    ["/history", false, "listHistory", "The jobs that have left the queue, newest first"],
  ] as const) {
    app.get(
      path,
      { schema: { operationId, summary, querystring: jobQuery, response: { 200: pageOf(job) } } },
      (request) => search(callerOf(request), inQueue, selectionOf(request.query), request.query),
    );
  }

  app.get(
    "/jobs/:id",
    {
      schema: {
        operationId: "getJob",
        summary: "One job, in the queue or the history",
        params,
        querystring: projection,
        response: { 200: job },
      },
    },
    async (request) => {
      const selection = { targets: [parseJobId(request.params.id)] };
      for (const inQueue of [true, false]) {
        const { items } = await search(callerOf(request), inQueue, selection, request.query);
        if (items[0]) return items[0];
      }
      throw noSuchJob(request.params.id);
    },
  );

  app.get(
    "/jobs/:id/why",
    { schema: { operationId: "explainJob", summary: "Why a job is where it is", params, response: { 200: jobWhy } } },
    (request) =>
      inTurn(manager, callerOf(request), "why", async () => {
        const { id } = request.params;
        const accessPoint = await accessPointOf(manager, callerOf(request), id);
        return { ...(await whyJob(context, parts, { accessPoint }, parseJobId(id))), job: id };
      }),
  );
};

function checkedPlace(after: string | undefined, inQueue: boolean): string | undefined {
  if (after === undefined || (inQueue ? /^\d+\.\d+$/ : /^\d+$/).test(after)) return after;
  const cure = "give the `next` of the page before, or leave it out";
  throw new UserError({ code: "bad-request", problem: "`after` is no place in this list", cure });
}

function selectionOf({ cluster, owner, state, constraint }: JobQuery): Selection {
  // By itself first, so that a mistake is reported in the caller's own text.
  const pinned: readonly IdPattern[] = constraint === undefined ? [{}] : idsPinnedBy(parseExpr(constraint));
  // Ids that a constraint names are looked up, which spares a scan of the queue.
  const named = pinned.every((id): id is JobId => "cluster" in id && "proc" in id) ? [...pinned] : undefined;
  const tests = [
    state && `JobStatus == ${Status[state]}`,
    cluster !== undefined && owner !== undefined && `Owner =?= ${JSON.stringify(owner)}`,
    constraint && `(${constraint}\n)`,
  ].filter(Boolean);
  const target = cluster === undefined ? owner && { owner } : { cluster };
  return { targets: target ? [target] : named, constraint: tests.join(" && ") || undefined };
}

function jobOf(record: AdRecord, inQueue: boolean, names: string[] | undefined, env: Environment): Job {
  const ad = ClassAd.fromRecord(record);
  const amount = (name: string): number | undefined => finiteIn(ad, name);
  const time = (name: string): string =>
    new Date(1000 * Math.max(0, Math.min(amount(name) ?? 0, LAST_SECOND))).toISOString();
  const hasRun = ad.has("JobCurrentStartDate");
  const cpuSeconds = (amount("RemoteUserCpu") ?? 0) + (amount("RemoteSysCpu") ?? 0);
  return {
    ...jobStandingOf(ad),
    inQueue,
    accessPoint: ad.string("GlobalJobId")?.replace(/#[^#]*#[^#]*$/, "") ?? "",
    executable: ad.string("Cmd") ?? "",
    arguments: ad.string("Arguments") ?? ad.string("Args") ?? "",
    batchName: ad.string("JobBatchName"),
    submittedAt: time("QDate"),
    stateSince: time("EnteredCurrentStatus"),
    startedAt: hasRun ? time("JobCurrentStartDate") : undefined,
    requested: {
      cpus: amount("RequestCpus"),
      gpus: amount("RequestGPUs"),
      memoryMiB: amount("RequestMemory"),
      diskKiB: amount("RequestDisk"),
    },
    used: hasRun
      ? {
          cpuSeconds: Math.min(cpuSeconds, Number.MAX_VALUE),
          memoryMiB: amount("MemoryUsage"),
          diskKiB: amount("DiskUsage"),
        }
      : {},
    attributes: attributesOf(ad, names, env),
  };
}
