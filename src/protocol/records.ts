import { z } from "zod";
import type { AdRecord, Field } from "../languages/classad/index.ts";

function isField(field: unknown): boolean {
  // JSON reads 1e999 as infinity but writes that as null, which would cost whoever passed it on their link.
  if (typeof field === "number") return Number.isFinite(field);
  if (typeof field !== "object") return typeof field === "string" || typeof field === "boolean";
  return field !== null && "expr" in field && typeof field.expr === "string" && Object.keys(field).length === 1;
}

export function isAd(record: unknown): boolean {
  return (
    typeof record === "object" && record !== null && !Array.isArray(record) && Object.values(record).every(isField)
  );
}

/** Checked in place: a submission has tens of thousands of records, and `z.record` and `z.array` would copy each. */
export const adRecord = z.custom<AdRecord>(isAd, "expected an ad");
export const adRecords = z.custom<AdRecord[]>((list) => Array.isArray(list) && list.every(isAd), "expected ads");

export const field = z.custom<Field>(isField, "expected a value or an expression");

export const count = z.int().nonnegative();

export const networkAddress = z.object({ host: z.string().min(1).max(256), port: count.max(65_535) });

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
