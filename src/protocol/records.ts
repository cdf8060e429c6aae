import { z } from "zod";
import { type AdRecord, type Field, isAd, isField } from "../languages/classad/index.ts";

/** Checked in place: a submission has tens of thousands of records, and `z.record` and `z.array` would copy each. */
export const adRecord = z.custom<AdRecord>(isAd, "expected an ad");
export const adRecords = z.custom<AdRecord[]>((list) => Array.isArray(list) && list.every(isAd), "expected ads");

export const field = z.custom<Field>(isField, "expected a value or an expression");

export const count = z.int().nonnegative();

export const networkAddress = z.object({ host: z.string().min(1).max(256), port: count.max(65_535) });

/** HTCondor's queue logs on an access point, by path. A log without jobs names no schedd. */
export const queueLogStamps = z.record(z.string(), z.object({ digest: z.string(), schedd: z.string().optional() }));
export type QueueLogStamps = z.infer<typeof queueLogStamps>;

export const complaint = z.object({ code: z.string(), problem: z.string(), cure: z.string().optional() });

const amount = z.number().nonnegative();

/** What a daemon measures of its own process and machine. */
export const daemonHealth = z.object({
  atMs: amount,
  startedAtMs: amount,
  configuredAtMs: amount,
  /** The share of its time in which it was not waiting for work: since its start, and lately. */
  dutyCycle: amount,
  recentDutyCycle: amount,
  recentCpuPercent: amount,
  residentKiB: count,
  imageKiB: count,
  uid: count,
  /** The effective set, in hexadecimal. */
  capabilities: z.string().max(64),
  cpus: amount,
  memoryMiB: amount,
});

export type DaemonHealth = z.infer<typeof daemonHealth>;

/** Those of an IDTOKEN. */
export const claims = z.string().max(4096);

export const proof = z.object({
  token: z.string().max(64),
  signature: z.string().max(128),
  idToken: claims.optional(),
});
