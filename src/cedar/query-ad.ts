import { type ClassAd, ListValue, printExpr } from "../languages/classad/index.ts";

/** What the query ads of all commands have in common. In a query of several types, a type's own terms come first. */
export function constraintOf(query: ClassAd, attribute = "Requirements"): string | undefined {
  const expr = query.get(attribute);
  return expr && printExpr(expr);
}

/** Clients give it as a list, or as text with any separator. */
export function projectionOf(query: ClassAd, attribute = "Projection"): string[] | undefined {
  const given = query.evaluate(attribute);
  const texts = given instanceof ListValue ? [...given.values()] : [given];
  const names = texts.flatMap((text) => (typeof text === "string" ? (text.match(/[^\s,]+/g) ?? []) : []));
  return names.length > 0 ? names : undefined;
}

export function limitOf(query: ClassAd, attribute = "LimitResults"): number | undefined {
  const limit = query.number(attribute) ?? 0;
  return limit >= 1 && limit <= Number.MAX_SAFE_INTEGER ? Math.floor(limit) : undefined;
}
