import type { Job, Run } from "./job.ts";
import type { Step } from "./transitions.ts";

/** The dates from which policies measure how long a job has run. */
const SINCE = [
  "JobCurrentStartDate",
  "JobCurrentStartExecutingDate",
  "EnteredCurrentStatus",
  "ShadowBday",
  "LastSuspensionTime",
];

/** Moves a run's dates along with the clock, so that time that never passed counts against no limit. */
export function clockStepped(job: Readonly<Job>, run: Readonly<Run>, stepMs: number): [Partial<Run>, Step] {
  const { matchedAtMs, executingSinceMs, activity, checkpoints } = run;
  const moved = (ms: number | undefined): number | undefined => ms && ms + stepMs;
  const dates = SINCE.flatMap((name) => {
    const seconds = job.ad.number(name);
    return seconds ? [[name, seconds + Math.round(stepMs / 1000)] as const] : [];
  });
  return [
    {
      matchedAtMs: matchedAtMs + stepMs,
      executingSinceMs: moved(executingSinceMs),
      activity: activity && { ...activity, sinceMs: activity.sinceMs + stepMs },
      checkpoints: checkpoints && { ...checkpoints, savedAtMs: moved(checkpoints.savedAtMs) },
    },
    { set: Object.fromEntries(dates) },
  ];
}
