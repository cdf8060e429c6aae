/** The data of the ClassAd language: scalar values first, and then expressions, which are immutable trees. */
import { compareIgnoringCase } from "./bytes.ts";
import { keyOf } from "./cache.ts";

export const ERROR: unique symbol = Symbol("error");

/** Reals are boxed, so that a plain number is always an integer. */
export class Real {
  constructor(readonly value: number) {}
}

export class AbsoluteTime {
  constructor(
    readonly seconds: number,
    /** East of Greenwich. */
    readonly offsetSeconds: number,
  ) {}
}

export class RelativeTime {
  constructor(readonly seconds: number) {}
}

/** 64 bits, signed. It is a bigint only where a number would not be exact. */
export type Integer = number | bigint;

export type Scalar = undefined | typeof ERROR | boolean | Integer | Real | string | AbsoluteTime | RelativeTime;

const MIN_INTEGER = -(2n ** 63n);

export function isInteger(value: unknown): value is Integer {
  return typeof value === "number" || typeof value === "bigint";
}

/** Wraps around as 64-bit arithmetic does. */
export function wrapInteger(wide: bigint): Integer {
  const wrapped = BigInt.asIntN(64, wide);
  const narrow = Number(wrapped);
  return Number.isSafeInteger(narrow) ? narrow : wrapped;
}

/** Drops the fraction. What does not fit becomes the least integer, as it does for HTCondor on x86. */
export function truncate(real: number): Integer {
  const whole = Math.trunc(real);
  if (Number.isSafeInteger(whole)) return whole + 0;
  return Math.abs(whole) < 2 ** 63 ? BigInt(whole) : MIN_INTEGER;
}

/** An integer if `number` is whole and fits, else a real. */
function fromNumber(number: number): Integer | Real {
  return Number.isInteger(number) && Math.abs(number) < 2 ** 63 ? truncate(number) : new Real(number);
}

/** The value of an integer, a real or a boolean. */
export function toNumber(value: unknown): number | undefined {
  if (typeof value === "number") return value;
  if (value instanceof Real) return value.value;
  return typeof value === "boolean" || typeof value === "bigint" ? Number(value) : undefined;
}

/** A boolean, or whether a number is other than zero. */
export function toBoolean(value: unknown): boolean | undefined {
  if (typeof value === "boolean") return value;
  const number = toNumber(value);
  return number === undefined ? undefined : number !== 0;
}

/** Whether the value would satisfy `Requirements`. */
export function isTrue(value: unknown): boolean {
  return value === true || toBoolean(value) === true;
}

const DIGITS = 16;

/** As C's `%.16G`, but always recognisable as a real. */
export function formatShortReal(real: number): string {
  const special = formatSpecial(real);
  if (special) return special;
  const [mantissa, exponent] = scientific(real);
  const sign = real < 0 ? "-" : "";
  const digits = mantissa.replace(/[-.]/g, "").replace(/0+$/, "");
  if (exponent < -4 || exponent >= DIGITS) return mantissa.replace(/\.?0*$/, "") + formatExponent(exponent);
  if (exponent < 0) return `${sign}0.${"0".repeat(-exponent - 1)}${digits}`;
  return `${sign}${digits.slice(0, exponent + 1).padEnd(exponent + 1, "0")}.${digits.slice(exponent + 1) || "0"}`;
}

/** As C's `%.15E`. */
export function formatLongReal(real: number): string {
  const special = formatSpecial(real);
  if (special) return special;
  const [mantissa, exponent] = scientific(real);
  return mantissa + formatExponent(exponent);
}

/** The fewest digits that read back as the same real. */
export function formatExactReal(real: number): string {
  // A literal too large to hold reads back as a literal, which a call to real() would not.
  if (Math.abs(real) === Number.POSITIVE_INFINITY) return real > 0 ? "1e999" : "-1e999";
  const text = formatSpecial(real) ?? String(real);
  return /^-?\d+$/.test(text) ? `${text}.0` : text;
}

function formatSpecial(real: number): string | undefined {
  if (real === 0) return Object.is(real, -0) ? "-0.0" : "0.0";
  if (Number.isFinite(real)) return undefined;
  return `real("${Number.isNaN(real) ? "NaN" : real > 0 ? "INF" : "-INF"}")`;
}

function formatExponent(exponent: number): string {
  return `E${exponent < 0 ? "-" : "+"}${String(Math.abs(exponent)).padStart(2, "0")}`;
}

/** C rounds an exact tie to the even digit, where JavaScript rounds it up. */
function scientific(real: number): [mantissa: string, exponent: number] {
  const mayTie = /[02468]5e/.test(real.toExponential(DIGITS));
  // oxlint-disable-next-line oxc/number-arg-out-of-range -- up to 100 digits are allowed since ES2018
  const tie = mayTie ? /^(-?\d\.\d{15})50*(e.*)$/.exec(real.toExponential(100)) : null;
  const [mantissa = "", exponent] = (tie ? `${tie[1]}${tie[2]}` : real.toExponential(DIGITS - 1)).split("e");
  return [mantissa, Number(exponent)];
}

const DECIMAL_PREFIX =
  /^[ \t-\r]*([-+]?)(?:0x([\da-f]+\.?[\da-f]*|\.[\da-f]+)(?:p([-+]?\d+))?|((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)|(inf)|nan)/i;

/** The number at the start of `text`, as C's `strtod` reads it. */
export function parseRealPrefix(text: string): number | undefined {
  const found = DECIMAL_PREFIX.exec(text);
  if (!found) return undefined;
  const [, sign, hex, power = "0", decimal, infinity] = found;
  const magnitude = hex ? parseHex(hex) * 2 ** Number(power) : infinity ? Number.POSITIVE_INFINITY : Number(decimal);
  return sign === "-" ? -magnitude : magnitude;
}

function parseHex(digits: string): number {
  const [whole, fraction = ""] = digits.split(".");
  return Number.parseInt(whole + fraction, 16) / 16 ** fraction.length;
}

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
