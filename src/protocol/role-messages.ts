/** What passes between a supervisor and the process of one of its roles. */
import { z } from "zod";
import { principal } from "./principal.ts";
import { count } from "./records.ts";
import { adUpdate, configQuery, daemonAnswer, inspection, knobEdit, pace, reply } from "./supervisor-messages.ts";

/** Whose view of the configuration is meant: one role may stand for several of HTCondor's daemons. */
const identity = z.object({ subsystem: z.string(), localName: z.string().optional() });

export const roleRequest = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("reconfigure") }),
  z.object({ kind: z.literal("switchOff"), daemons: z.array(z.string()) }),
  z.object({ kind: z.literal("readConfig"), caller: principal.optional(), identity, query: configQuery }),
  z.object({ kind: z.literal("setConfig"), caller: principal.optional(), identity, edit: knobEdit }),
  z.object({ kind: z.literal("ping") }),
  inspection.extend({ caller: principal.optional() }),
  adUpdate.extend({ caller: principal.optional() }),
]);

export const toRole = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("call"), id: count, request: roleRequest }),
  /** `handOver` leaves the jobs running, for the next process to adopt. */
  z.object({ kind: z.literal("stop"), how: z.enum([...pace.options, "handOver"]) }),
]);

const roleAnswer = daemonAnswer.extend({
  /** The knobs that have changed since the role started, and that it reads only then. */
  awaitingRestart: z.array(z.string()).optional(),
});

/** Why an agent wants the whole machine to shut down or, with `alone`, only itself at that pace. */
const leaving = z.object({ reason: z.string(), isFault: z.boolean(), alone: pace.optional() });

export const fromRole = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("started") }),
  z.object({ kind: z.literal("gaveUp"), problem: z.string() }),
  leaving.extend({ kind: z.literal("leave") }),
  reply.extend({ kind: z.literal("reply"), answer: roleAnswer.optional() }),
]);

export type RoleRequest = z.infer<typeof roleRequest>;
export type AgentRequest = Extract<RoleRequest, { kind: "inspect" | "updateAd" }>;
export type RoleAnswer = z.infer<typeof roleAnswer>;
export type Leaving = z.infer<typeof leaving>;
export type ToRole = z.infer<typeof toRole>;
export type FromRole = z.infer<typeof fromRole>;
export type Stop = Extract<ToRole, { kind: "stop" }>["how"];
