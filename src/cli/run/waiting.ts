import type { Connection } from "../../client/connection.ts";
import { Status } from "../../core/queue/job.ts";
import { HoldCode } from "../../core/queue/outcome.ts";
import { hasRetriedSince, isDeferred } from "../../core/queue/waiting.ts";
import { ClassAd, type Environment, isTrue, referencesOf } from "../../languages/classad/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { PoolRequest, QueueRequest, Selection } from "../../protocol/requests.ts";

const DAY_SECONDS = 86_400;
/** A job whose pause has just ended gets as long to start as any other. */
const RETRY_SLACK_MS = 4000;
const TOMORROW: Environment = { nowSeconds: () => Math.floor(Date.now() / 1000) + DAY_SECONDS, random: Math.random };

/** Whether one of the jobs only has to wait: it pauses before a retry, is to be released later, or asks not to start yet. */
export async function anyWaitsForTime(queue: Connection<QueueRequest>, selection: Selection): Promise<boolean> {
  for await (const { rows } of pagesOf((paging) => queue.call({ kind: "queryJobs", selection, ...paging }))) {
    if (rows.some((row) => waitsForTime(ClassAd.fromRecord(row)))) return true;
  }
  return false;
}

/** A machine that has just started takes jobs with images only once it has tested its container runtimes. */
export async function anyMachineIsTesting(manager: Connection<PoolRequest>): Promise<boolean> {
  const query = { type: "Machine" as const, constraint: "ContainerRuntimesPending", projection: ["Name"], limit: 1 };
  return (await manager.call({ kind: "queryAds", ...query })).rows.length > 0;
}

function waitsForTime(ad: ClassAd): boolean {
  if (ad.number("JobStatus") !== Status.held && hasRetriedSince(ad, Date.now() - RETRY_SLACK_MS)) return true;
  const requirements = ad.get("Requirements");
  switch (ad.number("JobStatus")) {
    case Status.held:
      return (
        ad.number("HoldReasonCode") !== HoldCode.userRequest &&
        isTrue(ad.evaluate("PeriodicRelease", undefined, TOMORROW))
      );
    case Status.idle:
      if (isDeferred(ad)) return true;
      return (
        requirements !== undefined &&
        referencesOf(requirements).volatile &&
        ad.evaluate("Requirements", undefined, TOMORROW) !== false
      );
    default:
      return false;
  }
}
