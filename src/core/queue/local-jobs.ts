import type { ClassAd } from "../../languages/classad/index.ts";

/** The universes whose jobs run on their access point, outside matching and fair share. */
export type LocalUniverse = "local" | "scheduler";

const AGENT_PREFIX = "schedd@";

export function localUniverseOf(job: ClassAd): LocalUniverse | undefined {
  const universe = job.number("JobUniverse");
  if (universe === 7) return "scheduler";
  return universe === 12 ? "local" : undefined;
}

/** Each access point has an agent of its own for these jobs, which is no machine of the pool's. */
export function localAgentOf(accessPoint: string): string {
  return AGENT_PREFIX + accessPoint;
}

export function isLocalAgent(name: string): boolean {
  return name.startsWith(AGENT_PREFIX);
}
