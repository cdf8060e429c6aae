import { z } from "zod";
import { time } from "./common.ts";
import { machineState } from "./pool.ts";

export const span = z.enum(["hour", "day", "week"]);

const resource = z.object({ total: z.number(), claimed: z.number() });
const column = z.array(z.number());

const totals = z.object({
  jobs: z.record(z.enum(["idle", "running", "suspended", "held", "completed", "removed"]), z.int()),
  machines: z.record(machineState, z.int()),
  cpus: resource,
  memoryMiB: resource,
  gpus: resource,
});

/** Columns of one length, oldest first. Each point is the mean of its stretch, but the last, which is now. */
const series = z.object({
  unixSeconds: column,
  cpusTotal: column,
  cpusClaimed: column,
  memoryTotalMiB: column,
  memoryClaimedMiB: column,
  idle: column,
  running: column,
  held: column,
});

/** Something that needs attention. The first two kinds are about jobs, and the others about machines. */
const concern = z.object({
  kind: z.enum(["held", "neverRuns", "silent", "quarantined", "unfit"]),
  count: z.int(),
  sentence: z.string(),
  example: z.string().describe("A job's id or a machine's name"),
  detail: z.string().describe("The example's own reason"),
  constraint: z.string().describe("Lists them at /jobs or /machines"),
});

export const poolView = z.object({ name: z.string(), at: time, totals, series, attention: z.array(concern) });

export const claimState = z.enum(["busy", "suspended", "leaving"]);

/** What is absent is nothing. */
const mapMachine = z.object({
  name: z.string(),
  state: machineState,
  cpus: z.number().describe("0 for a machine that has gone"),
  claims: z.array(z.tuple([z.int(), z.number(), claimState])).describe("An index into `users`, cores, and their state"),
  cap: z.number().optional().describe("The cores that a cap leaves it"),
  orders: z
    .array(z.object({ id: z.int(), kind: z.enum(["drain", "cap", "quarantine"]), reason: z.string() }))
    .optional()
    .describe("Those in force"),
});

export const machineMapView = z.object({
  users: z.array(z.object({ name: z.string(), cpus: z.number() })),
  machines: z.array(mapMachine).describe("In order of name"),
});

export type Span = z.infer<typeof span>;
export type PoolTotals = z.infer<typeof totals>;
export type Series = z.infer<typeof series>;
export type Concern = z.infer<typeof concern>;
export type PoolView = z.infer<typeof poolView>;
export type MapMachine = z.infer<typeof mapMachine>;
export type MachineMapView = z.infer<typeof machineMapView>;
