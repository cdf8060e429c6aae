import { unlessMistaken } from "../../../base/errors.ts";
import { isExpr } from "../attributes.ts";
import { keyOf, TextCache } from "../cache.ts";
import { childrenOf, ERROR, type Expr, isInteger, isTrue, literal, Real, toNumber, truncate } from "../expr.ts";
import { BINARY, isComposite, type Operation } from "../operators.ts";
import {
  type Code,
  ComputedList,
  type Datum,
  List,
  MAX_NESTING,
  type Program,
  run,
  Scope,
  spend,
  spendOnPrinting,
} from "../runtime.ts";
import { parseNested, printExpr } from "../syntax.ts";
import {
  type Builtin,
  type Builtins,
  convertToNumber,
  convertToString,
  eager,
  MANY,
  strict,
  TYPE_FUNCTIONS,
} from "./builtin.ts";
import { JOB_FUNCTIONS } from "./jobs.ts";
import {
  matches,
  patternOf,
  REGEXP_FUNCTIONS,
  STRING_FUNCTIONS,
  STRING_LIST_FUNCTIONS,
  VERSION_FUNCTIONS,
} from "./strings.ts";
import { TIME_FUNCTIONS } from "./times.ts";

const COMPARISONS = new Map<Datum, Operation>([
  ["<", BINARY["<"]],
  ["<=", BINARY["<="]],
  ["==", BINARY["=="]],
  ["!=", BINARY["!="]],
  [">", BINARY[">"]],
  [">=", BINARY[">="]],
  ["is", BINARY["=?="]],
  ["isnt", BINARY["=!="]],
]);

/** A function of a list's numbers. Undefined items are skipped. */
function summary(summarize: (numbers: Datum[]) => Datum): Builtin {
  const builtin = strict(1, 1, ([list]) => {
    if (!(list instanceof List)) return ERROR;
    const numbers = list.values().filter((item) => item !== undefined);
    return numbers.every((item) => toNumber(item) !== undefined) ? summarize(numbers) : ERROR;
  });
  return { ...builtin, pure: true };
}

function sum(numbers: Datum[]): Datum {
  return numbers.length === 0 ? 0 : numbers.reduce((total, item) => BINARY["+"](total, item));
}

function extreme(beats: Operation): Builtin {
  return summary((numbers) => {
    const best = numbers.reduce((leader, item) => (beats(item, leader) === true ? item : leader), numbers[0]);
    if (numbers.some((item) => item instanceof Real)) return new Real(toNumber(best) ?? 0);
    return typeof best === "boolean" && numbers.length > 1 ? Number(best) : best;
  });
}

function contains(list: Datum, wanted: Datum, matches: Operation): Datum {
  if (!(list instanceof List) || isComposite(wanted)) return ERROR;
  for (let index = 0; index < list.length; index++) {
    if (matches(list.at(index), wanted) === true) return true;
  }
  return false;
}

/** `decisive` is the outcome of one comparison that settles the whole. */
function compareEach(decisive: boolean): Builtin {
  return eager(3, 3, ([operator, list, other]) => {
    if (operator === undefined) return undefined;
    const comparison = COMPARISONS.get(operator);
    if (!comparison) return ERROR;
    if (!(list instanceof List)) return list === undefined ? undefined : ERROR;
    for (let index = 0; index < list.length; index++) {
      const outcome = comparison(list.at(index), other);
      if (outcome === ERROR) return ERROR;
      if ((outcome === true) === decisive) return decisive;
    }
    return !decisive;
  });
}

const LIST_FUNCTIONS: Builtins = {
  sum: summary(sum),
  avg: summary((numbers) => (numbers.length === 0 ? 0 : BINARY["/"](sum(numbers), new Real(numbers.length)))),
  min: extreme(BINARY["<"]),
  max: extreme(BINARY[">"]),
  member: strict(2, 2, ([wanted, list]) => contains(list, wanted, BINARY["=="])),
  identicalmember: eager(2, 2, ([wanted, list]) =>
    list === undefined ? undefined : contains(list, wanted, BINARY["=?="]),
  ),
  anycompare: compareEach(true),
  allcompare: compareEach(false),
};

function rounding(round: (real: number) => number): Builtin {
  return eager(1, 1, ([value]) => {
    if (isInteger(value)) return value;
    const number = convertToNumber(value);
    return number === undefined ? ERROR : truncate(round(number));
  });
}

function roundHalfToEven(real: number): number {
  const rounded = Math.round(real);
  return rounded - real === 0.5 && rounded % 2 !== 0 ? rounded - 1 : rounded;
}

function power([base, exponent]: Datum[]): Datum {
  const x = convertToNumber(base);
  const y = convertToNumber(exponent);
  if (x === undefined || y === undefined) return ERROR;
  const result = x === 1 ? 1 : x ** y;
  return isInteger(base) && isInteger(exponent) && y >= 0 ? truncate(Math.round(result)) : new Real(result);
}

function quantize([value, steps]: Datum[]): Datum {
  const wanted = convertToNumber(value);
  if (wanted === undefined) return ERROR;
  if (!(steps instanceof List)) return roundUpToMultiple(value, wanted, steps);
  let step: Datum;
  for (let index = 0; index < steps.length; index++) {
    step = steps.at(index);
    const size = convertToNumber(step);
    if (size === undefined) return ERROR;
    if (size >= wanted) return step;
  }
  return steps.length === 0 ? value : roundUpToMultiple(value, wanted, step);
}

function roundUpToMultiple(value: Datum, wanted: number, step: Datum): Datum {
  const size = convertToNumber(step);
  if (size === undefined) return ERROR;
  if (Math.abs(size) < 1e-8) return value;
  if (!isInteger(value) || !isInteger(step)) return new Real(Math.ceil(wanted / size) * size);
  return BINARY["*"](BINARY["/"](BINARY["+"](value, BINARY["-"](step, 1)), step), step);
}

function random(values: Datum[], { environment }: Scope): Datum {
  const bound = values.length === 0 ? new Real(1) : values[0];
  const limit = toNumber(bound);
  if (limit === undefined || typeof bound === "boolean" || !(limit > 0)) return ERROR;
  const drawn = environment.random() * limit;
  return bound instanceof Real ? new Real(drawn) : truncate(drawn);
}

const NUMBER_FUNCTIONS: Builtins = {
  floor: rounding(Math.floor),
  ceiling: rounding(Math.ceil),
  ceil: rounding(Math.ceil),
  round: rounding(roundHalfToEven),
  pow: eager(2, 2, power),
  quantize: { ...eager(2, 2, quantize), pure: true },
  random: { ...eager(0, 1, random), volatileBelow: MANY },
};

const PARSE_STEPS = 200;
const PARSE_STEPS_PER_CHARACTER = 40;
/** `eval()` may be called deep in an evaluation, when little of the stack is left for parsing. */
const MAX_EVAL_NESTING = 100;
const NAME_STEPS = 20;

const evaluable = new TextCache(
  (text) => unlessMistaken(() => parseNested(text, "new", MAX_NESTING - MAX_EVAL_NESTING)) ?? literal(ERROR),
  1 << 18,
);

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
  const bare = start.fallsThrough ? [start, start.target] : [start];
  const homes = { bare, my: [start], target: [start.target], root: [start.root] }[expr.scope];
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
      ad instanceof Scope ? run(program, ad.asContext()) : ad === undefined ? undefined : ERROR;
    return conclude(list.values().map(resultIn));
  });
}

const REFLECTION_FUNCTIONS: Builtins = {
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

const BUILTINS: Builtins = {
  ...TYPE_FUNCTIONS,
  ...NUMBER_FUNCTIONS,
  ...LIST_FUNCTIONS,
  ...STRING_FUNCTIONS,
  ...STRING_LIST_FUNCTIONS,
  ...REGEXP_FUNCTIONS,
  ...VERSION_FUNCTIONS,
  ...TIME_FUNCTIONS,
  ...REFLECTION_FUNCTIONS,
  ...JOB_FUNCTIONS,
};

export function findBuiltin(name: string): Builtin | undefined {
  const key = keyOf(name);
  const builtin = Object.hasOwn(BUILTINS, key) ? BUILTINS[key] : undefined;
  return (builtin?.spelling ?? name) === name ? builtin : undefined;
}
