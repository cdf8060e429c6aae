import type { Connection } from "../client/connection.ts";
import { adOf } from "../client/one-job.ts";
import type { QueueRequest } from "../protocol/requests.ts";

/** What a sub-DAG's job has said of its own failure: the first cause, and where the rest is. */
export async function subdagFailure(queue: Connection<QueueRequest>, cluster: number): Promise<string[]> {
  const ad = await adOf(queue, { cluster, proc: 0 }, ["KunturDagFailures", "KunturDagReport"]);
  const [cause] = ad?.string("KunturDagFailures")?.match(/.+/) ?? [];
  const report = ad?.string("KunturDagReport");
  return [...(cause ? [`in its DAG: ${cause}`] : []), ...(report ? [`see ${report}`] : [])];
}
