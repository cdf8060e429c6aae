// The evaluation rules at their plainest, to check the compiler against: a tree walk with every integer a bigint and
// every real a number. It knows scalars only, and ads without cycles.
import { type ClassAd, ERROR, type Expr, Real, type Value } from "../../../src/languages/classad/index.ts";

type Plain = bigint | number | boolean | string | undefined | typeof ERROR;

export function toPlain(value: Value): Plain {
  return typeof value === "number" ? BigInt(value) : value instanceof Real ? value.value : (value as Plain);
}

export function walk(expr: Expr, my: ClassAd, target: ClassAd): Plain {
  const here = (inner: Expr): Plain => walk(inner, my, target);
  switch (expr.kind) {
    case "literal":
      return toPlain(expr.value);
    case "parentheses":
      return here(expr.inner);
    case "attribute": {
      const mine = expr.scope === "target" ? undefined : my.get(expr.name);
      const theirs = expr.scope === "my" ? undefined : target.get(expr.name);
      return mine ? here(mine) : theirs && walk(theirs, target, my);
    }
    case "unary":
      return unary(expr.operator, here(expr.operand));
    case "binary":
      return binary(expr.operator, here(expr.left), here(expr.right));
    case "logical":
      return expr.operands.map((operand) => truth(here(operand))).reduce(expr.operator === "&&" ? and : or);
    case "conditional": {
      const condition = truth(here(expr.condition));
      return typeof condition === "boolean" ? here(condition ? expr.ifTrue : expr.ifFalse) : condition;
    }
    default:
      throw new Error(`no plain evaluation of ${expr.kind}`);
  }
}

function truth(value: Plain): Plain {
  if (value === undefined) return undefined;
  return value === ERROR || typeof value === "string" ? ERROR : Number(value) !== 0;
}

function and(a: Plain, b: Plain): Plain {
  return a === false || a === ERROR ? a : a === undefined && b === true ? undefined : b;
}

function or(a: Plain, b: Plain): Plain {
  return a === true || a === ERROR ? a : a === undefined && b === false ? undefined : b;
}

function unary(operator: string, value: Plain): Plain {
  if (value === undefined) return undefined;
  if (operator === "!") return truth(value) === ERROR ? ERROR : !truth(value);
  if (typeof value === "bigint")
    return BigInt.asIntN(64, operator === "-" ? -value : operator === "~" ? ~value : value);
  return typeof value !== "number" || operator === "~" ? ERROR : operator === "-" ? -value : value;
}

function binary(operator: string, a: Plain, b: Plain): Plain {
  if (operator === "?:") return a ?? b;
  if (operator === "=?=" || operator === "=!=") return (a === b) === (operator === "=?=");
  if (a === ERROR || b === ERROR) return ERROR;
  if (a === undefined || b === undefined) return undefined;
  if (typeof a === "string" || typeof b === "string") {
    if (typeof a !== "string" || typeof b !== "string") return ERROR;
    return comparisons(a.toLowerCase(), b.toLowerCase())[operator] ?? ERROR;
  }
  if (typeof a === "number" || typeof b === "number") {
    const [x, y] = [Number(a), Number(b)];
    const result = { ...comparisons(x, y), "+": x + y, "-": x - y, "*": x * y, "/": x / y }[operator] ?? ERROR;
    return result === Number.POSITIVE_INFINITY ? ERROR : result;
  }
  const [x, y] = [BigInt(a), BigInt(b)];
  const results: Record<string, Plain> = {
    ...comparisons(x, y),
    "+": x + y,
    "-": x - y,
    "*": x * y,
    ...(y !== 0n && { "/": x / y, "%": x % y }),
    ...(a === x && b === y && { "&": x & y, "|": x | y, "^": x ^ y, "<<": x << (y & 63n) }),
  };
  const result = results[operator] ?? ERROR;
  return typeof result === "bigint" ? BigInt.asIntN(64, result) : result;
}

function comparisons<Operand>(x: Operand, y: Operand): Record<string, boolean> {
  return { "<": x < y, "<=": x <= y, ">": x > y, ">=": x >= y, "==": x === y, "!=": x !== y };
}
