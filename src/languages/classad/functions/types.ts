import { lowerAscii } from "../bytes.ts";
import { literal } from "../expr.ts";
import { spendOnPrinting } from "../limits.ts";
import { printExpr } from "../printer.ts";
import { parseRealPrefix } from "../reals.ts";
import { type Datum, List, Scope } from "../runtime.ts";
import { AbsoluteTime, ERROR, isInteger, Real, RelativeTime, toBoolean, toNumber, truncate } from "../scalar.ts";
import { formatAbsoluteTime, formatRelativeTime } from "../time.ts";
import { type Builtin, type Builtins, choose, strict } from "./builtin.ts";

/** As `real()` converts. */
export function convertToNumber(value: Datum): number | undefined {
  if (typeof value === "string") return parseRealPrefix(value);
  return value instanceof AbsoluteTime || value instanceof RelativeTime ? value.seconds : toNumber(value);
}

/** As `string()` converts. */
export function convertToString(value: Datum): string {
  if (typeof value === "string") return value;
  if (value instanceof AbsoluteTime) return formatAbsoluteTime(value);
  if (value instanceof RelativeTime) return formatRelativeTime(new RelativeTime(Math.trunc(value.seconds)));
  const expr = literal(value);
  spendOnPrinting(expr);
  return printExpr(expr, "new");
}

function predicate(holds: (value: Datum) => boolean): Builtin {
  return {
    least: 1,
    most: 1,
    compile:
      ([arg]) =>
      (scope) =>
        holds(arg?.code(scope)),
  };
}

function convertToBoolean(value: Datum): Datum {
  if (typeof value === "string") {
    const word = lowerAscii(value);
    return word === "true" ? true : word === "false" ? false : undefined;
  }
  return value instanceof RelativeTime ? value.seconds !== 0 : (toBoolean(value) ?? ERROR);
}

export const TYPE_FUNCTIONS: Builtins = {
  isundefined: predicate((value) => value === undefined),
  iserror: predicate((value) => value === ERROR),
  isstring: predicate((value) => typeof value === "string"),
  isinteger: predicate(isInteger),
  isreal: predicate((value) => value instanceof Real),
  isboolean: predicate((value) => typeof value === "boolean"),
  islist: predicate((value) => value instanceof List),
  isclassad: predicate((value) => value instanceof Scope),
  isabstime: predicate((value) => value instanceof AbsoluteTime),
  isreltime: predicate((value) => value instanceof RelativeTime),
  int: strict(1, 1, ([value]) => {
    if (isInteger(value)) return value;
    const number = convertToNumber(value);
    return number === undefined ? ERROR : truncate(number);
  }),
  real: strict(1, 1, ([value]) => {
    const number = convertToNumber(value);
    return number === undefined ? ERROR : new Real(number);
  }),
  string: strict(1, 1, ([value]) => convertToString(value)),
  bool: strict(1, 1, ([value]) => convertToBoolean(value)),
  ifthenelse: {
    least: 3,
    most: 3,
    compile: ([condition, ifTrue, ifFalse]) =>
      condition && ifTrue && ifFalse ? choose(condition.code, ifTrue.code, ifFalse.code) : () => ERROR,
  },
};
