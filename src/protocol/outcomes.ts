import { z } from "zod";
import {
  type Hold,
  type Leftovers,
  MAX_PRINTED_BYTES,
  type Outcome,
  type StopOrder,
  type Transfer,
  type Usage,
} from "../core/queue/outcome.ts";
import { adRecords, count } from "./records.ts";

const amount = z.number().nonnegative();

/** Run ids become file names. */
export const runId = z.string().regex(/^\d{1,16}-\d{1,16}$/);

export const hold: z.ZodType<Hold> = z.object({ code: z.int(), subcode: z.int(), reason: z.string() });

export const exit = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("code"), code: z.int() }),
  z.object({ kind: z.literal("signal"), signal: count, dumpedCore: z.boolean() }),
]);

const effort = z.object({
  userSeconds: amount,
  systemSeconds: amount,
  bytesSent: amount,
  bytesReceived: amount,
});

export const transfer: z.ZodType<Transfer> = z.object({
  startedAtMs: amount,
  finishedAtMs: amount,
  files: z.record(z.string(), count),
  bytes: z.record(z.string(), amount).optional(),
});

/** Only a monitor's names, so that a machine cannot set a job's other attributes. */
export const figures = z.record(z.string().regex(/^\w{1,100}Usage$/), amount);

export const usage: z.ZodType<Usage> = effort.extend({
  peakResidentKiB: amount,
  diskKiB: amount,
  fileCount: count.optional(),
  readKiB: count.optional(),
  writtenKiB: count.optional(),
  figures: figures.optional(),
  input: transfer.optional(),
  output: transfer.optional(),
});

export const leftovers: z.ZodType<Leftovers> = z.object({
  folders: z.array(z.string()),
  keptUntilMs: amount.optional(),
  skipped: z.array(z.string()),
});

const urlAds = z.object({ results: adRecords, calls: adRecords }).optional();
const tail = z.object({ base64: z.string().max(2 * MAX_PRINTED_BYTES), size: count }).optional();

export const outcome: z.ZodType<Outcome> = z.object({
  ending: z.discriminatedUnion("kind", [
    z.object({ kind: z.literal("exited"), exit, isSkipped: z.boolean().optional() }),
    z.object({ kind: z.literal("failed"), hold }),
    z.object({ kind: z.enum(["stopped", "lost"]), reason: z.string(), code: z.int().optional() }),
    z.object({ kind: z.literal("refused"), reason: z.string(), byChoice: z.boolean().optional() }),
  ]),
  usage,
  staged: z.boolean(),
  receipt: z.string().optional(),
  undelivered: z.object({ exit, lacksOutput: z.boolean().optional() }).optional(),
  leftovers: leftovers.optional(),
  urlHistory: z.object({ Input: urlAds, Output: urlAds, Checkpoint: urlAds }).optional(),
  printed: z.object({ output: tail, error: tail }).optional(),
});

export const stopOrder: z.ZodType<StopOrder> = z.object({
  reason: z.string(),
  graceSeconds: amount,
  returnStreams: z.boolean(),
  cause: z.enum(["remove", "hold"]).optional(),
  code: z.int().optional(),
});
