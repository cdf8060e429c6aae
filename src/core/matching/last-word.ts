import type { ClassAd, Environment } from "../../languages/classad/index.ts";
import type { Machine } from "../slots/machine.ts";
import type { Claim } from "../slots/offer.ts";
import { accepts } from "./judge.ts";

export type StartAnswer =
  { readonly kind: "accepted"; readonly slot: ClassAd } | { readonly kind: "refused"; readonly reason: string };

/** The manager matched the job against what it last heard. With this the agent decides by how the machine stands now. */
export function considerStart(machine: Machine, job: ClassAd, claim: Claim, env: Environment): StartAnswer {
  const slot = machine.slotOf(claim);
  if (!slot) return refused("the slot is gone");
  if (machine.hasMisfits || !slot.canBook(claim)) return refused(`${slot.name} has no room for the job`);
  if (!accepts(slot.ad, job, env)) return refused(`the Requirements of ${slot.name} are not met`);
  const claimed = slot.adOf(claim);
  if (slot.offer.partitionable && !accepts(claimed, job, env)) {
    return refused(`the Requirements of ${slot.name} are not met in the dynamic slot that the job would get`);
  }
  return { kind: "accepted", slot: claimed };
}

function refused(reason: string): StartAnswer {
  return { kind: "refused", reason };
}
