import {
  ClassAd,
  type Environment,
  type Expr,
  ListValue,
  printExpr,
  Real,
  stepsSpent,
  type Value,
} from "../languages/classad/index.ts";
import type { AttributeValue } from "../protocol/http/index.ts";

/** An ad can refer to itself. */
const MAX_DEPTH = 8;
const MAX_VALUES = 10_000;
/** For all the expressions of one ad, which its owner wrote and the manager works out. */
const MAX_STEPS = 500_000;
const MAX_CHARACTERS = 1_000_000;

/** The names in an `attributes` parameter; undefined for all. */
export function namesIn(attributes = ""): string[] | undefined {
  const names = attributes.split(/[\s,]+/).filter(Boolean);
  return names.includes("*") ? undefined : [...new Map(names.map((name) => [name.toLowerCase(), name])).values()];
}

/** Under the names as they were asked for. */
export function attributesOf(
  ad: ClassAd,
  names: readonly string[] | undefined,
  env: Environment,
): Record<string, AttributeValue> {
  const lastStep = stepsSpent() + MAX_STEPS;
  let [valuesLeft, charactersLeft] = [MAX_VALUES, MAX_CHARACTERS];
  const workedOut = (find: () => Value, depth: number): AttributeValue => {
    if (stepsSpent() > lastStep || charactersLeft < 0) return null;
    const value = find();
    if (typeof value === "string") charactersLeft -= value.length;
    return jsonOf(value, depth, workedOut);
  };
  const asWritten: typeof workedOut = (find, depth) => jsonOf(find(), depth, asWritten);
  const jsonOf = (value: Value, depth: number, partOf: typeof workedOut): AttributeValue => {
    if (typeof value === "string" || typeof value === "boolean" || typeof value === "number") return value;
    if (typeof value === "bigint") return Number(value);
    if (value instanceof Real) return Number.isFinite(value.value) ? value.value : null;
    if (depth > MAX_DEPTH || valuesLeft-- <= 0) return null;
    if (value instanceof ListValue) return value.values().map((item) => partOf(() => item, depth + 1));
    if (!(value instanceof ClassAd)) return null;
    const members = Object.keys(value.toRecord());
    return Object.fromEntries(
      members.map((name) => [name, partOf(() => value.evaluate(name, undefined, env), depth + 1)]),
    );
  };
  const entries = (names ?? Object.keys(ad.toRecord())).flatMap((name): [string, AttributeValue][] => {
    const expr = ad.get(name);
    if (!expr) return [];
    const find = (): Value => ad.evaluate(name, undefined, env);
    return [
      [name, isConstant(expr) ? asWritten(find, 0) : { expr: printExpr(expr, "old"), value: workedOut(find, 0) }],
    ];
  });
  return Object.fromEntries(entries);
}

function isConstant(expr: Expr): boolean {
  if (expr.kind === "list") return expr.items.every(isConstant);
  if (expr.kind === "record") return expr.entries.every(([, member]) => isConstant(member));
  return expr.kind === "literal" || (expr.kind === "unary" && expr.operand.kind === "literal");
}

export function finiteIn(ad: ClassAd, name: string): number | undefined {
  const value = ad.number(name);
  return Number.isFinite(value) ? value : undefined;
}
