import { ClassAd } from "../languages/classad/index.ts";
import type { JobId } from "../languages/joblog/index.ts";
import type { Calls } from "./request-handler.ts";
import type { Page, QueueRequest } from "./requests.ts";

/** Follows a paged answer to its end, or until `limit` rows have come. */
export async function* pagesOf<Answer extends Page<unknown>>(
  fetch: (paging: { after?: string; limit?: number }) => Promise<Answer>,
  limit?: number,
): AsyncGenerator<Answer> {
  let after: string | undefined;
  let wanted = limit;
  do {
    const page = await fetch({ after, limit: wanted });
    yield page;
    after = page.next;
    if (wanted !== undefined) wanted -= page.rows.length;
  } while (after !== undefined && (wanted === undefined || wanted > 0));
}

/** These attributes of a job, from the queue or else from the history. */
export async function adOf(queue: Calls<QueueRequest>, job: JobId, projection: string[]): Promise<ClassAd | undefined> {
  for (const kind of ["queryJobs", "queryHistory"] as const) {
    const request = { kind, selection: { targets: [job] }, projection };
    for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging }), 1))
      if (rows[0]) return ClassAd.fromRecord(rows[0]);
  }
  return undefined;
}
