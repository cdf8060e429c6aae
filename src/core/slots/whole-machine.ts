import type { AdRecord, ClassAd } from "../../languages/classad/index.ts";

const OF_WHOLE_MACHINE =
  /^(Machine$|MyAddress|Condor(Version|Platform)|Daemon|Detected|Total(?!Slot.|Job|Claim)|OpSys|Arch$)/;

/** The part of a slot's ad that belongs in its agent's own ad. */
export function machineAttributesOf(slot: ClassAd): AdRecord {
  return slot.toRecord(slot.names().filter((name) => OF_WHOLE_MACHINE.test(name)));
}
