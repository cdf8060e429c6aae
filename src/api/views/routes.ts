import { z } from "zod";
import { UserError } from "../../base/errors.ts";
import { Status } from "../../core/queue/job.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import type { Manager } from "../../manager/manager.ts";
import { poolReader, viewFor } from "../../manager/queue/readers.ts";
import { jobId } from "../../protocol/http/jobs.ts";
import type { Concern } from "../../protocol/http/views.ts";
import { dagView, jobView } from "../../protocol/http/views-job.ts";
import { machineMapView, poolView, span } from "../../protocol/http/views-pool.ts";
import { sharesView } from "../../protocol/http/views-shares.ts";
import type { Routes } from "../api.ts";
import { type Caller, callerOf } from "../callers.ts";
import { hiddenFrom, inTurn, noSuchJob, parseJobId } from "../pool-queue.ts";
import { dagViewOf } from "./dag.ts";
import { isDag, jobViewOf } from "./job.ts";

export const viewRoutes: Routes = (app, { manager }) => {
  const params = z.object({ id: jobId });
  const isHeld = (cluster: number): boolean => manager.context.queue.job({ cluster, proc: 0 })?.status === Status.held;

  app.get(
    "/views/pool",
    {
      schema: {
        summary: "Totals, their course over time, and what needs attention",
        querystring: z.strictObject({ span: span.default("hour") }),
        response: { 200: poolView },
      },
    },
    async (request) => {
      const view = await callerOf(request).desk.call({ kind: "viewPool", span: request.query.span });
      const hidden = hiddenFrom(manager, callerOf(request));
      const isShown = (concern: Concern): boolean =>
        !("example" in concern) ||
        !hidden.has(manager.context.queue.cluster(parseJobId(concern.example).cluster)?.accessPoint ?? "");
      return { ...view, attention: view.attention.filter(isShown) };
    },
  );

  app.get(
    "/views/machines",
    { schema: { summary: "Every machine's cores by user and state", response: { 200: machineMapView } } },
    (request) => callerOf(request).desk.call({ kind: "viewMachines" }),
  );

  app.get(
    "/views/shares",
    { schema: { summary: "Usage against entitlement", response: { 200: sharesView } } },
    (request) => callerOf(request).desk.call({ kind: "viewShares" }),
  );

  app.get(
    "/views/jobs/:id",
    { schema: { summary: "A job's timeline and its use of resources", params, response: { 200: jobView } } },
    (request) =>
      inTurn(manager, callerOf(request), "view", async () =>
        jobViewOf(await adOf(manager, callerOf(request), request.params.id)),
      ),
  );

  app.get(
    "/views/jobs/:id/dag",
    { schema: { summary: "The nodes and edges of the DAG that a job runs", params, response: { 200: dagView } } },
    (request) =>
      inTurn(manager, callerOf(request), "view", async () => {
        const { id } = request.params;
        const ad = await adOf(manager, callerOf(request), id);
        if (isDag(ad)) return dagViewOf(ad, isHeld);
        const cure = "give the id that condor_submit_dag printed";
        throw new UserError({ code: "no-such-dag", problem: `job ${id} runs no DAG`, cure });
      }),
  );
};

async function adOf({ context, parts }: Manager, { principal }: Caller, id: string): Promise<ClassAd> {
  const { queue, journal, store } = context;
  const reader = poolReader(context, parts.accessPoints, principal);
  const view = (ad: ClassAd, accessPoint: string): ClassAd => {
    if (reader.barredAt?.has(accessPoint)) throw noSuchJob(id);
    return viewFor(reader)(ad, accessPoint);
  };
  const only = parseJobId(id);
  const queued = queue.job(only);
  if (queued) return view(queued.ad, queued.cluster.accessPoint);
  await journal.reportable();
  const [past] = await store.history({ only, oldestFirst: false, limit: 1 });
  if (!past) throw noSuchJob(id);
  return view(ClassAd.fromRecord(past.attributes, ClassAd.fromRecord(past.template)), past.accessPoint);
}
