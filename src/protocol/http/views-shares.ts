import { z } from "zod";

/** Amounts are slot weights, which by default are cores. */
const share = z.object({
  name: z.string(),
  usage: z.number().describe("What it holds now"),
  entitlement: z.number().describe("What fair share would settle on, given who wants how much now"),
  runningJobs: z.int(),
  idleJobs: z.int(),
});

const user = share.extend({
  group: z.string(),
  priority: z.number().describe("The effective priority; lower is better"),
  priorityFactor: z.number(),
  floor: z.number().optional(),
  ceiling: z.number().optional(),
});

/** Its figures include those of its subgroups. The root, `<none>`, has no parent. */
const group = share.extend({ parent: z.string().optional(), quota: z.number(), acceptsSurplus: z.boolean() });

const negotiator = share.extend({
  weight: z.number().describe("Of all its slots"),
  isOn: z.boolean(),
  groups: z.array(group).describe("Parents come before their subgroups"),
  users: z.array(user).describe("Those with jobs, the largest first, and then the others on record"),
  omittedUsers: z.int(),
});

export const sharesView = z.object({ negotiators: z.array(negotiator) });

export type Share = z.infer<typeof share>;
export type SharesView = z.infer<typeof sharesView>;
