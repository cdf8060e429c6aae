// Supervisors, agents and negotiators have no port. For HTCondor's clients each has the manager's address, with a `sock`
// that says which of them is meant.
import { shortHashOf } from "./addresses.ts";

/** The negotiator of a pool that has only one. */
export const SOLE_NEGOTIATOR_SOCKET = "negotiator";

export const STARTD_SOCKET_PREFIX = "kuntur_startd_";

/** `machine` is what follows `slotN@` in the names of the agent's slots. */
export function startdSocketOf(machine: string): string {
  return STARTD_SOCKET_PREFIX + shortHashOf(machine.toLowerCase());
}
