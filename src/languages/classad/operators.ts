import { compareIgnoringCase } from "./bytes.ts";
import {
  AbsoluteTime,
  type BinaryOperator,
  ERROR,
  type Integer,
  isInteger,
  Real,
  RelativeTime,
  toBoolean,
  toNumber,
  type UnaryOperator,
  wrapInteger,
} from "./expr.ts";
import { type Datum, List, Scope, spend, spendOnText } from "./runtime.ts";

export type Operation = (left: Datum, right: Datum) => Datum;
type Arithmetic = "+" | "-" | "*" | "/" | "%";

const BIGINT_STEPS = 8;
const FREE_TEXT_LENGTH = 16;

/** A condition's value: numbers count as booleans, and strings, lists and ads are errors. */
export function truthOf(value: Datum): boolean | undefined | typeof ERROR {
  return value === undefined ? undefined : (toBoolean(value) ?? ERROR);
}

export const UNARY: Readonly<Record<UnaryOperator, (operand: Datum) => Datum>> = {
  "!": (operand) => {
    const truth = truthOf(operand);
    return typeof truth === "boolean" ? !truth : truth;
  },
  "-": (operand) => {
    if (isInteger(operand)) return BINARY["-"](0, operand);
    if (operand instanceof Real) return new Real(-operand.value);
    return operand instanceof RelativeTime ? new RelativeTime(-operand.seconds) : misfit(operand, 0);
  },
  "+": (operand) =>
    isInteger(operand) || operand instanceof Real || operand instanceof RelativeTime ? operand : misfit(operand, 0),
  "~": (operand) => (isInteger(operand) ? wrapInteger(~BigInt(operand)) : misfit(operand, 0)),
};

/** Each tries plain numbers first, since nearly all operands are such. */
export const BINARY: Readonly<Record<Exclude<BinaryOperator, "?:">, Operation>> = {
  "+": (a, b) =>
    typeof a === "number" && typeof b === "number" && Number.isSafeInteger(a + b) ? a + b : calculate("+", a, b),
  "-": (a, b) =>
    typeof a === "number" && typeof b === "number" && Number.isSafeInteger(a - b) ? a - b : calculate("-", a, b),
  "*": (a, b) =>
    typeof a === "number" && typeof b === "number" && Number.isSafeInteger(a * b) ? a * b + 0 : calculate("*", a, b),
  "/": (a, b) =>
    typeof a === "number" && typeof b === "number" && b !== 0 ? (a - (a % b)) / b + 0 : calculate("/", a, b),
  "%": (a, b) => (typeof a === "number" && typeof b === "number" && b !== 0 ? (a % b) + 0 : calculate("%", a, b)),
  "<": (a, b) => (typeof a === "number" && typeof b === "number" ? a < b : compare(a, b, isLess)),
  "<=": (a, b) => (typeof a === "number" && typeof b === "number" ? a <= b : compare(a, b, isAtMost)),
  ">": (a, b) => (typeof a === "number" && typeof b === "number" ? a > b : compare(b, a, isLess)),
  ">=": (a, b) => (typeof a === "number" && typeof b === "number" ? a >= b : compare(b, a, isAtMost)),
  "==": equal,
  "!=": (a, b) => negate(equal(a, b)),
  "=?=": identical,
  "=!=": (a, b) => negate(identical(a, b)),
  "&": bitwise((a, b) => a & b),
  "|": bitwise((a, b) => a | b),
  "^": bitwise((a, b) => a ^ b),
  "<<": bitwise((a, b) => a << (b & 63n)),
  ">>": bitwise((a, b) => a >> (a < 0n && b > 63n ? 63n : b & 63n)),
  ">>>": bitwise((a, b) => BigInt.asUintN(64, a) >> (b & 63n)),
};

export function isComposite(value: Datum): value is List | Scope {
  return value instanceof List || value instanceof Scope;
}

/** The result for operands that an operator cannot work on. */
function misfit(a: Datum, b: Datum): undefined | typeof ERROR {
  return a !== ERROR && b !== ERROR && (a === undefined || b === undefined) ? undefined : ERROR;
}

function negate(value: Datum): Datum {
  return typeof value === "boolean" ? !value : value;
}

function calculate(operator: Arithmetic, a: Datum, b: Datum): Datum {
  const x = toNumber(a);
  const y = toNumber(b);
  if (x === undefined || y === undefined) return calculateTimes(operator, a, b) ?? misfit(a, b);
  if (a instanceof Real || b instanceof Real) return calculateReals(operator, x, y);
  if (y === 0 && (operator === "/" || operator === "%")) return ERROR;
  if (typeof a === "boolean" || typeof b === "boolean") {
    return BINARY[operator](typeof a === "bigint" ? a : x, typeof b === "bigint" ? b : y);
  }
  spend(BIGINT_STEPS);
  return calculateWide(operator, BigInt(typeof a === "bigint" ? a : x), BigInt(typeof b === "bigint" ? b : y));
}

function calculateReals(operator: Arithmetic, x: number, y: number): Datum {
  if (operator === "%") return ERROR;
  const result = operator === "+" ? x + y : operator === "-" ? x - y : operator === "*" ? x * y : x / y;
  // HTCondor looks for overflow in one direction only.
  return result === Number.POSITIVE_INFINITY ? ERROR : new Real(result);
}

function calculateWide(operator: Arithmetic, x: bigint, y: bigint): Integer {
  if (operator === "/" || operator === "%") return wrapInteger(operator === "/" ? x / y : x % y);
  return wrapInteger(operator === "+" ? x + y : operator === "-" ? x - y : x * y);
}

function calculateTimes(operator: Arithmetic, a: Datum, b: Datum): AbsoluteTime | RelativeTime | undefined {
  if (operator === "+" || operator === "-") {
    const sign = operator === "+" ? 1 : -1;
    if (b instanceof RelativeTime) {
      if (a instanceof RelativeTime) return new RelativeTime(a.seconds + sign * b.seconds);
      if (a instanceof AbsoluteTime) return new AbsoluteTime(a.seconds + sign * Math.trunc(b.seconds), a.offsetSeconds);
    }
    if (!(b instanceof AbsoluteTime)) return undefined;
    if (operator === "+") return a instanceof RelativeTime ? calculateTimes("+", b, a) : undefined;
    return a instanceof AbsoluteTime ? new RelativeTime(a.seconds - b.seconds) : undefined;
  }
  const [span, factor] = operator === "*" && b instanceof RelativeTime ? [b, a] : [a, b];
  const scale = typeof factor === "boolean" ? undefined : toNumber(factor);
  if (operator === "%" || !(span instanceof RelativeTime) || scale === undefined) return undefined;
  const seconds = operator === "*" ? span.seconds * scale : span.seconds / scale;
  return Number.isFinite(seconds) ? new RelativeTime(seconds) : undefined;
}

function isLess(a: Integer, b: Integer): boolean {
  return a < b;
}

function isAtMost(a: Integer, b: Integer): boolean {
  return a <= b;
}

function isSame(a: Integer, b: Integer): boolean {
  return a === b;
}

function compare(a: Datum, b: Datum, holds: (a: Integer, b: Integer) => boolean): Datum {
  if (typeof a === "string" && typeof b === "string") {
    spendOnComparing(a, b);
    return holds(compareIgnoringCase(a, b), 0);
  }
  if (isInteger(a) && isInteger(b)) return holds(a, b);
  const x = toNumber(a);
  const y = toNumber(b);
  if (x !== undefined && y !== undefined) return holds(x, y);
  if (a instanceof AbsoluteTime && b instanceof AbsoluteTime) return holds(a.seconds, b.seconds);
  if (a instanceof RelativeTime && b instanceof RelativeTime) return holds(a.seconds, b.seconds);
  return misfit(a, b);
}

function spendOnComparing(a: string, b: string): void {
  if (a.length > FREE_TEXT_LENGTH) spendOnText(Math.min(a.length, b.length));
}

function equal(a: Datum, b: Datum): Datum {
  if (typeof a === "number" && typeof b === "number") return a === b;
  if (typeof a !== "string" || typeof b !== "string") return compare(a, b, isSame);
  if (a.length !== b.length) return false;
  spendOnComparing(a, b);
  return a === b || compareIgnoringCase(a, b) === 0;
}

function identical(a: Datum, b: Datum): Datum {
  if (typeof a === "string" && typeof b === "string") spendOnComparing(a, b);
  if (typeof a !== "object" || typeof b !== "object") return a === b;
  if (a instanceof Real) return b instanceof Real && a.value === b.value;
  if (a instanceof AbsoluteTime) {
    return b instanceof AbsoluteTime && a.seconds === b.seconds && a.offsetSeconds === b.offsetSeconds;
  }
  if (a instanceof RelativeTime) return b instanceof RelativeTime && a.seconds === b.seconds;
  return (a instanceof List ? b instanceof List : b instanceof Scope) ? ERROR : false;
}

function bitwise(operation: (a: bigint, b: bigint) => bigint): Operation {
  return (a, b) => {
    if (!isInteger(a) || !isInteger(b)) return misfit(a, b);
    spend(BIGINT_STEPS);
    return wrapInteger(operation(BigInt(a), BigInt(b)));
  };
}
