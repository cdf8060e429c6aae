import { UserError } from "../../base/errors.ts";
import {
  type ClassAd,
  type Environment,
  type Expr,
  evaluate,
  isTrue,
  parseExpr,
  referencesOf,
} from "../../languages/classad/index.ts";
import { plainExpression } from "../../languages/text.ts";

/** The attributes to ask the pool for; undefined stands for whole ads. */
export type Projection = readonly string[] | undefined;

/** Parses an expression from the command line. `role` names it in the message, as in "the constraint". */
export function parseGiven(text: string, role: string): Expr {
  try {
    return parseExpr(text);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    const { complaint } = error;
    const hasOddCharacters = plainExpression(text) !== text;
    throw new UserError({
      code: complaint.code,
      problem: `parse error in ${role}: ${complaint.problem}`,
      cure: hasOddCharacters ? "type it again with straight quotes and plain spaces" : complaint.cure,
    });
  }
}

/** Each part is parsed by itself, since `a) || (b` would otherwise escape its parentheses and widen the whole. */
export function allOf(constraints: readonly (string | undefined)[]): string | undefined {
  const parts = constraints.filter((part) => part !== undefined);
  for (const part of parts) parseGiven(part, "the constraint");
  return parts.length > 1 ? parts.map((part) => `(${part})`).join(" && ") : parts[0];
}

/** Tests ads that come from a file as the pool would test its own. */
export function satisfies(constraint: string | undefined, environment: Environment): (ad: ClassAd) => boolean {
  if (constraint === undefined) return () => true;
  const expr = parseExpr(constraint);
  return (ad) => isTrue(evaluate(expr, ad, undefined, environment));
}

export function projectionOf(expr: Expr): Projection {
  const { my, bare, opaque } = referencesOf(expr);
  return opaque ? undefined : [...my, ...bare];
}

export function unionOf(projections: readonly Projection[]): string[] | undefined {
  if (projections.includes(undefined)) return undefined;
  return [...new Set(projections.flatMap((projection) => projection ?? []))];
}
