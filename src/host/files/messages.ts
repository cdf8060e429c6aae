import { z } from "zod";

const hold = z.object({ code: z.int(), subcode: z.int(), reason: z.string() });
const names = z.array(z.string()).readonly();

/** What the access point tells an agent about a sandbox, ahead of the input files. */
const layout = z.object({
  kind: z.literal("layout"),
  executable: z.string().optional(),
  stdin: z.string().optional(),
  stdout: z.string().optional(),
  stderr: z.string().optional(),
  streamed: names,
  outputs: names.optional(),
  failureOutputs: names,
});

/**
 * The agent speaks first, and the access point has the last word:
 *
 *     agent:  fetch                                              access point:  layout, FILE..., done
 *     agent:  follow, (append, FILE)...                          access point:  offsets, and done only with a hold
 *     agent:  upload, (append, FILE | output, FILE...)..., end   access point:  offsets if it resumes, done
 *
 * The agent waits for the offsets before it appends, so only a job with streamed output pays a second round trip.
 */
export const message = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("fetch") }),
  layout,
  z.object({ kind: z.literal("follow") }),
  z.object({ kind: z.literal("offsets"), offsets: z.array(z.tuple([z.string(), z.int().nonnegative()])) }),
  z.object({ kind: z.literal("append"), stream: z.string(), offset: z.int().nonnegative(), restarts: z.boolean() }),
  z.object({ kind: z.literal("upload"), resumes: z.boolean() }),
  z.object({ kind: z.literal("output"), source: z.string() }),
  z.object({ kind: z.literal("end") }),
  z.object({ kind: z.literal("done"), hold: hold.optional() }),
]);

export type Message = z.infer<typeof message>;
export type Append = Extract<Message, { kind: "append" }>;
export type Layout = z.infer<typeof layout>;
