/** A pilot as the batch system and the pool see it. */
export interface Sighting {
  readonly name: string;
  /** The batch system's. */
  readonly id: string;
  readonly submittedAtMs: number;
  /** `starting` has its allocation, but no slots in the pool. `failed` has ended without having been of use. */
  readonly phase: "pending" | "starting" | "joined" | "ended" | "failed";
}

export interface Limits {
  readonly maxPilots: number;
  /** A pilot that has been pending for this long is replaced, since its token would not outlast it. */
  readonly longestWaitMs: number;
  readonly firstPauseMs: number;
}

/** Failures since a pilot last joined. */
export interface Trouble {
  readonly failures: number;
  /** On the monotonic clock. */
  readonly lastAtMs: number;
  /** Of the last one. */
  readonly stage: "submitting" | "running";
}

export interface Situation {
  readonly pilots: readonly Sighting[];
  /** How many pilots the waiting jobs would fill. */
  readonly wanted: number;
  /** False if an access point did not answer, so that more may be wanted. */
  readonly sawAllJobs: boolean;
  readonly trouble: Trouble | undefined;
  /** The time of day, in which the batch system says when a pilot was submitted. */
  readonly nowMs: number;
  readonly monotonicMs: number;
}

export interface Plan {
  readonly submit: number;
  readonly cancel: readonly Sighting[];
}

const MAX_PAUSE_MS = 1_800_000;

export function planPilots(
  { pilots, wanted, sawAllJobs, trouble, nowMs, monotonicMs }: Situation,
  limits: Limits,
): Plan {
  const inPhase = (phase: Sighting["phase"]): Sighting[] => pilots.filter((pilot) => pilot.phase === phase);
  const isStale = ({ submittedAtMs }: Sighting): boolean => nowMs - submittedAtMs >= limits.longestWaitMs;
  // The oldest are the nearest to their start, so the newest are cancelled first.
  const queued = inPhase("pending").sort((a, b) => a.submittedAtMs - b.submittedAtMs);
  const pending = queued.filter((pilot) => !isStale(pilot));
  const starting = inPhase("starting").length;
  const room = Math.max(0, limits.maxPilots - inPhase("joined").length - starting);
  const needed = Math.max(0, Math.min(room, wanted - starting));
  const cancel = [...queued.filter(isStale), ...pending.slice(sawAllJobs ? needed : room)];
  const missing = Math.max(0, needed - pending.length);
  if (!trouble) return { submit: missing, cancel };
  // One pilot at a time finds out whether the trouble is over.
  const mayTry = monotonicMs >= retryAtMs(trouble, limits) && pending.length + starting === 0;
  return { submit: mayTry ? Math.min(1, missing) : 0, cancel };
}

export function afterFailure(trouble: Trouble | undefined, stage: Trouble["stage"], monotonicMs: number): Trouble {
  return { failures: (trouble?.failures ?? 0) + 1, lastAtMs: monotonicMs, stage };
}

export function retryAtMs({ failures, lastAtMs }: Trouble, { firstPauseMs }: Limits): number {
  return lastAtMs + Math.min(MAX_PAUSE_MS, firstPauseMs * 2 ** (failures - 1));
}
