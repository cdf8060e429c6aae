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
    largest: z
      .object({ machine: z.string(), cpus: z.number(), memoryMiB: z.number(), diskKiB: z.number(), gpus: z.number() })
      .optional()
      .describe("If some machine is too small for the job: the slot with the most memory"),
    command: z.string().optional().describe("If no machine would take the job: a command line after which one would"),
    startsInSeconds: z.number().optional().describe("A rough guess, from how long past jobs ran"),
  })
  .meta({ id: "JobWhy" });

const failureGroup = z.object({
  kind: z.enum(["exit", "signal", "hold", "removal"]),
  code: z.int().optional().describe("The exit status, the signal or the HoldReasonCode"),
  cause: z.string(),
  jobs: z.int(),
  example: jobId,
  errorLines: texts.describe("The end of the example's standard error, if the caller may read that"),
});

const resourceUse = z.object({
  requested: z.number().optional().describe("The largest request of the jobs that have ended"),
  median: z.number().optional().describe("Of the jobs that succeeded"),
  most: z.number().optional(),
  better: z.number().optional().describe("A request that suits the jobs better"),
});

export const clusterWhy = z
  .object({
    cluster: z.int(),
    owner: z.string(),
    summary: z.string(),
    jobs: z.int().describe("The sum of the next six"),
    succeeded: z.int(),
    failed: z.int(),
    running: z.int(),
    waiting: z.int(),
    paused: z.int().describe("Held on request"),
    unknown: z.int().describe("Pruned from the history, or removed before they were materialized"),
    retried: z.int().describe("Run again by kuntur retry"),
    mended: z.int().describe("Those of the retried jobs that have succeeded"),
    failures: z.array(failureGroup).readonly().describe("The ten commonest causes"),
    memoryMiB: resourceUse,
    cpus: resourceUse,
    seconds: resourceUse,
    firstWaiting: jobId.optional(),
    command: z.string().optional().describe("Runs the failed jobs again, with more of what they ran out of"),
  })
  .meta({ id: "ClusterWhy" });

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

export type ClusterWhy = z.infer<typeof clusterWhy>;
export type JobWhy = z.infer<typeof jobWhy>;
export type MachineWhy = z.infer<typeof machineWhy>;
