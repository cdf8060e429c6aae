import { z } from "zod";
import { STAGES } from "../explanations.ts";
import { jobId } from "./jobs.ts";
import { order } from "./orders.ts";

const texts = z.array(z.string()).readonly();

const unmetClause = z.object({
  side: z.enum(["job", "slot"]),
  clause: z.string(),
  values: z.record(z.string(), z.string()).describe("The attributes that it reads"),
});

const fallAway = z.object({
  stage: z.enum(STAGES),
  machines: z.int(),
  example: z.string().describe("The first of them, which the details are from"),
  reason: z.string(),
  clauses: z.array(unmetClause).readonly().optional(),
  knobs: texts.optional(),
  advice: z.string().optional(),
});

export const jobWhy = z
  .object({
    job: jobId,
    state: z.enum(["waiting", "running", "held", "removed", "completed"]),
    summary: z.string().describe("One sentence that the job's owner can act on"),
    details: texts,
    canRun: z.boolean().describe("Some slot would take the waiting job now"),
    retryAt: z.string().optional().describe("When the pause of a job that keeps failing at once ends"),
    machines: z.int(),
    fallAway: z.array(fallAway).readonly().describe("Machines that will not take it, grouped by reason"),
  })
  .meta({ id: "JobWhy" });

export const machineWhy = z
  .object({
    machine: z.string(),
    summary: z.string(),
    details: texts,
    takesJobs: z.boolean(),
    orders: z.array(order).describe("In force, or still to come"),
    running: z.array(jobId),
    start: texts.describe("Each different START that is in force"),
  })
  .meta({ id: "MachineWhy" });

export type JobWhy = z.infer<typeof jobWhy>;
export type MachineWhy = z.infer<typeof machineWhy>;
