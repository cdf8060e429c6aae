import { type Expr, type Field, parseExpr, referencesOf, toField } from "../classad/index.ts";
import { plainExpression } from "../text.ts";

type Scope = "my" | "target" | "bare";

/** Curly quotes and odd spaces mean nothing in an expression, so to mend them is no guess. */
export function parseUserExpr(text: string): Expr {
  return parseExpr(plainExpression(text));
}

export function parseField(text: string): Field {
  return toField(parseUserExpr(text));
}

/** The attributes that an expression names, in lower case. */
export function namesIn(text: string, scopes: readonly Scope[] = ["my", "target", "bare"]): Set<string> {
  const references = referencesOf(parseUserExpr(text));
  return new Set(scopes.flatMap((scope) => references[scope]));
}

/** The expression, in parentheses if it binds more loosely than the operator that it will stand beside. */
export function operand(text: string, beside: "&&" | "||"): string {
  const expr = parseUserExpr(text);
  const isLooser =
    expr.kind === "conditional" ||
    (expr.kind === "binary" && expr.operator === "?:") ||
    (expr.kind === "logical" && expr.operator === "||" && beside === "&&");
  return isLooser ? `(${text})` : text;
}
