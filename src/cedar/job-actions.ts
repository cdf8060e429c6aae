import { UserError } from "../base/errors.ts";
import { sumOf } from "../core/queue/job.ts";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import type { ActionVerdict, JobAction, QueueRequest } from "../protocol/requests.ts";
import { constraintOf } from "./query-ad.ts";
import type { CommandContext } from "./service.ts";
import { malformed } from "./values.ts";

/** By their numbers, with the attribute that brings the reason. */
const ACTIONS: Readonly<Record<number, readonly [JobAction, reason: string]>> = {
  1: ["hold", "HoldReason"],
  2: ["release", "ReleaseReason"],
  3: ["remove", "RemoveReason"],
  4: ["forceRemove", "RemoveReason"],
  5: ["vacate", "VacateReason"],
  6: ["vacateFast", "VacateReason"],
  8: ["suspend", "SuspendReason"],
  9: ["continue", "ContinueReason"],
};

const RESULTS: Readonly<Record<ActionVerdict | "failed" | "notFound", number>> = {
  failed: 0,
  done: 1,
  notFound: 2,
  wrongState: 3,
  alreadyDone: 4,
  denied: 5,
};
const FOR_EACH_JOB = 1;

interface Target {
  readonly cluster: number;
  readonly proc?: number;
}

/** The action is committed before its results are sent. The client's confirmation, which always follows, adds nothing. */
export async function actOnJobs({ channel, handler, opening }: CommandContext<QueueRequest>): Promise<void> {
  const order = ClassAd.fromRecord((await opening()).ad());
  const [JobAction = 0, ActionResultType = 0] = [order.number("JobAction"), order.number("ActionResultType")];
  const heading = { JobAction, ActionResultType };
  try {
    const [action, reasonAttribute = ""] = ACTIONS[JobAction] ?? [];
    if (!action)
      throw new UserError({
        code: "unsupported-command",
        problem: `Kuntur does not support the job action ${JobAction}`,
      });
    const constraint = constraintOf(order, "ActionConstraint");
    const targets = constraint === undefined ? targetsIn(order.string("ActionIds") ?? "") : undefined;
    const { jobs = [] } = await handler.call({
      kind: "actOnJobs",
      action,
      selection: { targets, constraint, mine: constraint !== undefined && !handler.isSuperUser },
      reason: order.string(reasonAttribute) ?? "by a client of HTCondor's",
      subcode: order.number("HoldReasonSubCode"),
      itemize: true,
    });
    const found = new Set(jobs.flatMap(({ cluster, proc }) => [nameOf({ cluster }), nameOf({ cluster, proc })]));
    const results: [string, number][] = [
      ...jobs.map((job): [string, number] => [nameOf(job), RESULTS[job.verdict]]),
      ...(targets ?? []).flatMap((target): [string, number][] =>
        found.has(nameOf(target)) ? [] : [[nameOf(target), RESULTS.notFound]],
      ),
    ];
    const { totals } = await handler.call({ kind: "queryJobs", selection: { targets: [] } });
    const isDone = jobs.some(({ verdict }) => verdict === "done");
    const report = ActionResultType === FOR_EACH_JOB ? Object.fromEntries(results) : totalsOf(results);
    await channel.send({
      ...heading,
      ...report,
      ActionResult: Number(isDone),
      IsQueueSuperUser: handler.isSuperUser,
      TotalJobAds: sumOf(totals.all),
    });
    if (!isDone) return;
  } catch (error) {
    if (error instanceof UserError)
      await channel.send({ ...heading, ActionResult: 0, ErrorString: error.message, ErrorCode: 1 });
    throw error;
  }
  await channel.receive();
  await channel.send(1);
}

function targetsIn(ids: string): Target[] {
  return (ids.match(/[^\s,]+/g) ?? []).map((id) => {
    const [, cluster, proc] = /^(\d{1,10})(?:\.(?:(\d{1,10})|-1)?)?$/.exec(id) ?? [];
    if (cluster === undefined) throw malformed(`${JSON.stringify(id.slice(0, 40))} is not a job's id`);
    return { cluster: Number(cluster), ...(proc !== undefined && { proc: Number(proc) }) };
  });
}

function nameOf({ cluster, proc }: Target): string {
  return proc === undefined ? `cluster_${cluster}` : `job_${cluster}_${proc}`;
}

function totalsOf(results: readonly [string, number][]): AdRecord {
  const countOf = (result: number): number => results.filter(([, other]) => other === result).length;
  return Object.fromEntries(Object.values(RESULTS).map((result) => [`result_total_${result}`, countOf(result)]));
}

/** What `condor_now` sends. */
export async function reassignSlot({ channel, handler, opening }: CommandContext<QueueRequest>): Promise<void> {
  const order = ClassAd.fromRecord((await opening()).ad());
  const idsIn = (name: string): { cluster: number; proc: number }[] =>
    Array.from((order.string(name) ?? "").matchAll(/(\d+)\.(\d+)/g), ([, cluster, proc]) => ({
      cluster: Number(cluster),
      proc: Number(proc),
    }));
  try {
    const [job] = idsIn("BeneficiaryJobID");
    if (!job) throw new UserError({ code: "usage", problem: "the request names no job to start" });
    await handler.call({ kind: "runNow", job, victims: idsIn("VictimJobIDs") });
    await channel.send({ Result: true });
  } catch (error) {
    if (error instanceof UserError) await channel.send({ Result: false, ErrorString: error.message });
    throw error;
  }
}
