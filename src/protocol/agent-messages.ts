import { z } from "zod";
import type { Claim, SlotOffer } from "../core/slots/offer.ts";
import { outcome, runId, stopOrder, usage } from "./outcomes.ts";
import { adRecord, count } from "./records.ts";

const resources = z.record(z.string(), count);
const assets = z.record(z.string(), z.array(z.string()));

export const claim: z.ZodType<Claim> = z.object({ slotId: count, dynamicId: count.optional(), resources, assets });

const offer: z.ZodType<SlotOffer> = z.object({
  id: count,
  partitionable: z.boolean(),
  resources,
  assets,
  rounding: adRecord,
  ad: adRecord,
});

export const fromAgent = z.discriminatedUnion("kind", [
  /** Comes first. It lists every run that is not yet released, with its claim unless it has ended. */
  z.object({
    kind: z.literal("hello"),
    slots: z.array(offer),
    readings: adRecord,
    runs: z.array(z.object({ run: runId, claim: claim.optional() })),
  }),
  /** Replaces the machine's slots. With none, it takes no more jobs. */
  z.object({ kind: z.literal("slots"), slots: z.array(offer) }),
  /** Attributes of every slot that change by themselves, such as the load. */
  z.object({ kind: z.literal("readings"), readings: adRecord }),
  z.object({ kind: z.literal("started"), run: runId, atMs: z.number() }),
  z.object({ kind: z.literal("usage"), run: runId, usage }),
  /** Sent again on each new link until the run is released. */
  z.object({ kind: z.literal("ended"), run: runId, atMs: z.number(), outcome }),
  z.object({ kind: z.literal("ping") }),
]);

export const toAgent = z.discriminatedUnion("kind", [
  /** A cluster's template crosses a link once. The manager says which one the agent may forget in return. */
  z.object({ kind: z.literal("template"), cluster: count, template: adRecord, forget: count.optional() }),
  z.object({
    kind: z.literal("start"),
    run: runId,
    cluster: count,
    attributes: adRecord,
    claim,
    accessPoint: z.string(),
    leaseSeconds: z.number().positive(),
    vacateSeconds: z.number().nonnegative(),
  }),
  z.object({ kind: z.literal("stop"), run: runId, order: stopOrder }),
  z.object({ kind: z.literal("release"), run: runId }),
  /** Answers `hello` and `ping`, and renews the lease of every run. */
  z.object({ kind: z.literal("pong") }),
]);

export type FromAgent = z.infer<typeof fromAgent>;
export type ToAgent = z.infer<typeof toAgent>;

export const PING_INTERVAL_MS = 4000;
/** A link that has been silent for this long is closed. Its runs go on until their leases end. */
export const SILENCE_LIMIT_MS = 30_000;
