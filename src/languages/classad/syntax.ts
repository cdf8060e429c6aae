/** Expressions as text, in the old syntax and the new: the parser, its lexer, and the printer that is their inverse. */
import { UserError } from "../../base/errors.ts";
import { fromBytes, toBytes } from "./bytes.ts";
import { keyOf } from "./cache.ts";
import {
  AbsoluteTime,
  type BinaryOperator,
  childrenOf,
  type Entry,
  ERROR,
  type Expr,
  formatExactReal,
  formatLongReal,
  formatShortReal,
  type LogicalOperator,
  literal,
  PRECEDENCE,
  type Printable,
  Real,
  recordOf,
  type Scalar,
  type Syntax,
  wrapInteger,
} from "./expr.ts";
import { MAX_EXPRESSION_LENGTH, MAX_HEIGHT, MAX_NESTING, MAX_TOKENS } from "./runtime.ts";
import { formatAbsoluteTime, formatRelativeTime, parseAbsoluteTime } from "./time.ts";

const INFIX = new Map(Object.entries(PRECEDENCE));
const SIMPLIFY = "split it into several attributes, or use member() with a list";

/** Throws a `UserError` with the code "classad-syntax". */
export function parseExpr(text: string, syntax: Syntax = "old"): Expr {
  return parseNested(text, syntax, 0);
}

/** Parses an expression that stands inside `nesting` lists or ads. */
export function parseNested(text: string, syntax: Syntax, nesting: number): Expr {
  if (text.length > MAX_EXPRESSION_LENGTH) {
    const problem = `an expression has ${text.length} characters, and the limit is ${MAX_EXPRESSION_LENGTH}`;
    throw new UserError({ code: "classad-syntax", problem, cure: "keep bulk data in a file" });
  }
  const lexer = new Lexer(text, syntax);
  const parser = new Parser(lexer, nesting);
  const expr = parser.whole();
  if (lexer.token !== "end") parser.expected("an operator");
  return expr;
}

export class Parser {
  private tokenLimit = MAX_TOKENS;

  constructor(
    private readonly lexer: Lexer,
    private nesting = 0,
  ) {
    lexer.advance();
  }

  /** An expression that is safe to walk by recursion. */
  whole(): Expr {
    const from = this.lexer.count;
    this.tokenLimit = from + MAX_TOKENS;
    const expr = this.expression();
    if (this.lexer.count - from > MAX_HEIGHT && isTallerThan(expr, MAX_HEIGHT)) {
      this.lexer.fail(`more than ${MAX_HEIGHT} operators are chained`, SIMPLIFY);
    }
    return expr;
  }

  /** What follows the `[` of an ad. */
  entries(value: () => Expr): Entry[] {
    const entries: Entry[] = [];
    while (!this.accept("]")) {
      if (this.accept(";")) continue;
      const name = this.name();
      this.expect("=");
      entries.push([name, value()]);
      if (this.lexer.token !== "]") this.expect(";");
    }
    return entries;
  }

  accept(token: string): boolean {
    if (this.lexer.token !== token) return false;
    this.lexer.advance();
    return true;
  }

  expect(token: string): void {
    if (!this.accept(token)) this.expected(`'${token}'`);
  }

  expected(what: string): never {
    const { token, name } = this.lexer;
    this.lexer.fail(`expected ${what} but found ${this.lexer.describeToken()}`, cureFor(token, name, what));
  }

  private expression(): Expr {
    this.descend();
    const expr = this.conditional(this.infix(PRECEDENCE["||"]));
    this.nesting--;
    return expr;
  }

  private descend(): void {
    if (++this.nesting > MAX_NESTING) this.lexer.fail(`nesting is deeper than ${MAX_NESTING} levels`, SIMPLIFY);
  }

  private conditional(condition: Expr): Expr {
    if (!this.accept("?")) return condition;
    // Written with a space, ?: binds as loosely as a conditional.
    if (this.accept(":")) return { kind: "binary", operator: "?:", left: condition, right: this.expression() };
    const ifTrue = this.expression();
    this.expect(":");
    return { kind: "conditional", condition, ifTrue, ifFalse: this.expression() };
  }

  private infix(loosest: number): Expr {
    let left = this.unary();
    for (;;) {
      const precedence = INFIX.get(this.lexer.token);
      if (precedence === undefined || precedence < loosest) return left;
      const operator = this.lexer.token as BinaryOperator | LogicalOperator;
      if (operator === "&&" || operator === "||") {
        const operands = [left];
        while (this.accept(operator)) operands.push(this.infix(precedence + 1));
        left = { kind: "logical", operator, operands };
      } else {
        this.lexer.advance();
        left = { kind: "binary", operator, left, right: this.infix(precedence + 1) };
      }
    }
  }

  private unary(): Expr {
    const operator = this.lexer.token;
    if (operator === "-" || operator === "+" || operator === "!" || operator === "~") {
      this.lexer.advance();
      return { kind: "unary", operator, operand: this.nestedUnary() };
    }
    const left = this.postfix(this.primary());
    return this.accept("?:") ? { kind: "binary", operator: "?:", left, right: this.nestedUnary() } : left;
  }

  private nestedUnary(): Expr {
    this.descend();
    const expr = this.unary();
    this.nesting--;
    return expr;
  }

  private postfix(primary: Expr): Expr {
    for (let base = primary; ; ) {
      if (this.accept(".")) base = selection(base, this.name());
      else if (this.accept("[")) base = { kind: "index", base, index: this.closedBy("]") };
      else return base;
    }
  }

  private primary(): Expr {
    if (this.lexer.count > this.tokenLimit)
      this.lexer.fail(`an expression has more than ${MAX_TOKENS} parts`, SIMPLIFY);
    const { value, name } = this.lexer;
    if (this.accept("literal")) return { kind: "literal", value };
    if (this.accept("name")) {
      return this.accept("(") ? call(name, this.items(")")) : { kind: "attribute", scope: "bare", prefix: "", name };
    }
    if (this.accept("(")) return { kind: "parentheses", inner: this.closedBy(")") };
    if (this.accept("{")) return { kind: "list", items: this.items("}") };
    if (this.accept("[")) return recordOf(this.entries(() => this.expression()));
    if (this.accept(".")) return { kind: "attribute", scope: "root", prefix: ".", name: this.name() };
    this.expected("a value");
  }

  private closedBy(bracket: string): Expr {
    const expr = this.expression();
    this.expect(bracket);
    return expr;
  }

  private items(bracket: string): Expr[] {
    const items: Expr[] = [];
    if (this.accept(bracket)) return items;
    do items.push(this.expression());
    while (this.accept(",") || (bracket === ")" && this.accept(";")));
    this.expect(bracket);
    return items;
  }

  private name(): string {
    const { name } = this.lexer;
    if (!this.accept("name")) this.expected("an attribute name");
    return name;
  }
}

function selection(base: Expr, name: string): Expr {
  if (base.kind === "attribute" && base.scope === "bare") {
    const scope = keyOf(base.name);
    if (scope === "my" || scope === "target") return { kind: "attribute", scope, prefix: `${base.name}.`, name };
  }
  return { kind: "select", base, name };
}

/** A date has no literal of its own: it is written as a call. */
function call(name: string, args: Expr[]): Expr {
  const [only] = args;
  const text = args.length === 1 && only?.kind === "literal" && keyOf(name) === "abstime" ? only.value : undefined;
  const time = typeof text === "string" ? parseAbsoluteTime(text) : undefined;
  return time ? literal(time) : { kind: "call", name, args };
}

function isTallerThan(expr: Expr, height: number): boolean {
  return height === 0 || childrenOf(expr).some((child) => isTallerThan(child, height - 1));
}

function cureFor(token: string, name: string, wanted: string): string {
  if (token === "=") return "compare with == or =?=";
  if (token === "name" && /^(and|or|not)$/i.test(name)) return "write && for and, || for or, and ! for not";
  if (token === "end") return wanted.startsWith("'") ? `add the missing ${wanted}` : "complete the expression";
  if (")]}".includes(token)) return "check that the brackets pair up, and that no operand is missing";
  return "put text in double quotes, and an operator between each two values";
}

const BLANKS = /[ \t-\r]+|\/\/[^\n]*|\/\*[\s\S]*?\*\//y;
const NUMBER = /-?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d*)?/y;
const WORD = /[A-Za-z_]\w*/y;
const SYMBOL = /=[?!]=|>>>|[=!<>]=|<<|>>|&&|\|\||\?:|[-+*/%<>=!~&|^?:;,.()[\]{}]/y;
const ESCAPE = /\\(?:([0-3][0-7]{0,2}|[4-7][0-7]?)|([\s\S]))/g;
const CONTROL_ESCAPES: Readonly<Record<string, string>> = {
  a: "\x07",
  b: "\b",
  f: "\f",
  n: "\n",
  r: "\r",
  t: "\t",
  v: "\v",
};
const WORD_LITERALS = new Map<string, Scalar>([
  ["true", true],
  ["false", false],
  ["undefined", undefined],
  ["error", ERROR],
]);
const WORD_OPERATORS = new Map([
  ["is", "=?="],
  ["isnt", "=!="],
]);
const EXCERPT_LENGTH = 40;

function isPlainName(name: string): boolean {
  const word = name.toLowerCase();
  return /^[A-Za-z_]\w*$/.test(name) && !WORD_LITERALS.has(word) && !WORD_OPERATORS.has(word);
}

/** Resolves the escapes of the new syntax. An octal escape gives one byte. */
export function unescapeText(text: string): string {
  if (!text.includes("\\")) return text;
  const resolve = (_: string, octal: string | undefined, letter: string): string =>
    octal ? String.fromCharCode(Number.parseInt(octal, 8)) : (CONTROL_ESCAPES[letter] ?? letter);
  return fromBytes(toBytes(text).replace(ESCAPE, resolve));
}

export function parseInteger(digits: string): Scalar {
  if (digits.length < 16) return Number(digits) + 0;
  const wide = digits.length <= 20 ? BigInt(digits) : undefined;
  // HTCondor reads an integer that does not fit as zero.
  return wide !== undefined && wide === BigInt.asIntN(64, wide) ? wrapInteger(wide) : 0;
}

/** Holds one token at a time. */
export class Lexer {
  /** "literal", "name", "end", or the operator or bracket itself. */
  token = "start";
  value: Scalar;
  name = "";
  /** Where the token begins. */
  start = 0;
  /** How many tokens have been read. */
  count = 0;
  private end = 0;

  constructor(
    readonly text: string,
    private readonly syntax: Syntax,
  ) {}

  advance(): void {
    const followsOperand = this.token === "literal" || this.token === "name" || ")]}".includes(this.token);
    this.skipBlanks();
    this.start = this.end;
    this.count++;
    const first = this.text[this.start];
    if (first === undefined) this.token = "end";
    else if (first === '"') this.readString();
    else if (first === "'") this.readQuotedName();
    else if (this.readWord() || (!(first === "-" && followsOperand) && this.readNumber())) return;
    else this.token = this.take(SYMBOL) ?? this.refuseCharacter();
  }

  fail(problem: string, cure?: string): never {
    const from = Math.max(0, this.start - EXCERPT_LENGTH);
    const to = this.start + EXCERPT_LENGTH;
    const excerpt = this.text.slice(from, to).replace(/\s+/g, " ").trim();
    const quoted = `${from > 0 ? "..." : ""}${excerpt}${to < this.text.length ? "..." : ""}`;
    throw new UserError({ code: "classad-syntax", problem: excerpt ? `${problem} in: ${quoted}` : problem, cure });
  }

  describeToken(): string {
    if (this.token === "end") return "the end";
    return `'${this.text.slice(this.start, Math.min(this.end, this.start + EXCERPT_LENGTH)).trim()}'`;
  }

  private take(pattern: RegExp): string | undefined {
    const from = this.end;
    pattern.lastIndex = from;
    if (!pattern.test(this.text)) return undefined;
    this.end = pattern.lastIndex;
    return this.text.slice(from, this.end);
  }

  private skipBlanks(): void {
    while (this.text[this.end] === " ") this.end++;
    while (this.text.charCodeAt(this.end) <= 0x2f && this.take(BLANKS));
  }

  private setLiteral(value: Scalar): void {
    this.token = "literal";
    this.value = value;
  }

  private readWord(): boolean {
    const word = this.take(WORD);
    if (word === undefined) return false;
    const lower = word.toLowerCase();
    this.name = word;
    if (WORD_LITERALS.has(lower)) this.setLiteral(WORD_LITERALS.get(lower));
    else this.token = WORD_OPERATORS.get(lower) ?? "name";
    return true;
  }

  private readNumber(): boolean {
    const digits = this.take(NUMBER);
    if (digits === undefined) return false;
    const isReal = /[.eE]/.test(digits);
    if (isReal && /\D$|\.\D/.test(digits)) {
      this.fail(`the number ${this.describeToken()} is incomplete`, "put a digit after its point or exponent");
    }
    if (!isReal && /^-?0\d/.test(digits)) this.fail("an integer starts with 0", "drop the zero, or quote the text");
    this.setLiteral(isReal ? new Real(Number(digits)) : parseInteger(digits));
    return true;
  }

  /** In the new syntax, strings side by side are one string. */
  private readString(): void {
    let text = "";
    do {
      text += this.readQuoted('"');
      this.skipBlanks();
    } while (this.syntax === "new" && this.text[this.end] === '"');
    this.setLiteral(text);
  }

  private readQuotedName(): void {
    this.name = this.readQuoted("'");
    this.token = "name";
  }

  private readQuoted(quote: string): string {
    const from = this.end + 1;
    let close = this.text.indexOf(quote, from);
    while (close >= 0 && this.isEscaped(close)) close = this.text.indexOf(quote, close + 1);
    if (close < 0) this.fail(`a ${quote} is never closed`, `add the closing ${quote}`);
    this.end = close + 1;
    const raw = this.text.slice(from, close);
    return this.syntax === "old" ? raw.replaceAll(`\\${quote}`, quote) : unescapeText(raw);
  }

  private isEscaped(quoteAt: number): boolean {
    let backslashes = 0;
    while (this.text[quoteAt - 1 - backslashes] === "\\") backslashes++;
    if (this.syntax === "new") return backslashes % 2 === 1;
    // The last quote of a line closes its string, so that "C:\dir\" can be written.
    return backslashes > 0 && this.text.slice(quoteAt + 1).trimStart() !== "";
  }

  private refuseCharacter(): never {
    const character = String.fromCodePoint(this.text.codePointAt(this.start) ?? 0);
    if ("“”„‘’".includes(character)) this.fail(`found the curly quote ${character}`, 'use the straight quote "');
    if (character === "\u00a0") this.fail("found a non-breaking space", "replace it with an ordinary space");
    this.fail(`unexpected character ${JSON.stringify(character)}`, "put text in double quotes");
  }
}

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

/** The old syntax has no escape for a line break, so one is shown as `\n`: no string can pass for further attributes. */
export function printLine(name: string, expr: Expr): string {
  return `${`${name} = ${printExpr(expr)}`.replace(/[\n\r]/g, (end) => `\\${ESCAPE_LETTERS[end]}`)}\n`;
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
