import { adsOf, type Connection } from "../../client/connection.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest, Selection } from "../../protocol/requests.ts";
import { clusterOf, JOB_ID_ATTRIBUTES, jobIdOf, procOf } from "../listing/job-id.ts";

/** The selected jobs of the queue and the history, each once, in order of id. `since` ends the search of the history. */
export async function queuedAndPastJobs(
  queue: Connection<QueueRequest>,
  selection: Selection,
  attributes: readonly string[] = [],
  since?: string,
): Promise<ClassAd[]> {
  const query = { selection, projection: [...JOB_ID_ATTRIBUTES, ...attributes] };
  const found = new Map<string, ClassAd>();
  for (const request of [
    { kind: "queryJobs", ...query },
    { kind: "queryHistory", ...query, since },
  ] as const) {
    for await (const jobs of adsOf(pagesOf((paging) => queue.call({ ...request, ...paging }))))
      for (const job of jobs) found.set(jobIdOf(job), job);
  }
  return [...found.values()].sort((a, b) => clusterOf(a) - clusterOf(b) || procOf(a) - procOf(b));
}
