import { toBytes } from "./bytes.ts";
import { type Expr, literal, PRECEDENCE, type Printable, type Syntax } from "./expr.ts";
import { isPlainName } from "./parser.ts";
import { AbsoluteTime, ERROR, formatExactReal, formatLongReal, formatShortReal, Real, type Scalar } from "./scalar.ts";
import { formatAbsoluteTime, formatRelativeTime } from "./time.ts";

interface Style {
  readonly real: (real: number) => string;
  readonly escape: (text: string, quote: string) => string;
  readonly prefix: (operator: string) => string;
  readonly identity: readonly [is: string, isnt: string];
}

const ESCAPE_LETTERS: Readonly<Record<string, string>> = {
  "\x07": "a",
  "\b": "b",
  "\f": "f",
  "\n": "n",
  "\r": "r",
  "\t": "t",
  "\v": "v",
};
const UNARY_PRECEDENCE = 11;
const POSTFIX_PRECEDENCE = 13;

const STYLES: Readonly<Record<Syntax | "exact", Style>> = {
  old: {
    real: formatShortReal,
    escape: (text, quote) => text.replaceAll(quote, `\\${quote}`),
    prefix: (operator) => ` ${operator}`,
    identity: ["=?=", "=!="],
  },
  new: { real: formatLongReal, escape: escapeText, prefix: (operator) => ` ${operator}`, identity: ["is", "isnt"] },
  exact: {
    real: formatExactReal,
    escape: (text, quote) => text.replaceAll("\\", "\\\\").replaceAll(quote, `\\${quote}`),
    // The space keeps a minus from becoming part of a number.
    prefix: (operator) => (operator === "-" ? "- " : operator),
    identity: ["=?=", "=!="],
  },
};

/** As HTCondor prints it. */
export function printExpr(expr: Expr, syntax: Syntax = "old"): string {
  return print(expr, STYLES[syntax]);
}

export function printValue(value: Printable, syntax: Syntax = "old"): string {
  return print(literal(value), STYLES[syntax]);
}

/** New syntax that loses nothing: HTCondor's own form drops the last digit of a real. */
export function printExactly(expr: Expr): string {
  return print(expr, STYLES.exact);
}

/** The escapes of the new syntax, which leave only printable ASCII. */
export function escapeText(text: string, quote: string): string {
  return toBytes(text).replace(/[^ -~]|["'\\]/g, (byte) => {
    if (byte === quote || byte === "\\") return `\\${byte}`;
    if (byte === '"' || byte === "'") return byte;
    return `\\${ESCAPE_LETTERS[byte] ?? byte.charCodeAt(0).toString(8).padStart(3, "0")}`;
  });
}

function print(expr: Expr, style: Style): string {
  switch (expr.kind) {
    case "literal":
      return printScalar(expr.value, style);
    case "attribute":
      return expr.prefix + nameIn(expr.name, style);
    case "select": {
      const base = operand(expr.base, POSTFIX_PRECEDENCE, style);
      return `${base}${expr.base.kind === "literal" && /\d$/.test(base) ? " ." : "."}${nameIn(expr.name, style)}`;
    }
    case "index":
      return `${operand(expr.base, POSTFIX_PRECEDENCE, style)}[${print(expr.index, style)}]`;
    case "unary":
      return style.prefix(expr.operator) + operand(expr.operand, UNARY_PRECEDENCE, style);
    case "binary": {
      const { operator, left, right } = expr;
      if (operator === "?:")
        return `${operand(left, POSTFIX_PRECEDENCE, style)} ?: ${operand(right, UNARY_PRECEDENCE, style)}`;
      const word = operator === "=?=" ? style.identity[0] : operator === "=!=" ? style.identity[1] : operator;
      return `${operand(left, PRECEDENCE[operator], style)} ${word} ${operand(right, PRECEDENCE[operator] + 1, style)}`;
    }
    case "logical":
      return expr.operands.map((term) => operand(term, PRECEDENCE[expr.operator], style)).join(` ${expr.operator} `);
    case "conditional":
      return `${operand(expr.condition, 1, style)} ? ${print(expr.ifTrue, style)} : ${print(expr.ifFalse, style)}`;
    case "parentheses":
      return `(${print(expr.inner, style)})`;
    case "call":
      return `${nameIn(expr.name, style)}(${expr.args.map((arg) => print(arg, style)).join(",")})`;
    case "list":
      return `{ ${expr.items.map((item) => print(item, style)).join(",")} }`;
    case "record":
      return `[ ${expr.entries.map(([name, value]) => `${nameIn(name, style)} = ${print(value, style)}`).join("; ")} ]`;
  }
}

/** Parsed trees keep their parentheses; one that a program put together may need some. */
function operand(expr: Expr, loosest: number, style: Style): string {
  return precedenceOf(expr) < loosest ? `(${print(expr, style)})` : print(expr, style);
}

function precedenceOf(expr: Expr): number {
  if (expr.kind === "binary" || expr.kind === "logical") return PRECEDENCE[expr.operator];
  return expr.kind === "conditional" ? 0 : expr.kind === "unary" ? UNARY_PRECEDENCE : POSTFIX_PRECEDENCE;
}

function nameIn(name: string, style: Style): string {
  return isPlainName(name) ? name : `'${style.escape(name, "'")}'`;
}

function printScalar(value: Scalar, style: Style): string {
  if (typeof value === "string") return `"${style.escape(value, '"')}"`;
  if (typeof value !== "object") return value === ERROR ? "error" : String(value);
  if (value instanceof Real) return style.real(value.value);
  if (value instanceof AbsoluteTime) return `absTime("${formatAbsoluteTime(value)}")`;
  return style === STYLES.exact
    ? `relTime(${formatExactReal(value.seconds)})`
    : `relTime("${formatRelativeTime(value)}")`;
}
