import { UserError } from "../../../base/errors.ts";
import { isExpr } from "../attributes.ts";
import { TextCache } from "../cache.ts";
import { childrenOf, type Expr, literal } from "../expr.ts";
import { MAX_NESTING, spend, spendOnPrinting } from "../limits.ts";
import { keyOf } from "../names.ts";
import { parseNested } from "../parser.ts";
import { printExpr } from "../printer.ts";
import { type Code, ComputedList, type Datum, List, type Program, run, Scope } from "../runtime.ts";
import { ERROR, isTrue } from "../scalar.ts";
import type { Builtin, Builtins } from "./builtin.ts";
import { matches, patternOf } from "./regexps.ts";
import { convertToString } from "./types.ts";

const PARSE_STEPS = 200;
const PARSE_STEPS_PER_CHARACTER = 40;
/** `eval()` may be called deep in an evaluation, when little of the stack is left for parsing. */
const MAX_EVAL_NESTING = 100;
const NAME_STEPS = 20;

const evaluable = new TextCache((text) => {
  try {
    return parseNested(text, "new", MAX_NESTING - MAX_EVAL_NESTING);
  } catch (error) {
    if (error instanceof UserError) return literal(ERROR);
    throw error;
  }
}, 1 << 18);

/** A function that needs its first argument as written. */
function unevaluated(
  least: number,
  most: number,
  compile: (first: Program, second: Code | undefined, programOf: (expr: Expr) => Program) => Code,
): Builtin {
  return {
    least,
    most,
    compile: ([first, second], programOf) => (first ? compile(first, second?.code, programOf) : () => ERROR),
  };
}

/** The expression that a reference leads to. */
function definitionOf(expr: Expr, start: Scope): Expr | undefined {
  if (expr.kind !== "attribute") return undefined;
  const homes = { bare: [start, start.target], my: [start], target: [start.target], root: [start.root] }[expr.scope];
  for (const home of homes) {
    for (let scope = home; scope; scope = scope.outer) {
      spend(2);
      const stored = scope.ad.find(keyOf(expr.name));
      if (stored !== undefined) return isExpr(stored) ? stored : literal(stored);
    }
  }
  return undefined;
}

function unparse(expr: Expr, scope: Scope): Datum {
  if (expr.kind !== "attribute" && expr.kind !== "select") return ERROR;
  const definition = expr.kind === "attribute" && expr.scope === "bare" ? scope.ad.get(expr.name) : undefined;
  if (!definition) return "";
  spendOnPrinting(definition);
  return printExpr(definition, "new");
}

/** The names that `start` needs from outside its ad, directly or through other attributes. */
function unresolvedNames(start: Expr, { ad }: Scope): string[] {
  const missing = new Map<string, string>();
  const followed = new Set<string>();
  const pending = [start];
  for (let expr = pending.pop(); expr; expr = pending.pop()) {
    spend(NAME_STEPS);
    const reference = expr.kind === "select" ? expr.base : expr;
    if (reference.kind !== "attribute") {
      for (const child of childrenOf(expr)) pending.push(child);
      continue;
    }
    const key = keyOf(reference.name);
    const definition = reference.scope === "target" ? undefined : ad.get(key);
    if (definition && !followed.has(key)) pending.push(definition);
    if (definition) followed.add(key);
    else if (key !== "currenttime") {
      const name = expr.kind === "select" ? `${reference.name}.${expr.name}` : reference.name;
      spend(NAME_STEPS + name.length);
      missing.set(keyOf(reference.scope === "target" ? `target.${name}` : name), name);
    }
  }
  return [...missing].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, name]) => name);
}

function unresolved(expr: Expr, patternCode: Code | undefined, scope: Scope): Datum {
  if (expr.kind !== "attribute") return ERROR;
  const definition = scope.ad.get(expr.name);
  if (!definition) return undefined;
  const names = unresolvedNames(definition, scope);
  if (!patternCode) return names.join(",");
  const pattern = patternOf(patternCode(scope), "i");
  return pattern ? names.some((name) => matches(pattern, name)) : ERROR;
}

/** A reference as the first argument stands for the expression that it leads to. */
function inEachContext(ifUndefined: Datum, conclude: (results: Datum[]) => Datum): Builtin {
  return unevaluated(2, 2, (first, contexts, programOf) => (scope) => {
    const list = contexts?.(scope);
    if (!(list instanceof List)) return list === undefined ? ifUndefined : ERROR;
    const definition = definitionOf(first.expr, scope);
    const program = definition ? programOf(definition) : first;
    const resultIn = (ad: Datum): Datum =>
      ad instanceof Scope ? run(program, ad) : ad === undefined ? undefined : ERROR;
    return conclude(list.values().map(resultIn));
  });
}

export const REFLECTION_FUNCTIONS: Builtins = {
  eval: {
    ...unevaluated(1, 1, ({ code }, _, programOf) => (scope) => {
      const value = code(scope);
      if (value === undefined || value === ERROR) return ERROR;
      const text = convertToString(value);
      spend(PARSE_STEPS + text.length * PARSE_STEPS_PER_CHARACTER);
      return run(programOf(evaluable.get(text)), scope);
    }),
    opaque: true,
  },
  unparse: unevaluated(
    1,
    1,
    ({ expr }) =>
      (scope) =>
        unparse(expr, scope),
  ),
  unresolved: unevaluated(
    1,
    2,
    ({ expr }, pattern) =>
      (scope) =>
        unresolved(expr, pattern, scope),
  ),
  debug: unevaluated(1, 1, ({ code, expr }) => (scope) => {
    const value = code(scope);
    const shown = [expr, literal(value)];
    shown.forEach(spendOnPrinting);
    scope.environment.trace?.(shown.map((part) => printExpr(part)).join(" --> "));
    return value;
  }),
  evalineachcontext: inEachContext(undefined, (results) => new ComputedList(results)),
  countmatches: inEachContext(0, (results) => results.filter(isTrue).length),
};
