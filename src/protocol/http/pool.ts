import { z } from "zod";
import { attributes, time } from "./common.ts";

export const machineState = z
  .enum(["open", "draining", "quarantined", "unfit", "unreachable"])
  .describe("Only an open machine takes jobs, though it may be full or capped");

const resource = z.object({ total: z.number(), claimed: z.number() });

/** A constraint selects the machines that have a slot which meets it. `attributes` are from the first such slot. */
export const machine = z
  .object({
    name: z.string(),
    state: machineState,
    cpus: resource.extend({ cap: z.number().optional() }),
    memoryMiB: resource,
    gpus: resource,
    runningJobs: z.int(),
    lastHeardAt: time,
    attributes,
  })
  .meta({ id: "Machine" });

/** One submitter in one negotiator's books. Its ad is the `Accounting` ad. */
export const user = z
  .object({
    name: z.string(),
    negotiator: z.string(),
    group: z.string(),
    priority: z.number().describe("The effective priority; lower is better"),
    priorityFactor: z.number(),
    runningJobs: z.int(),
    usage: z.number().describe("The weight of the slots that it holds, which by default is their cores"),
    usageSeconds: z.number().describe("Its usage, summed over time"),
    attributes,
  })
  .meta({ id: "User" });

export type MachineState = z.infer<typeof machineState>;
export type Machine = z.infer<typeof machine>;
export type User = z.infer<typeof user>;
