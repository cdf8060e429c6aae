import { z } from "zod";

const value = z.union([
  z.string().regex(/^[\P{Cc}\t]*(?<!\\)$/u, "expected one line, with no \\ at its end"),
  z.number(),
  z.boolean(),
]);
const commandName = z.string().regex(/^\+?[A-Za-z_][\w.]*$/, "expected the name of a submit command");
const variableName = z.string().regex(/^[A-Za-z_]\w*$/, "expected the name of a variable");

/** Of `POST /jobs`. */
export const submission = z
  .strictObject({
    description: z
      .union(
        [z.string(), z.record(commandName, value)],
        "expected text, or commands with a string, a number or a boolean each",
      )
      .describe("A submit file's text, or its commands. Without a queue statement, `items` and `count` make one."),
    folder: z
      .string()
      .max(4096)
      .regex(/^\/\P{Cc}*$/u, "expected an absolute path")
      .describe("At the access point, or with `upload` where the caller wants the output"),
    upload: z
      .int()
      .positive()
      .optional()
      .describe("From `POST /uploads`. Relative paths then name its files, and the jobs are spooled."),
    items: z.array(z.record(variableName, value)).min(1).optional().describe("The variables of each job"),
    count: z.int().min(1).optional().describe("How many jobs to queue for each item; by default 1"),
    accessPoint: z.string().optional().describe("Needed if the pool has several"),
  })
  .meta({ id: "Submission" });

export const submissionHeaders = z.object({
  "idempotency-key": z
    .string()
    .min(1)
    .max(128)
    .optional()
    .describe("For two hours, the same submission with the same key queues nothing more, and gets the same ids"),
});

export const submitted = z
  .object({
    clusters: z.array(z.object({ cluster: z.int(), count: z.int().describe("Its jobs are CLUSTER.0 and onwards") })),
    accessPoint: z.string(),
    warnings: z.array(z.string()),
  })
  .meta({ id: "Submitted" });

export type Submission = z.infer<typeof submission>;
export type Submitted = z.infer<typeof submitted>;
