import type { PoolRequest, QueueRequest } from "../protocol/requests.ts";

type Request = PoolRequest | QueueRequest;

const REPORTS: ReadonlySet<Request["kind"]> = new Set([
  "queryAds",
  "queryOrders",
  "whyMachine",
  "viewPool",
  "viewMachines",
  "viewShares",
  "viewVitals",
  "signIn",
  "queryJobs",
  "groupJobs",
  "queryHistory",
  "whyJob",
  "peekJob",
]);

/** Whether a request changes nothing, and so can be answered while commits wait for room. */
export function asksForReport({ kind }: Request): boolean {
  return REPORTS.has(kind);
}

/** Staged jobs are no promise, and the history is read from what is committed already. */
export function needsNoCommit({ kind }: Request): boolean {
  return kind === "stageJobs" || kind === "queryHistory";
}
