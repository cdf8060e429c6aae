import { UserError } from "../../base/errors.ts";
import type { Config } from "../../languages/config/index.ts";

/** HTCondor's clients hold a cluster id in 32 bits. */
export const MAX_CLUSTER = 2 ** 31 - 1;

/** Ids to leave unused where it is not known which were handed out last. */
export const SKIPPED_CLUSTERS = 100_000;

export function initialClusterOf(config: Config): number {
  const knob = "SCHEDD_CLUSTER_INITIAL_VALUE";
  const value = config.forSubsystem("SCHEDD").integer(knob);
  if (value >= 1 && value <= MAX_CLUSTER) return value;
  const cure = `give it a value from 1 to ${MAX_CLUSTER}`;
  throw new UserError({ code: "bad-value", problem: `${knob} is ${value}`, cure, at: config.originOf(knob) });
}
