/**
 * `$(...)` macros. In order: the limits and errors that all readers of macros share, the expander, its functions such as
 * `$INT`, the parser of templates, and the printf formats that the functions take.
 */
import { type SourcePosition, UserError, unlessMistaken } from "../../base/errors.ts";
import { type Expr, evaluate, parseExpr, printValue, toNumber, type Value } from "../classad/index.ts";
import { plainExpression } from "../text.ts";

const EXCERPT_CHARACTERS = 60;

/** Gives a user's mistake the position `at`, unless it has one. Anything else passes through. */
export function located(error: unknown, at: SourcePosition | undefined): unknown {
  return error instanceof UserError && at && !error.complaint.at ? new UserError({ ...error.complaint, at }) : error;
}

/** The start of a user's text, short enough for a message. */
export function excerpt(text: string): string {
  const start = text.slice(0, EXCERPT_CHARACTERS).replace(/\p{Cc}/gu, " ");
  return text.length > EXCERPT_CHARACTERS ? `${start}...` : start;
}

export const MACRO_LIMITS = {
  /** Files that include files. */
  includeDepth: 20,
  /** All the files that one file pulls in, however deep. */
  includes: 10_000,
  /** `if` within `if`. */
  conditionDepth: 100,
  /** Macros whose values name further macros, and `$(` within `$(`. */
  expansionDepth: 200,
  /** Macros replaced to expand one value. */
  expansionSteps: 1_000_000,
  /** The length of one value, before or after expansion. */
  valueCharacters: 16 * 1024 * 1024,
} as const;

export function pastLimit(problem: string, cure: string): UserError {
  return new UserError({ code: "macro-limit", problem, cure });
}

export function checkLength(text: string): string {
  if (text.length <= MACRO_LIMITS.valueCharacters) return text;
  throw pastLimit(
    `a value grows past the limit of ${MACRO_LIMITS.valueCharacters} characters`,
    "look for macros that repeat each other",
  );
}

/** Where macros get their values. */
export interface MacroScope {
  /** The unexpanded value of a macro; `key` is its name in lower case. Asked afresh at every expansion. */
  lookup(key: string): string | undefined;
  environment(name: string): string | undefined;
  /** From 0 up to 1, for `$RANDOM_CHOICE` and `$RANDOM_INTEGER`. */
  random(): number;
  /** Where there is an ad, as in a transform, `$INT(MY.Name)` and its kin evaluate in it. */
  evaluate?(expr: Expr): Value;
  /** What `$Ff()` puts before a relative path. */
  readonly workingDirectory?: string;
}

const CACHED_TEMPLATES = 4096;

/** Expands macros. Each text is parsed once, so to expand it again, say for the next job, costs only the lookups. */
export class Expander {
  readonly #templates = new Map<string, Template>();
  /** The macros being expanded, outermost first. */
  readonly #chain: string[] = [];
  #steps = 0;
  #nesting = 0;

  constructor(readonly scope: MacroScope) {}

  /** A mistake in `text`, or in a macro that it names, is reported at `at`. */
  expand(text: string, at?: SourcePosition): string {
    if (!text.includes("$")) return text;
    if (this.#nesting++ === 0) this.#steps = 0;
    try {
      if (this.#nesting > MACRO_LIMITS.expansionDepth) {
        throw pastLimit(`macros refer to macros more than ${MACRO_LIMITS.expansionDepth} deep`, "shorten the chain");
      }
      return this.#expandTemplate(this.#templateOf(text));
    } catch (error) {
      throw located(error, at);
    } finally {
      this.#nesting--;
    }
  }

  /** The expanded value of a macro, if it has one. */
  macro(name: string, at?: SourcePosition): string | undefined {
    const key = name.toLowerCase();
    const text = this.scope.lookup(key);
    if (!text?.includes("$")) return text;
    try {
      this.#enter(key);
    } catch (error) {
      throw located(error, at);
    }
    try {
      return this.expand(text, at);
    } finally {
      this.#chain.pop();
    }
  }

  /**
   * What to store for `NAME = text`. Mentions of NAME itself, which `isSelf` recognises by their lower-case name, are
   * replaced now by the unexpanded value that they have so far. Every other macro waits.
   */
  resolveSelf(text: string, isSelf: (key: string) => boolean): string {
    if (!text.includes("$")) return text;
    const resolve = (template: Template): Template => template.flatMap(resolvePart);
    const resolvePart = (part: Part): Template => {
      if (typeof part === "string") return [part];
      if (part.kind === "reference") {
        const fallback = part.fallback && resolve(part.fallback);
        if (!isSelf(part.key)) return [fallback ? { ...part, fallback } : part];
        const previous = this.scope.lookup(part.key);
        if (previous) grow(previous);
        return previous ? [previous] : (fallback ?? []);
      }
      const [operand = ""] = printTemplate(part.inside).split(",", 1);
      const readsSelf = part.kind === "call" && part.name !== "ENV" && isSelf(operand.trim().toLowerCase());
      return [readsSelf ? this.expand(printTemplate([part])) : { ...part, inside: resolve(part.inside) }];
    };
    let grown = "";
    const grow = (more: string): void => {
      grown = checkLength(grown + more);
    };
    return checkLength(printTemplate(resolve(parseTemplate(text))));
  }

  #enter(key: string): void {
    const start = this.#chain.indexOf(key);
    if (start >= 0) {
      const circle = [...this.#chain.slice(start), key].map((name) => `$(${name.toUpperCase()})`).join(" -> ");
      throw new UserError({
        code: "macro-cycle",
        problem: `macros refer to each other in a cycle: ${circle}`,
        cure: "give one of them a value that does not depend on the others",
      });
    }
    this.#chain.push(key);
  }

  #templateOf(text: string): Template {
    let template = this.#templates.get(text);
    if (!template) {
      if (this.#templates.size >= CACHED_TEMPLATES) this.#templates.clear();
      template = parseTemplate(text);
      this.#templates.set(text, template);
    }
    return template;
  }

  #expandTemplate(template: Template): string {
    let text = "";
    for (const part of template) text = checkLength(text + (typeof part === "string" ? part : this.#expandMacro(part)));
    return text;
  }

  #expandMacro(part: Exclude<Part, string>): string {
    if (++this.#steps > MACRO_LIMITS.expansionSteps) {
      throw pastLimit(
        `one value takes more than ${MACRO_LIMITS.expansionSteps} steps to expand`,
        "look for macros that repeat each other",
      );
    }
    if (part.kind === "reference") return this.#expandReference(part);
    const inside = this.#expandTemplate(part.inside);
    if (part.kind === "call") return callFunction(part.name, inside, this);
    const [computed, ...rest] = this.#templateOf(`$(${inside})`);
    const isReference = typeof computed === "object" && computed.kind === "reference" && rest.length === 0;
    return isReference ? this.#expandReference(computed) : `$(${inside})`;
  }

  #expandReference({ key, fallback }: Reference): string {
    if (key === "dollar") return "$";
    if (fallback && !this.scope.lookup(key)) return this.#expandTemplate(fallback);
    return this.macro(key) ?? "";
  }
}

type MacroFunction = (inside: string, macros: Expander) => string;

const FUNCTIONS: Readonly<Record<string, MacroFunction>> = {
  ENV(inside, macros) {
    const [name, fallback] = cut(inside, ":");
    const value = macros.scope.environment(name);
    return value === undefined ? (fallback ?? "UNDEFINED") : macros.expand(value);
  },
  INT(inside, macros) {
    const [item, format] = cut(inside, ",");
    return formatInteger(format ?? "%d", integerOf(item, macros));
  },
  REAL(inside, macros) {
    const [item, format] = cut(inside, ",");
    const text = formatReal(format || "%.16G", Number(numberOf(item, macros)));
    return format && !text.includes(".") ? `${text}.0` : text;
  },
  STRING(inside, macros) {
    const [item, format] = cut(inside, ",");
    const value = tryEvaluate(item, macros)?.value;
    return formatString(format ?? "%s", typeof value === "string" ? value : textOf(item, macros));
  },
  EVAL(inside, macros) {
    const result = tryEvaluate(inside, macros);
    if (!result) return "";
    return typeof result.value === "string" ? result.value : printValue(result.value, "new");
  },
  CHOICE(inside, macros) {
    const [index, list] = cut(inside, ",");
    if (list === undefined) throw misuse("it has no list to choose from", "write $CHOICE(INDEX, ITEM, ITEM...)");
    const items = itemsOf(list, /,/, macros);
    const position = integerOf(index, macros);
    const item = items[Number(position)];
    if (item !== undefined) return item;
    throw misuse(`the index ${position} is out of range`, `use an index from 0 to ${items.length - 1}`);
  },
  SUBSTR(inside, macros) {
    const [name, range] = cut(inside, ",");
    if (range === undefined)
      throw misuse("it has no start", "write $SUBSTR(NAME, START) or $SUBSTR(NAME, START, LENGTH)");
    const [start, length] = cut(range, ",");
    const rest = Buffer.from(macros.macro(name.trim()) ?? "").subarray(Number(integerOf(start, macros)));
    return rest.subarray(0, length === undefined ? undefined : Number(integerOf(length, macros))).toString();
  },
  RANDOM_CHOICE(inside, macros) {
    const items = itemsOf(inside, /[,\s]/, macros);
    const item = items[Math.floor(macros.scope.random() * items.length)];
    if (item === undefined) throw misuse("it has nothing to choose from", "write $RANDOM_CHOICE(ITEM, ITEM...)");
    return item;
  },
  RANDOM_INTEGER(inside, macros) {
    const bounds = inside.split(",").map((word) => (/^\s*[-+]?\d+\s*$/.test(word) ? Number(word) : Number.NaN));
    const [least = Number.NaN, most = Number.NaN, step = 1] = bounds;
    if (!(least <= most && step >= 1)) {
      throw misuse("its range is not valid", "write $RANDOM_INTEGER(MIN, MAX) or (MIN, MAX, STEP), in whole numbers");
    }
    return String(least + step * Math.floor(macros.scope.random() * (Math.floor((most - least) / step) + 1)));
  },
  DIRNAME: (inside, macros) => pathParts("p", textOf(inside, macros)),
  BASENAME(inside, macros) {
    const [item, suffix] = cut(inside, ",");
    return baseName(textOf(item, macros), suffix?.trim());
  },
};

/** `inside` is what stands between the parentheses, with its own macros expanded. */
function callFunction(name: string, inside: string, macros: Expander): string {
  try {
    const call = FUNCTIONS[name];
    if (call) return call(inside, macros);
    return pathParts(name.slice(1).toLowerCase(), textOf(inside, macros), macros.scope.workingDirectory);
  } catch (error) {
    if (!(error instanceof UserError) || error.code !== "macro-argument") throw error;
    const problem = `$${name}(${excerpt(inside)}) fails: ${error.complaint.problem}`;
    throw new UserError({ ...error.complaint, code: "macro-function", problem });
  }
}

function misuse(problem: string, cure: string): UserError {
  return new UserError({ code: "macro-argument", problem, cure });
}

function cut(text: string, separator: string): [string, string?] {
  const index = text.indexOf(separator);
  return index < 0 ? [text] : [text.slice(0, index), text.slice(index + 1)];
}

/** An operand is the name of a macro or, failing that, the text itself. */
function textOf(operand: string, macros: Expander): string {
  return macros.macro(operand.trim()) ?? operand;
}

function itemsOf(list: string, separator: RegExp, macros: Expander): string[] {
  const items = textOf(list, macros).split(separator);
  return items.map((item) => item.trim()).filter(Boolean);
}

function tryEvaluate(operand: string, macros: Expander): { value: Value } | undefined {
  const { scope } = macros;
  // As a macro, an attribute that is a string has lost its quotes.
  const text = scope.evaluate && /^\s*my\./i.test(operand) ? operand : textOf(operand, macros);
  return unlessMistaken(() => {
    const expr = parseExpr(plainExpression(text));
    return { value: scope.evaluate ? scope.evaluate(expr) : evaluate(expr) };
  });
}

function numberOf(operand: string, macros: Expander): number | bigint {
  const text = textOf(operand, macros);
  if (/^\s*-?\d{1,15}\s*$/.test(text)) return Number(text);
  const value = tryEvaluate(operand, macros)?.value;
  const number = typeof value === "bigint" ? value : toNumber(value);
  if (number !== undefined) return number;
  throw misuse(
    `"${excerpt(text.trim())}" does not evaluate to a number`,
    "name a macro that holds a number or arithmetic",
  );
}

function integerOf(operand: string, macros: Expander): bigint {
  const number = numberOf(operand, macros);
  if (typeof number === "bigint") return number;
  if (Math.abs(number) < 2 ** 63) return BigInt(Math.trunc(number));
  throw misuse(`${number} does not fit in an integer`, "use $REAL() for it");
}

/** A value cut into plain text and macros, once, so that it can be expanded many times. */
export type Template = readonly Part[];

type Part = string | Reference | ComputedReference | Call;

/** `$(NAME)` or `$(NAME:fallback)`. */
interface Reference {
  readonly kind: "reference";
  readonly name: string;
  /** The name in lower case. */
  readonly key: string;
  readonly fallback?: Template;
}

/** `$(LIMIT_$(KIND))`, which is a reference only once its inside has been expanded. */
export interface ComputedReference {
  readonly kind: "computed";
  readonly inside: Template;
}

/** `$INT(...)` and the other functions. */
export interface Call {
  readonly kind: "call";
  readonly name: string;
  readonly inside: Template;
}

const OPENING =
  /\$\$|\$(ENV|INT|REAL|STRING|EVAL|CHOICE|SUBSTR|RANDOM_CHOICE|RANDOM_INTEGER|DIRNAME|BASENAME|F[fpduwnxbqaFPDUWNXBQA]{0,32})?\(/g;

const NAME = /[\w./]*/y;
/** HTCondor takes no other characters in a fallback, except between parentheses: `$(A:x-y)` is plain text. */
const FALLBACK = /[\w./$ ,\\:]*/y;

export function parseTemplate(text: string): Template {
  if (!text.includes("$")) return text === "" ? [] : [text];
  const closings = matchParentheses(text);

  function parseRange(start: number, end: number, depth: number): Part[] {
    if (depth > MACRO_LIMITS.expansionDepth) {
      throw pastLimit(`macros are nested more than ${MACRO_LIMITS.expansionDepth} deep`, "use fewer levels of $(");
    }
    const range = text.slice(start, end);
    const parts: Part[] = [];
    let done = 0;
    for (let found = find(range, 0); found; found = find(range, Math.max(done, found.index + found[0].length))) {
      // `$$(X)` waits for the match with a machine, though macros within it are expanded now.
      if (found[0] === "$$") continue;
      const open = start + found.index + found[0].length;
      const close = closings.get(open - 1);
      const part = close === undefined ? undefined : parseMacro(found[1], open, close, depth + 1);
      if (close === undefined || !part) continue;
      if (found.index > done) parts.push(range.slice(done, found.index));
      parts.push(part);
      done = close + 1 - start;
    }
    if (done < range.length) parts.push(range.slice(done));
    return parts;
  }

  function find(range: string, from: number): RegExpExecArray | null {
    OPENING.lastIndex = from;
    return OPENING.exec(range);
  }

  function parseMacro(call: string | undefined, open: number, close: number, depth: number): Part | undefined {
    const nameEnd = endOf(NAME, text, open);
    const isPlain = nameEnd === close || (text[nameEnd] === ":" && isFallback(nameEnd + 1, close));
    const isComputed = text[nameEnd] === "$";
    if (!isPlain && !isComputed && (call === undefined || call === "ENV")) return undefined;
    if (call) return { kind: "call", name: call, inside: parseRange(open, close, depth) };
    if (isComputed) return { kind: "computed", inside: parseRange(open, close, depth) };
    const name = text.slice(open, nameEnd);
    const reference: Reference = { kind: "reference", name, key: name.toLowerCase() };
    return nameEnd === close ? reference : { ...reference, fallback: parseRange(nameEnd + 1, close, depth) };
  }

  function isFallback(start: number, close: number): boolean {
    let index = endOf(FALLBACK, text, start);
    for (let partner = closings.get(index); partner !== undefined; partner = closings.get(index)) {
      index = endOf(FALLBACK, text, partner + 1);
    }
    return index === close;
  }

  return parseRange(0, text.length, 0);
}

/** The text that was parsed into `template`. */
export function printTemplate(template: Template): string {
  return template.map(printPart).join("");
}

/** The lower-case names that a value mentions directly: in `$(...)`, and as the possible operands of functions. */
export function namesIn(template: Template): string[] {
  return template.flatMap((part) => {
    if (typeof part === "string") return [];
    if (part.kind === "reference") return [part.key, ...namesIn(part.fallback ?? [])];
    const operands = part.kind === "call" && part.name !== "ENV" ? printTemplate(part.inside).split(",") : [];
    const names = operands.map((operand) => operand.trim().toLowerCase()).filter((word) => /^[a-z_][\w.]*$/.test(word));
    return [...names, ...namesIn(part.inside)];
  });
}

function printPart(part: Part): string {
  if (typeof part === "string") return part;
  if (part.kind === "reference") return `$(${part.name}${part.fallback ? `:${printTemplate(part.fallback)}` : ""})`;
  return `$${part.kind === "call" ? part.name : ""}(${printTemplate(part.inside)})`;
}

function endOf(run: RegExp, text: string, start: number): number {
  run.lastIndex = start;
  return start + (run.exec(text)?.[0].length ?? 0);
}

/** Where each "(" is closed. One pass, so that text full of unclosed ones costs no more than any other. */
function matchParentheses(text: string): Map<number, number> {
  const closings = new Map<number, number>();
  const open: number[] = [];
  for (let index = 0; index < text.length; index++) {
    if (text[index] === "(") open.push(index);
    const partner = text[index] === ")" ? open.pop() : undefined;
    if (partner !== undefined) closings.set(partner, index);
  }
  return closings;
}

/** `$F<letters>(path)`: picks parts of a path, and quotes them. */
function pathParts(letters: string, text: string, workingDirectory?: string): string {
  const has = (letter: string): boolean => letters.includes(letter);
  let path = unquoted(text);
  if (has("f") && workingDirectory && !path.startsWith("/")) {
    path = `${workingDirectory.replace(/\/$/, "")}/${path.replace(/^\.\//, "")}`;
  }
  if (has("u")) path = path.replaceAll("\\", "/");
  const picked = /[pdnx]/.test(letters) ? pick(letters, path) : path;
  const quote = has("q") ? (has("a") ? "'" : '"') : "";
  return quote + (has("w") ? picked.replaceAll("/", "\\") : picked) + quote;
}

function baseName(path: string, suffix = ""): string {
  const name = pathParts("nx", path);
  return suffix !== "" && name.endsWith(suffix) ? name.slice(0, -suffix.length) : name;
}

function unquoted(text: string): string {
  const isQuoted = text.length > 1 && text[0] === text.at(-1) && (text[0] === '"' || text[0] === "'");
  return isQuoted ? text.slice(1, -1) : text;
}

function pick(letters: string, path: string): string {
  const has = (letter: string): boolean => letters.includes(letter);
  const nameStart = path.lastIndexOf("/") + 1;
  const dot = path.lastIndexOf(".");
  const extensionStart = dot > nameStart ? dot : path.length;
  const folder = folderPart(letters, path.slice(0, nameStart));
  if (has("n") || (has("x") && /[pd]/.test(letters))) {
    return folder + path.slice(nameStart, has("x") ? undefined : extensionStart);
  }
  if (has("x")) return path.slice(extensionStart + (has("b") ? 1 : 0));
  return has("b") ? folder.replace(/\/$/, "") : folder;
}

/** Each `d` keeps one more folder, counting from the last. */
function folderPart(letters: string, folder: string): string {
  const kept = letters.split("d").length - 1;
  if (kept === 0) return letters.includes("p") ? folder : "";
  return folder
    .split("/")
    .slice(-kept - 1)
    .join("/");
}

/** One conversion of C's printf, such as `%-8.3f`. */
interface Conversion {
  readonly flags: string;
  readonly width: number;
  readonly precision: number | undefined;
  readonly letter: string;
}

const MAX_DECIMALS = 100;
const CONVERSION = /%%|%([-+ #0]{0,5})(\d{0,4})(?:\.(\d{0,2}))?(?:ll?|hh?|L)?([a-zA-Z]?)/g;

export function formatInteger(format: string, value: bigint): string {
  return fill(format, "diuxXo", (conversion) => {
    const { letter, flags, precision } = conversion;
    const isSigned = letter === "d" || letter === "i";
    const magnitude = isSigned ? (value < 0n ? -value : value) : BigInt.asUintN(64, value);
    const radix = letter === "o" ? 8 : letter === "x" || letter === "X" ? 16 : 10;
    const digits = magnitude.toString(radix).padStart(precision ?? 0, "0");
    const mark = flags.includes("#") && value !== 0n && radix !== 10 ? (radix === 8 ? "0" : "0x") : "";
    const text = pad(conversion, isSigned ? signOf(value < 0n, flags) : mark, digits, precision === undefined);
    return letter === "X" ? text.toUpperCase() : text;
  });
}

export function formatReal(format: string, value: number): string {
  return fill(format, "feEgG", (conversion) => {
    const { letter, flags, precision = 6 } = conversion;
    const isFinite = Number.isFinite(value);
    const special = Number.isNaN(value) ? "nan" : "inf";
    const digits = isFinite ? realDigits(Math.abs(value), letter.toLowerCase(), precision) : special;
    const text = pad(conversion, signOf(value < 0, flags), digits, isFinite);
    return letter === "E" || letter === "G" ? text.toUpperCase() : text;
  });
}

function formatString(format: string, value: string): string {
  return fill(format, "s", (conversion) => pad(conversion, "", value.slice(0, conversion.precision), false));
}

function fill(format: string, letters: string, convert: (conversion: Conversion) => string): string {
  const used: string[] = [];
  const text = format.replace(CONVERSION, (whole, flags: string, width: string, precision?: string, letter = "") => {
    if (whole === "%%") return "%";
    if (used.push(letter) > 1 || letter === "") return "";
    return convert({
      flags,
      width: Number(width),
      precision: precision === undefined ? undefined : Number(precision),
      letter,
    });
  });
  const [letter] = used;
  if (used.length === 1 && letter && letters.includes(letter)) return text;
  throw new UserError({
    code: "macro-argument",
    problem: `"${excerpt(format)}" is not a valid format`,
    cure: `use one conversion, such as %${letters[0]}`,
  });
}

function signOf(isNegative: boolean, flags: string): string {
  if (isNegative) return "-";
  return flags.includes("+") ? "+" : flags.includes(" ") ? " " : "";
}

function pad({ flags, width }: Conversion, prefix: string, digits: string, allowsZeros: boolean): string {
  if (flags.includes("-")) return (prefix + digits).padEnd(width);
  if (flags.includes("0") && allowsZeros) return prefix + digits.padStart(width - prefix.length, "0");
  return (prefix + digits).padStart(width);
}

function realDigits(value: number, letter: string, precision: number): string {
  if (letter === "f") return fixed(value, precision);
  if (letter === "e") return value.toExponential(precision).replace(/e([-+])(\d)$/, "e$10$2");
  const decimals = Math.max(precision, 1) - 1;
  const exponent = Number(value.toExponential(decimals).split("e")[1]);
  const digits =
    exponent < -4 || exponent > decimals
      ? realDigits(value, "e", decimals)
      : fixed(value, Math.min(MAX_DECIMALS, decimals - exponent));
  return digits.replace(/(\.\d*?)0*(e|$)/, "$1$2").replace(/\.(e|$)/, "$1");
}

/** Unlike `toFixed`, C writes large numbers in full and rounds an exact half to the even digit. */
function fixed(value: number, precision: number): string {
  if (value >= 1e21) return BigInt(value) + (0).toFixed(precision).slice(1);
  const exact = value.toFixed(MAX_DECIMALS);
  const end = exact.indexOf(".") + 1 + precision;
  const truncated = exact.slice(0, end).replace(/\.$/, "");
  return /^50*$/.test(exact.slice(end)) && /[02468]$/.test(truncated) ? truncated : value.toFixed(precision);
}
