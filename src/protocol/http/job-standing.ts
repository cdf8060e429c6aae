import { Status } from "../../core/queue/job.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { JobStanding, JobState } from "./jobs.ts";

export const STANDING_ATTRIBUTES = `ClusterId ProcId Owner JobStatus RemoteHost LastRemoteHost ExitBySignal ExitCode
  ExitSignal HoldReason HoldReasonCode HoldReasonSubCode`.split(/\s+/);

const STATES = new Map<number | undefined, JobState>(
  Object.entries(Status).map(([state, status]) => [status, state as JobState]),
);

export function jobStandingOf(ad: ClassAd): JobStanding {
  // Users can set most attributes to anything.
  const integer = (name: string): number | undefined => {
    const value = ad.number(name);
    return Number.isSafeInteger(value) ? value : undefined;
  };
  const [cluster = 0, proc = 0] = [integer("ClusterId"), integer("ProcId")];
  const state = STATES.get(ad.number("JobStatus")) ?? "idle";
  const slot = ad.string("RemoteHost") ?? ad.string("LastRemoteHost");
  const exit = (): Partial<JobStanding> =>
    ad.boolean("ExitBySignal") ? { exitSignal: integer("ExitSignal") } : { exitCode: integer("ExitCode") };
  const hold = (): JobStanding["hold"] => ({
    code: integer("HoldReasonCode") ?? 0,
    subcode: integer("HoldReasonSubCode") ?? 0,
    reason: ad.string("HoldReason") ?? "",
  });
  return {
    id: `${cluster}.${proc}`,
    cluster,
    proc,
    owner: ad.string("Owner") ?? "",
    state,
    machine: slot?.replace(/^slot[\d_]+@/, ""),
    ...(state === "completed" && exit()),
    ...(state === "held" && { hold: hold() }),
  };
}
