import { ClassAd } from "../languages/classad/index.ts";
import type { JobId } from "../languages/joblog/index.ts";
import { pagesOf } from "../protocol/pages.ts";
import type { QueueRequest } from "../protocol/requests.ts";
import type { Connection } from "./connection.ts";

/** These attributes of a job, from the queue or else from the history. */
export async function adOf(
  queue: Connection<QueueRequest>,
  job: JobId,
  projection: string[],
): Promise<ClassAd | undefined> {
  for (const kind of ["queryJobs", "queryHistory"] as const) {
    const request = { kind, selection: { targets: [job] }, projection };
    for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging }), 1))
      if (rows[0]) return ClassAd.fromRecord(rows[0]);
  }
  return undefined;
}
