import { compareIgnoringCase } from "./bytes.ts";
import { keyOf } from "./cache.ts";
import { fromNumber, type Scalar, wrapInteger } from "./scalar.ts";

/** "old" is the syntax of submit files, configuration and command lines. The two differ mainly in string escapes. */
export type Syntax = "old" | "new";

export type UnaryOperator = "-" | "+" | "!" | "~";
export type LogicalOperator = "&&" | "||";
export type BinaryOperator = Exclude<keyof typeof PRECEDENCE, LogicalOperator>;

export type Entry = readonly [name: string, expr: Expr];

export type Expr =
  | { readonly kind: "literal"; readonly value: Scalar }
  /** `prefix` is the scope as written, with its dot: "", "MY.", "target." or ".". */
  | { readonly kind: "attribute"; readonly scope: AttributeScope; readonly prefix: string; readonly name: string }
  | { readonly kind: "select"; readonly base: Expr; readonly name: string }
  | { readonly kind: "index"; readonly base: Expr; readonly index: Expr }
  | { readonly kind: "unary"; readonly operator: UnaryOperator; readonly operand: Expr }
  | { readonly kind: "binary"; readonly operator: BinaryOperator; readonly left: Expr; readonly right: Expr }
  /** Flat, since generated lists of alternatives run to thousands of terms. */
  | { readonly kind: "logical"; readonly operator: LogicalOperator; readonly operands: readonly Expr[] }
  | { readonly kind: "conditional"; readonly condition: Expr; readonly ifTrue: Expr; readonly ifFalse: Expr }
  | { readonly kind: "parentheses"; readonly inner: Expr }
  | { readonly kind: "call"; readonly name: string; readonly args: readonly Expr[] }
  | { readonly kind: "list"; readonly items: readonly Expr[] }
  | { readonly kind: "record"; readonly entries: readonly Entry[] };

type AttributeScope = "bare" | "my" | "target" | "root";
export type ExprOf<Kind extends Expr["kind"]> = Extract<Expr, { kind: Kind }>;

/** A greater number binds more tightly. */
export const PRECEDENCE = {
  "||": 1,
  "&&": 2,
  "|": 3,
  "^": 4,
  "&": 5,
  "==": 6,
  "!=": 6,
  "=?=": 6,
  "=!=": 6,
  "<": 7,
  "<=": 7,
  ">": 7,
  ">=": 7,
  "<<": 8,
  ">>": 8,
  ">>>": 8,
  "+": 9,
  "-": 9,
  "*": 10,
  "/": 10,
  "%": 10,
  // Tighter even than a prefix operator.
  "?:": 12,
} as const;

const TRUE: Expr = { kind: "literal", value: true };
const FALSE: Expr = { kind: "literal", value: false };

/** A scalar, a list or an ad. */
export type Printable = Scalar | { readonly items: readonly Expr[] } | { entries(): Iterable<Entry> };

/** The expression that stands for a value. A number with a fraction is taken as a real. */
export function literal(value: Printable): Expr {
  if (typeof value === "boolean") return value ? TRUE : FALSE;
  if (typeof value === "number") return { kind: "literal", value: fromNumber(value) };
  if (typeof value === "bigint") return { kind: "literal", value: wrapInteger(value) };
  if (typeof value === "object" && "items" in value) return { kind: "list", items: value.items };
  if (typeof value === "object" && "entries" in value) return recordOf(value.entries());
  return { kind: "literal", value };
}

/** A name keeps its first spelling and its last value. The order is HTCondor's: by length, then by alphabet. */
export function recordOf(entries: Iterable<Entry>): ExprOf<"record"> {
  const byKey = new Map<string, Entry>();
  for (const [name, expr] of entries) byKey.set(keyOf(name), [byKey.get(keyOf(name))?.[0] ?? name, expr]);
  const ordered = [...byKey.values()].sort(([a], [b]) => a.length - b.length || compareIgnoringCase(a, b));
  return { kind: "record", entries: ordered };
}

export function childrenOf(expr: Expr): readonly Expr[] {
  switch (expr.kind) {
    case "literal":
    case "attribute":
      return [];
    case "select":
      return [expr.base];
    case "index":
      return [expr.base, expr.index];
    case "unary":
      return [expr.operand];
    case "binary":
      return [expr.left, expr.right];
    case "logical":
      return expr.operands;
    case "conditional":
      return [expr.condition, expr.ifTrue, expr.ifFalse];
    case "parentheses":
      return [expr.inner];
    case "call":
      return expr.args;
    case "list":
      return expr.items;
    case "record":
      return expr.entries.map(([, value]) => value);
  }
}

export function withoutParentheses(expr: Expr): Expr {
  return expr.kind === "parentheses" ? withoutParentheses(expr.inner) : expr;
}

/** The clauses that `&&` joins at the top of an expression, without their parentheses. */
export function conjuncts(expr: Expr): Expr[] {
  const bare = withoutParentheses(expr);
  return bare.kind === "logical" && bare.operator === "&&" ? bare.operands.flatMap(conjuncts) : [bare];
}
