import { UserError } from "../../base/errors.ts";
import { fromBytes, toBytes } from "./bytes.ts";
import type { Syntax } from "./expr.ts";
import { ERROR, Real, type Scalar, wrapInteger } from "./scalar.ts";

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

export function isPlainName(name: string): boolean {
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
