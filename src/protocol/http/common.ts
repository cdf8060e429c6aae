// The schemas in this folder validate the HTTP API, and openapi.json is made from them. Clients import only their types.
import { z } from "zod";

export const API_ROOT = "/api/v1";

export const time = z.string().meta({ format: "date-time" });
export const givenTime = z.iso.datetime({ offset: true });
export const constraint = z.string().min(1).describe("A ClassAd expression, which must be true");
export const reason = z.string().max(4096);

/** What every answer with a status of 400 or more holds. */
export const errorBody = z
  .object({
    error: z.object({
      code: z.string().describe("A stable name in kebab case"),
      problem: z.string(),
      cure: z.string().optional(),
    }),
  })
  .meta({ id: "Error" });

/** `null` is ClassAd's `undefined`. An attribute that is no constant has its text, and its value in its own ad. */
export type AttributeValue =
  | null
  | boolean
  | number
  | string
  | AttributeValue[]
  | { expr: string; value: AttributeValue }
  | { [name: string]: AttributeValue };

export const attributes = z
  .record(z.string(), z.unknown())
  .describe(
    'The attributes that were asked for and exist. One that is no constant is {"expr": TEXT, "value": VALUE}.',
  ) as z.ZodType<Record<string, AttributeValue>>;

export const projection = z.strictObject({
  attributes: z.string().optional().describe("The ad's attributes to include, with commas between them, or * for all"),
});

export const paging = z.strictObject({
  limit: z.coerce.number().int().min(1).max(1000).default(100),
  after: z.string().max(1024).optional().describe("The `next` of the page before"),
});

export const listQuery = paging.extend({ constraint: constraint.optional(), ...projection.shape });

export const flag = z.stringbool({ truthy: ["true"], falsy: ["false"] });

export interface Page<Item> {
  items: Item[];
  next: string | null;
}

export function pageOf<Item>(item: z.ZodType<Item>): z.ZodType<Page<Item>> {
  const next = z
    .string()
    .nullable()
    .describe("Null on the last page. Any other is full, unless a long search was cut short.");
  return z.object({ items: z.array(item), next });
}

export type ErrorBody = z.infer<typeof errorBody>;
export type ListQuery = Partial<z.infer<typeof listQuery>>;
