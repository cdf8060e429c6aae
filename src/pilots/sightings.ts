import type { Fleet } from "./fleet.ts";
import type { Sighting } from "./plan.ts";
import { timetableOf } from "./settings.ts";
import type { SlurmJob } from "./slurm/slurm.ts";
import { belongsTo } from "./submission.ts";

const FAULTS = ["FAILED", "BOOT_FAIL", "NODE_FAIL", "OUT_OF_MEMORY", "DEADLINE"];
const ENDS = [...FAULTS, "COMPLETED", "CANCELLED", "TIMEOUT", "PREEMPTED", "REVOKED"];
/** Longer than a pilot waits for the manager. A later failure says little about the next pilot. */
const YOUTH_SECONDS = 600;

export function sightingsOf(
  fleet: Fleet,
  jobs: readonly SlurmJob[],
  joined: ReadonlySet<string>,
): (Sighting & SlurmJob)[] {
  const phaseOf = (job: SlurmJob): Sighting["phase"] => {
    if (job.state === "PENDING") return "pending";
    if (ENDS.includes(job.state)) return diedYoung(fleet, job) ? "failed" : "ended";
    return joined.has(job.name) ? "joined" : "starting";
  };
  return jobs.filter(({ name }) => belongsTo(fleet, name)).map((job) => ({ ...job, phase: phaseOf(job) }));
}

/** A sound pilot stays until it has been idle or its drain begins. A script in front of it may exit with 0 whatever happens. */
function diedYoung({ seconds, drainSeconds, idleSeconds }: Fleet, { state, usedSeconds }: SlurmJob): boolean {
  if (FAULTS.includes(state)) return usedSeconds < YOUTH_SECONDS;
  const { drainAtMs } = timetableOf(0, 1000 * seconds, drainSeconds && 1000 * drainSeconds);
  return state === "COMPLETED" && usedSeconds < Math.min(idleSeconds, drainAtMs / 1000, YOUTH_SECONDS) / 2;
}
