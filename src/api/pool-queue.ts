import { UserError } from "../base/errors.ts";
import { Turns } from "../base/turns.ts";
import type { JobId } from "../languages/joblog/events.ts";
import type { Manager } from "../manager/manager.ts";
import { MOST_CALLS_AT_ONCE } from "../protocol/serving.ts";
import type { Caller } from "./callers.ts";

const turns = new Turns(MOST_CALLS_AT_ONCE);

/** Reads the manager's state as any request does: in its caller's turn, and answering only what is committed. */
export function inTurn<Answer>(
  { context }: Manager,
  { desk }: Caller,
  kind: string,
  read: () => Answer | Promise<Answer>,
): Promise<Answer> {
  return turns.take(`${desk.name} ${kind}`, async () => {
    const answer = await read();
    await context.journal.reportable();
    return answer;
  });
}

export function parseJobId(id: string): JobId {
  const [cluster = 0, proc = 0] = id.split(".").map(Number);
  return { cluster, proc };
}

export function noSuchJob(id: string): UserError {
  return new UserError({ code: "no-such-job", problem: `there is no job ${id}, in the queue or in the history` });
}

/** Job ids are unique in the pool, so each leads to one access point. */
export async function accessPointOf({ context: { queue, journal, store } }: Manager, id: string): Promise<string> {
  const only = parseJobId(id);
  const queued = queue.cluster(only.cluster);
  if (queued && only.proc < queued.jobs.length) return queued.accessPoint;
  await journal.reportable();
  const [past] = await store.history({ only, oldestFirst: false, limit: 1 });
  if (!past) throw noSuchJob(id);
  return past.accessPoint;
}
