import { keyOf } from "./cache.ts";
import type { ClassAd } from "./classad.ts";
import { isImplicit } from "./compiler.ts";
import type { Expr, ExprOf } from "./expr.ts";

/** NaN, among the inputs or as the result, stands for anything but a safe integer. Only `evaluate` can then tell. */
export type Formula = (inputs: readonly number[]) => number;

/** What a formula takes for an attribute. */
export function inputFrom(ad: ClassAd, name: string): number {
  const stored = ad.findName(name);
  return typeof stored === "number" ? stored : Number.NaN;
}

/**
 * An expression of `my` as plain arithmetic on the target's attributes, which is several times as quick as evaluating it.
 * None if it is more than that, or if `placeOf` has no place among the inputs for an attribute.
 */
export function formulaOf(whole: Expr, my: ClassAd, placeOf: (key: string) => number | undefined): Formula | undefined {
  const ofAttribute = ({ scope, name }: ExprOf<"attribute">): Formula | undefined => {
    const key = keyOf(name);
    if (scope !== "target" && my.has(name)) return constant(inputFrom(my, name));
    const place = scope === "target" || (scope === "bare" && !isImplicit(key)) ? placeOf(key) : undefined;
    return place === undefined ? undefined : (inputs) => inputs[place] ?? Number.NaN;
  };
  const of = (expr: Expr): Formula | undefined => {
    switch (expr.kind) {
      case "literal":
        return constant(expr.value);
      case "attribute":
        return ofAttribute(expr);
      case "parentheses":
        return of(expr.inner);
      case "unary":
        return expr.operator === "-" ? combined("-", constant(0), of(expr.operand)) : undefined;
      case "binary":
        return combined(expr.operator, of(expr.left), of(expr.right));
      default:
        return undefined;
    }
  };
  return of(whole);
}

function constant(value: unknown): Formula | undefined {
  return typeof value === "number" && !Number.isNaN(value) ? () => value : undefined;
}

function combined(operator: string, left: Formula | undefined, right: Formula | undefined): Formula | undefined {
  if (!left || !right) return undefined;
  switch (operator) {
    case "+":
      return (inputs) => safe(left(inputs) + right(inputs));
    case "-":
      return (inputs) => safe(left(inputs) - right(inputs));
    case "*":
      return (inputs) => safe(left(inputs) * right(inputs));
    case "/":
      return (inputs) => safe(Math.trunc(left(inputs) / right(inputs)));
    default:
      return undefined;
  }
}

function safe(result: number): number {
  return Math.abs(result) <= Number.MAX_SAFE_INTEGER ? result : Number.NaN;
}
