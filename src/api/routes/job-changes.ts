import { getOrAdd } from "../../base/collections.ts";
import { UserError } from "../../base/errors.ts";
import { type AdRecord, exprField } from "../../languages/classad/index.ts";
import type { Manager } from "../../manager/manager.ts";
import type { JobActionRequest, JobActionResult } from "../../protocol/http/index.ts";
import {
  JOB_ACTIONS,
  jobActionRequest,
  jobActionResult,
  jobEditRequest,
  jobEditResult,
} from "../../protocol/http/jobs.ts";
import type { Selection } from "../../protocol/requests.ts";
import type { Routes } from "../api.ts";
import { callerOf } from "../callers.ts";

type Targets = NonNullable<Selection["targets"]>;

export const jobChangeRoutes: Routes = (app, { manager }) => {
  const { forwardedRequests } = manager.parts;

  for (const action of JOB_ACTIONS) {
    const about = {
      operationId: `${action}Jobs`,
      summary: `${action.replace(/^./, (first) => first.toUpperCase())} jobs`,
    };
    app.post(
      `/jobs/${action}`,
      { schema: { ...about, body: jobActionRequest, response: { 200: jobActionResult } } },
      async (request) => {
        const { jobs, constraint, reason = "via the HTTP API" } = request.body;
        const answers = await atEachAccessPoint(manager, request.body, (accessPoint, selection) =>
          forwardedRequests.ask(accessPoint, callerOf(request).principal, {
            kind: "actOnJobs",
            action,
            selection,
            reason,
          }),
        );
        const sum = (verdict: keyof JobActionResult): number =>
          answers.reduce((total, answer) => total + answer[verdict], 0);
        const result = {
          done: sum("done"),
          alreadyDone: sum("alreadyDone"),
          wrongState: sum("wrongState"),
          denied: sum("denied"),
        };
        if (!jobs || result.done + result.alreadyDone > 0) return result;
        const refusal = answers.find((answer) => answer.refusal)?.refusal;
        if (refusal) throw new UserError({ code: "permission-denied", problem: `Permission denied: ${refusal}` });
        if (result.denied > 0)
          throw new UserError({
            code: "permission-denied",
            problem: "Permission denied: that is another user's job",
            cure: "name jobs of your own, or ask somebody in QUEUE_SUPER_USERS",
          });
        if (result.wrongState > 0)
          throw new UserError({ code: "wrong-state", problem: `no job that is named is in a state to ${action}` });
        if (constraint === undefined) throw noneInQueue();
        return result;
      },
    );
  }

  app.post(
    "/jobs/edit",
    {
      schema: {
        operationId: "editJobs",
        summary: "Set attributes of jobs",
        body: jobEditRequest,
        response: { 200: jobEditResult },
      },
    },
    async (request) => {
      const set: AdRecord = Object.fromEntries(
        Object.entries(request.body.set).map(([name, field]) => [
          name,
          typeof field === "object" ? exprField(field.expr) : field,
        ]),
      );
      const answers = await atEachAccessPoint(manager, request.body, (accessPoint, selection) =>
        forwardedRequests.ask(accessPoint, callerOf(request).principal, { kind: "editJobs", selection, set }),
      );
      const edited = answers.reduce((total, { jobs }) => total + jobs.length, 0);
      if (edited === 0 && request.body.constraint === undefined) throw noneInQueue();
      return { edited };
    },
  );
};

/** A bare constraint goes to each access point, and passes over those that refuse the caller. */
async function atEachAccessPoint<Answer>(
  { context, parts }: Manager,
  { jobs, constraint }: JobActionRequest,
  ask: (accessPoint: string, selection: Selection) => Promise<Answer>,
): Promise<Answer[]> {
  if (jobs) {
    const byAccessPoint = new Map<string, Targets>();
    for (const id of jobs) {
      const [cluster = 0, proc] = id.split(".").map(Number);
      const accessPoint = context.queue.cluster(cluster)?.accessPoint;
      if (accessPoint) getOrAdd(byAccessPoint, accessPoint, (): Targets => []).push({ cluster, proc });
    }
    return Promise.all([...byAccessPoint].map(([accessPoint, targets]) => ask(accessPoint, { targets, constraint })));
  }
  const concerned = [...parts.accessPoints.all].filter(
    ({ name, link }) => link ?? context.queue.tally(name).some(Boolean),
  );
  const outcomes = await Promise.allSettled(concerned.map(({ name }) => ask(name, { constraint })));
  const answers = outcomes.flatMap((outcome) => (outcome.status === "fulfilled" ? [outcome.value] : []));
  for (const outcome of outcomes) {
    if (outcome.status === "fulfilled") continue;
    const isRefusal = outcome.reason instanceof UserError && outcome.reason.code === "permission-denied";
    if (!isRefusal || answers.length === 0) throw outcome.reason;
  }
  return answers;
}

function noneInQueue(): UserError {
  return new UserError({ code: "no-such-job", problem: "no job that is named is in the queue" });
}
