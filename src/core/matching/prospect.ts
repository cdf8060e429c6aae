import type { ClassAd, Environment } from "../../languages/classad/index.ts";
import { attributesFor, type Shortage, type Slot } from "../slots/slot.ts";
import { accepts } from "./eligibility.ts";
import { heldBy } from "./room.ts";

/** The ad of the claim that a job would get in a slot, once there was room. */
export function prospectOf(job: ClassAd, slot: Slot, env: Environment): ClassAd {
  const { id: slotId, partitionable } = slot.offer;
  return slot.adOf({ slotId, dynamicId: partitionable ? 0 : undefined, resources: slot.needOf(job, env), assets: {} });
}

/** What a job asks for that the slot has too little of even when it is empty. */
export function sizeShortageOf(job: ClassAd, { offer, orderedAd }: Slot, env: Environment): Shortage | undefined {
  for (const resource in offer.resources) {
    const free = offer.resources[resource] ?? 0;
    const wanted = job.number(attributesFor(resource).request, orderedAd, env) ?? 0;
    if (wanted > free) return { kind: "short", resource, wanted, free };
  }
  return undefined;
}

export function wouldFitIfEmpty(job: ClassAd, slot: Slot, env: Environment): boolean {
  const { allowedCpus, claims, orderedAd } = slot;
  const isOverCap = (): boolean =>
    (slot.needOf(job, env).Cpus ?? 0) > allowedCpus + heldBy([...claims.values()], "Cpus");
  return (
    !sizeShortageOf(job, slot, env) &&
    (allowedCpus === Number.POSITIVE_INFINITY || !isOverCap()) &&
    accepts(job, orderedAd, env) &&
    accepts(orderedAd, job, env) &&
    accepts(prospectOf(job, slot, env), job, env)
  );
}
