import type { ClassAd, Environment } from "../../languages/classad/index.ts";
import type { Shortage, Slot } from "../slots/slot.ts";

/** The ad of the claim that a job would get in a slot, once there was room. */
export function prospectOf(job: ClassAd, slot: Slot, env: Environment): ClassAd {
  const { id: slotId, partitionable } = slot.offer;
  return slot.adOf({ slotId, dynamicId: partitionable ? 0 : undefined, resources: slot.needOf(job, env), assets: {} });
}

/** What a job asks for that the slot has too little of even when it is empty. */
export function sizeShortageOf(job: ClassAd, { offer, orderedAd }: Slot, env: Environment): Shortage | undefined {
  for (const [resource, free] of Object.entries(offer.resources)) {
    const wanted = job.number(`Request${resource}`, orderedAd, env) ?? 0;
    if (wanted > free) return { kind: "short", resource, wanted, free };
  }
  return undefined;
}
