// What the manager has an access point tell a job's owner, and what it counts in order to do so. All of it is stored.
import { z } from "zod";
import { count } from "./records.ts";

const addresses = z.array(z.string());

export const notification = z.discriminatedUnion("way", [
  /** The access point adds its domain to an address that has none. */
  z.object({ way: z.literal("mail"), to: addresses, subject: z.string(), lines: z.array(z.string()) }),
  z.object({ way: z.literal("webhook"), url: z.string(), body: z.record(z.string(), z.unknown()) }),
]);

const origin = { accessPoint: z.string(), owner: z.string() };

export const notificationRow = z.discriminatedUnion("kind", [
  /** Not yet sent. */
  z.object({ kind: z.literal("message"), ...origin, notification }),
  /** How the jobs of a cluster, or the nodes of a DAG, have fared so far. */
  z.object({
    kind: z.literal("batch"),
    cluster: count,
    succeeded: count,
    failed: count,
    removed: count,
    firstFailures: z.array(z.string()),
    hasToldOfHold: z.boolean(),
    /** Of the mails about single jobs: where the first went, and how many have been due there. */
    to: addresses.optional(),
    mails: count,
  }),
  /** The mails that have been due from one owner's jobs to the same addresses, in the hour that began at `sinceMs`. */
  z.object({
    kind: z.literal("mailbox"),
    ...origin,
    to: addresses,
    sinceMs: z.number(),
    sent: count,
    withheld: count,
    withheldSubjects: z.array(z.string()),
  }),
]);

export type Notification = z.infer<typeof notification>;
export type NotificationRow = z.infer<typeof notificationRow>;
