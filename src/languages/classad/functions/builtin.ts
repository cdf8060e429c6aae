import { lowerAscii } from "../bytes.ts";
import {
  AbsoluteTime,
  ERROR,
  type Expr,
  isInteger,
  literal,
  parseRealPrefix,
  Real,
  RelativeTime,
  toBoolean,
  toNumber,
  truncate,
} from "../expr.ts";
import { truthOf } from "../operators.ts";
import { type Code, type Datum, List, type Program, Scope, spendOnPrinting, spendOnText } from "../runtime.ts";
import { printExpr } from "../syntax.ts";
import { formatAbsoluteTime, formatRelativeTime } from "../time.ts";

/** A call with fewer arguments than `least`, or more than `most`, is an error. */
export interface Builtin {
  readonly least: number;
  readonly most: number;
  /** With fewer arguments than this, it reads the clock or random numbers. */
  readonly volatileBelow?: number;
  /** It may read attributes that its arguments do not name. */
  readonly opaque?: true;
  /** Its value follows from those of its arguments alone, so it may be remembered. */
  readonly pure?: true;
  /** The few names that HTCondor takes in one letter case only. */
  readonly spelling?: string;
  compile(args: readonly Program[], programOf: (expr: Expr) => Program): Code;
}

/** By name in lower case. */
export type Builtins = Readonly<Record<string, Builtin>>;

export const MANY = Number.POSITIVE_INFINITY;

/** A function of its arguments' values. Reading those that are strings is paid for here. */
export function eager(least: number, most: number, apply: (values: Datum[], scope: Scope) => Datum): Builtin {
  return {
    least,
    most,
    compile(args) {
      const codes = args.map((arg) => arg.code);
      return (scope) => {
        const values: Datum[] = [];
        for (const code of codes) {
          const value = code(scope);
          if (typeof value === "string") spendOnText(value.length);
          values.push(value);
        }
        return apply(values, scope);
      };
    },
  };
}

/** A function that is undefined if any argument is, and otherwise an error if any argument is. */
export function strict(least: number, most: number, apply: (values: Datum[], scope: Scope) => Datum): Builtin {
  return eager(least, most, (values, scope) => {
    if (values.includes(undefined)) return undefined;
    return values.includes(ERROR) ? ERROR : apply(values, scope);
  });
}

/** The same, but an error among the arguments wins. */
export function errorFirst(least: number, most: number, apply: (values: Datum[]) => Datum): Builtin {
  return eager(least, most, (values) => {
    if (values.includes(ERROR)) return ERROR;
    return values.includes(undefined) ? undefined : apply(values);
  });
}

export function allStrings(values: readonly Datum[]): values is string[] {
  return values.every((value) => typeof value === "string");
}

export function choose(condition: Code, ifTrue: Code, ifFalse: Code): Code {
  return (scope) => {
    const truth = truthOf(condition(scope));
    return truth === true ? ifTrue(scope) : truth === false ? ifFalse(scope) : truth;
  };
}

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
