import { z } from "zod";
import { time } from "./common.ts";

const moment = z.object({
  at: time,
  kind: z.enum(["submitted", "started", "evicted", "held", "released", "completed", "removed"]),
  detail: z.string().describe("The slot, the reason or the exit; may be empty"),
});

/** Of the current run, or else of the last. What is not known is absent. */
const resourceUse = z.object({
  name: z.enum(["cpus", "memory", "disk", "gpus"]),
  unit: z.enum(["cores", "MiB", "devices"]),
  requested: z.number().optional(),
  allocated: z.number().optional(),
  used: z.number().optional(),
});

export const jobView = z.object({
  timeline: z.array(moment).describe("Oldest first"),
  omittedMoments: z.int().describe("How many, right after the submission, are no longer on record"),
  resources: z.array(resourceUse),
  isDag: z.boolean(),
  dag: z.object({ job: z.string(), node: z.string() }).optional().describe("The DAG that it is a node of"),
});

export const nodeState = z.enum([
  "unready",
  "ready",
  "pre",
  "idle",
  "running",
  "held",
  "post",
  "done",
  "failed",
  "futile",
]);

const dagNode = z.object({
  name: z.string(),
  state: nodeState,
  job: z.string().optional().describe("The id of a job of its latest try"),
  retries: z.int(),
});

export const dagView = z.object({
  total: z.int(),
  counts: z.partialRecord(nodeState, z.int()),
  graph: z
    .object({
      nodes: z.array(dagNode),
      edges: z.array(z.tuple([z.int(), z.int()])).describe("Parent and child, as indexes into `nodes`"),
    })
    .optional(),
  whyNoGraph: z.string().optional().describe("A sentence, where there are only counts"),
});

export type Moment = z.infer<typeof moment>;
export type JobView = z.infer<typeof jobView>;
export type DagNodeState = z.infer<typeof nodeState>;
export type DagView = z.infer<typeof dagView>;
