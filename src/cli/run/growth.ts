import type { Connection } from "../../client/connection.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { QueueRequest, Selection } from "../../protocol/requests.ts";

const GROWN = "JobStatus == 4 && NumRequestRetries > 0 && OriginalRequestMemory =!= undefined";

/** Describes the jobs that finished only once they had more memory, if there are any. */
export async function growthNote(queue: Connection<QueueRequest>, selection: Selection): Promise<string> {
  const request = {
    kind: "queryHistory" as const,
    selection: { ...selection, constraint: GROWN },
    projection: ["RequestMemory"],
  };
  let [count, maxMiB] = [0, 0];
  for await (const { rows } of pagesOf((paging) => queue.call({ ...request, ...paging }))) {
    count += rows.length;
    for (const row of rows) maxMiB = Math.max(maxMiB, ClassAd.fromRecord(row).number("RequestMemory") ?? 0);
  }
  const jobs = count === 1 ? "1 job ran out of memory and was" : `${count} jobs ran out of memory and were`;
  return count === 0 ? "" : `${jobs} run again with more; --memory ${maxMiB}MB would avoid that.\n`;
}
