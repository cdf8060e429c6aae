import { z } from "zod";

const subject = z.enum(["user", "group", "machine"]);
const edge = z.iso.datetime({ offset: true }).optional();

export const usageQuery = z.strictObject({
  by: subject.default("user"),
  from: edge.describe("By default, the first run on record"),
  until: edge.describe("By default, now"),
});

const figures = z.object({
  runs: z.number().describe("Runs that ended in the period"),
  lostRuns: z.number().describe("Those of them that ended without a result"),
  coreHours: z.number(),
  gpuHours: z.number(),
  memoryGiBHours: z.number(),
  cpuHours: z.number().describe("The processor time that the jobs used"),
  lostCoreHours: z.number().describe("Of runs without a result, since their last checkpoints"),
  cpuEfficiency: z.number().nullable().describe("Processor time as a fraction of the core-hours"),
  memoryEfficiency: z.number().nullable().describe("Peak memory as a fraction of the memory held"),
});

export const usageReport = z
  .object({
    by: subject,
    from: z.string(),
    until: z.string(),
    isWidened: z.boolean().describe("An edge was moved outward to a whole hour, day or month in UTC"),
    rows: z.array(z.object({ name: z.string(), ...figures.shape })).describe("The most core-hours first"),
    total: figures,
  })
  .meta({ id: "UsageReport" });

export type UsageQuery = z.input<typeof usageQuery>;
export type UsageReport = z.infer<typeof usageReport>;
