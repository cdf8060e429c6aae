import { type Expr, withoutParentheses } from "../../languages/classad/index.ts";

/** Job ids, of which a missing part may be anything. */
export interface IdPattern {
  readonly cluster?: number;
  readonly proc?: number;
}

const ANY_JOB: readonly IdPattern[] = [{}];
const MAX_PATTERNS = 1000;

/** Each job that the constraint is true of fits one of these, going by its tests of `ClusterId` and `ProcId`. */
export function idsPinnedBy(constraint: Expr): readonly IdPattern[] {
  const expr = withoutParentheses(constraint);
  if (expr.kind === "binary" && (expr.operator === "==" || expr.operator === "=?="))
    return [patternOf(expr.left, expr.right) ?? patternOf(expr.right, expr.left) ?? {}];
  if (expr.kind !== "logical") return ANY_JOB;
  const parts = expr.operands.map(idsPinnedBy);
  if (expr.operator === "&&") return parts.reduce(intersection);
  const union = parts.flat();
  return union.length > MAX_PATTERNS ? ANY_JOB : union;
}

function patternOf(left: Expr, right: Expr): IdPattern | undefined {
  const [attribute, number] = [withoutParentheses(left), withoutParentheses(right)];
  if (attribute.kind !== "attribute" || (attribute.scope !== "bare" && attribute.scope !== "my")) return undefined;
  if (number.kind !== "literal" || typeof number.value !== "number") return undefined;
  const name = attribute.name.toLowerCase();
  if (name === "clusterid") return { cluster: number.value };
  return name === "procid" ? { proc: number.value } : undefined;
}

/** May be wider than the true one: where two patterns disagree, either is kept. */
function intersection(some: readonly IdPattern[], others: readonly IdPattern[]): readonly IdPattern[] {
  if (some.length * others.length > MAX_PATTERNS) return some;
  return some.flatMap((one) => others.map((other) => ({ ...other, ...one })));
}
