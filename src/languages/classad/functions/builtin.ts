import type { Expr } from "../expr.ts";
import { spendOnText } from "../limits.ts";
import { truthOf } from "../operators.ts";
import type { Code, Datum, Program, Scope } from "../runtime.ts";
import { ERROR } from "../scalar.ts";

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
