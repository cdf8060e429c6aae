import { z } from "zod";
import * as quantity from "./quantities.ts";
import type { RunTime } from "./scenario.ts";

export const MAX_MACHINES = 20_000;
export const MAX_JOBS = 2_000_000;

const text = z.union([z.string(), z.number().transform(String)], "write text; use | to begin several lines");
const name = text.pipe(
  z
    .string()
    .trim()
    .regex(/^\w[\w.@-]{0,199}$/, "write a name of letters, digits, dots, dashes and underscores"),
);
const attributeName = z.string().regex(/^[A-Za-z_]\w*$/, "write a name of letters, digits and underscores");
const attributeValue = z.union([z.string(), z.number(), z.boolean()], "write a number, true, false or text");

/** A key that is left empty is as good as absent. */
function section<Shape extends z.ZodRawShape>(shape: Shape): z.ZodType<z.output<z.ZodObject<Shape>>> {
  const error = ({ code }: { code: string }): string =>
    code === "unrecognized_keys" ? Object.keys(shape).join(", ") : "write KEY: VALUE lines here";
  const filled = (input: unknown): unknown =>
    isMapping(input) ? Object.fromEntries(Object.entries(input).filter(([, value]) => value !== null)) : (input ?? {});
  return z.preprocess(filled, z.strictObject(shape, { error }));
}

/** A map and not a record, so that any name can be a key. */
function named<Value>(key: z.ZodType<string>, value: z.ZodType<Value>): z.ZodType<Map<string, Value>> {
  const entries = (input: unknown): unknown => (isMapping(input) ? new Map(Object.entries(input)) : input);
  return z.preprocess(entries, z.map(key, value, "write NAME: VALUE lines here, without dashes"));
}

function list<Item>(item: z.ZodType<Item>): z.ZodType<Item[]> {
  return z.array(item, "write a list, with a dash before each entry").min(1, "give it at least one entry");
}

function isMapping(input: unknown): input is object {
  return typeof input === "object" && input !== null && !Array.isArray(input);
}

/** Not a union, which would hide what is wrong with the form that was meant. */
const runTimes = z.unknown().transform((input, context): RunTime => {
  const result = Array.isArray(input) ? list(quantity.span).safeParse(input) : quantity.runTime.safeParse(input);
  if (result.success) return Array.isArray(result.data) ? { kind: "listed", seconds: result.data } : result.data;
  for (const { path, message } of result.error.issues) context.issues.push({ code: "custom", input, path, message });
  return z.NEVER;
});

const attributes = named(attributeName, attributeValue).optional();

const machines = section({
  name: name.default("node"),
  count: quantity.whole(1, MAX_MACHINES).optional(),
  hosts: list(name).optional(),
  cpus: quantity.whole(1, 100_000),
  memory: quantity.mebibytes.optional(),
  disk: quantity.kibibytes.optional(),
  gpus: quantity.whole(0, 1000).default(0),
  attributes,
  config: text.optional(),
});

const user = section({
  group: name.optional(),
  nice: quantity.flag.default(false),
  factor: quantity.amount(1).optional(),
  priority: quantity.amount(0.5).optional(),
  floor: quantity.amount(0).optional(),
  ceiling: quantity.amount(0).optional(),
});

const arrival = section({
  user: name,
  count: quantity.whole(1, MAX_JOBS).default(1),
  at: quantity.moment.default(0),
  every: quantity.span.optional(),
  rate: quantity.rate.optional(),
  until: quantity.moment.optional(),
  runs_for: runTimes,
  stops_in: quantity.moment.default(0),
  uses_memory: quantity.mebibytes.optional(),
  cpus: quantity.whole(1, 100_000).default(1),
  memory: quantity.mebibytes.optional(),
  disk: quantity.kibibytes.optional(),
  gpus: quantity.whole(0, 1000).optional(),
  attributes,
  submit: text.optional(),
});

const order = section({
  at: quantity.moment,
  drain: name.optional(),
  cap: name.optional(),
  quarantine: name.optional(),
  lift: name.optional(),
  freeze: name.optional(),
  for: quantity.span.optional(),
  speed: quantity.oneOf("graceful", "quick", "fast").optional(),
  start: z.union([text, z.boolean().transform(String)], "write an expression").optional(),
  resume: quantity.flag.optional(),
  cpus: quantity.cores.optional(),
  requeue: quantity.flag.optional(),
});

/** The form of a scenario file. Each message is the cure, but that of an unknown key lists the known ones. */
export const scenarioFile = section({
  title: text.optional(),
  duration: quantity.span,
  tick: quantity.span.optional(),
  seed: quantity.whole(0, 2 ** 32 - 1).default(1),
  config: text.optional(),
  compare: named(z.string(), text.nullable()).optional(),
  machines: list(machines),
  users: named(name, user).optional(),
  arrivals: list(arrival),
  orders: z.array(order, "write a list, with a dash before each entry").default([]),
});

export type ScenarioFile = z.output<typeof scenarioFile>;
