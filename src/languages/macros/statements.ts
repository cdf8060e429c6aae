import { type ErrorInfo, type SourcePosition, UserError } from "../../base/errors.ts";
import { CONDOR_VERSION } from "../../base/version.ts";
import { decodeUserText, plainSpaces } from "../text.ts";
import { checkLength, type Expander, excerpt, located, MACRO_LIMITS, pastLimit } from "./expander.ts";

export interface Assignment {
  readonly kind: "assignment";
  /** As spelled. In a submit file it may start with `+`. */
  readonly name: string;
  /** Unexpanded: pass it through `Expander.resolveSelf` before storing it. */
  readonly value: string;
  /** What stood between the name and `=`, as in `request cpus = 2`. HTCondor drops it, but it is always a slip. */
  readonly stray?: string;
  readonly at: SourcePosition;
}

export type Statement =
  | Assignment
  /** `use CATEGORY : TEMPLATES`. Macros in the arguments of the templates are left for later. */
  | { readonly kind: "use"; readonly category: string; readonly templates: string; readonly at: SourcePosition }
  | { readonly kind: "warning"; readonly message: string; readonly at: SourcePosition }
  /** `text` is what follows the keyword, unexpanded. Take any inline items from `lines` before going on. */
  | { readonly kind: "queue"; readonly text: string; readonly lines: LineReader; readonly at: SourcePosition };

export interface ReadingContext extends ConditionContext {
  readonly dialect: "config" | "submit";
  readonly host: IncludeHost;
  /** If given, it is told of each mistake, and reading goes on with the next line. */
  onMistake?(info: ErrorInfo): void;
}

interface Reading {
  readonly context: ReadingContext;
  includes: number;
}

const QUEUE = /^queue(?:\s+(?![\s=])|$)/i;
const DIRECTIVE = /^@?(include|use|error|warning)(\s[^:=]*)?:(.*)$/is;
const APPEND = /\+(([,;|&*])\2?)?$/;
const NAME = { config: /^[\w./]+$/, submit: /^\+?[\w./]+$/ };

/**
 * The statements of a file, with conditions decided and includes followed. Conditions and includes see the macros as
 * they are at that line, so store each assignment before asking for the next statement.
 */
export function readStatements(source: Source, context: ReadingContext): Generator<Statement, void> {
  return readFile(source, { context, includes: 0 }, 0);
}

function* readFile(source: Source, reading: Reading, depth: number): Generator<Statement, void> {
  const lines = new LineReader(source);
  const conditionals = new Conditionals(reading.context);
  for (let line = lines.next(); line; line = lines.next()) {
    try {
      if (conditionals.take(line.text, line.at)) continue;
      if (conditionals.isSkipping) skipLine(line, lines);
      else yield* readLine(line, lines, reading, depth);
    } catch (error) {
      report(located(error, line.at), reading.context);
    }
  }
  try {
    conditionals.end();
  } catch (error) {
    report(error, reading.context);
  }
}

/** Past a limit there is no going on, since each further line might cost as much again. */
function report(error: unknown, context: ReadingContext): void {
  if (!(error instanceof UserError) || !context.onMistake || error.code === "macro-limit") throw error;
  context.onMistake(error.complaint);
}

function skipLine(line: Line, lines: LineReader): void {
  const [, tag] = /^\+?[\w.]+\s+@=(.*)$/s.exec(line.text) ?? [];
  if (tag !== undefined) readBlock(tag.trim(), lines);
}

function* readLine(line: Line, lines: LineReader, reading: Reading, depth: number): Generator<Statement, void> {
  const { text, at } = line;
  const { macros, dialect, host } = reading.context;
  const queue = dialect === "submit" && QUEUE.exec(text);
  if (queue) return yield { kind: "queue", text: text.slice(queue[0].length), lines, at };
  const [, keyword, before = "", after = ""] = DIRECTIVE.exec(text) ?? [];
  if (keyword === undefined) {
    const isSectionHeading = text.startsWith("[") && !/[=:]/.test(text);
    if (!isSectionHeading) yield readAssignment(line, lines, reading.context);
    return;
  }
  const options = macros.expand(before).trim();
  const target = (): string => macros.expand(after).trim();
  switch (keyword.toLowerCase()) {
    case "use":
      return yield { kind: "use", category: options, templates: plainSpaces(after).trim(), at };
    case "warning":
      return yield { kind: "warning", message: target(), at };
    case "error":
      throw new UserError({
        code: "error-statement",
        problem: target() || "the file stops here with an error statement",
      });
    default: {
      checkIncludeLimits(++reading.includes, depth);
      const included = fetchInclude(options, target(), host);
      if (included) yield* readFile(included, reading, depth + 1);
    }
  }
}

function checkIncludeLimits(count: number, depth: number): void {
  const cure = "look for a file that includes itself";
  if (depth >= MACRO_LIMITS.includeDepth) {
    throw pastLimit(`includes are nested more than ${MACRO_LIMITS.includeDepth} deep`, cure);
  }
  if (count > MACRO_LIMITS.includes) throw pastLimit(`more than ${MACRO_LIMITS.includes} files are included`, cure);
}

function readAssignment({ text, at }: Line, lines: LineReader, { macros, dialect }: ReadingContext): Assignment {
  const operator = operatorIndex(text, dialect);
  if (operator <= 0) throw notAStatement(text, dialect);
  const left = plainSpaces(text.slice(0, operator));
  const right = text.slice(operator + 1).trimStart();
  const isBlock = left.endsWith(" @") || left.endsWith("\t@");
  const given = checkLength(isBlock ? readBlock(right.trim(), lines) : right);
  const [plus = "", joint = ""] = APPEND.exec(left) ?? [];
  const [name = "", ...stray] = macros
    .expand(left.slice(0, left.length - (isBlock ? 1 : plus.length)))
    .trim()
    .split(/\s+/);
  if (!NAME[dialect].test(name)) {
    throw new UserError({
      code: "syntax",
      problem: `"${excerpt(name)}" is not a valid name`,
      cure: "use only letters, digits, _ and . in a name; if the line continues the one above, end that one with \\",
    });
  }
  const value = plus ? appended(name.replace(/^\+/, "MY."), joint, given, macros) : given;
  return { kind: "assignment", name, value, at, ...(stray.length > 0 && { stray: stray.join(" ") }) };
}

/** `+=` joins with a space, `+,=` with a comma, and `+&&=` with the operator between spaces. */
function appended(name: string, joint: string, more: string, macros: Expander): string {
  if (!macros.scope.lookup(name.toLowerCase())) return more;
  return `$(${name})${joint.length > 1 ? ` ${joint} ` : joint || " "}${more}`;
}

/** Old configuration files may have a colon for the equals sign. */
function operatorIndex(text: string, dialect: ReadingContext["dialect"]): number {
  const colon = dialect === "config" && /^[\w./]+\s*:/.exec(text);
  return colon ? colon[0].length - 1 : text.indexOf("=");
}

function notAStatement(text: string, dialect: ReadingContext["dialect"]): UserError {
  const [, directive] = /^@?(include|use)\s/i.exec(text) ?? [];
  const form = directive?.toLowerCase() === "use" ? "use CATEGORY : TEMPLATE" : "include : FILE";
  const forms = dialect === "submit" ? "NAME = VALUE or a queue statement" : "NAME = VALUE";
  return new UserError({
    code: "syntax",
    problem: `cannot make sense of "${excerpt(text)}"`,
    cure: directive
      ? `add the colon: ${form}`
      : `write ${forms}; start a comment with #; if the line continues the one above, end that one with \\`,
  });
}

function readBlock(tag: string, lines: LineReader): string {
  const body: string[] = [];
  for (let line = lines.next(); line; line = lines.next()) {
    if (line.text === `@${tag}`) return body.join("\n");
    body.push(line.text);
  }
  throw new UserError({
    code: "syntax",
    problem: `the value that starts with @=${excerpt(tag)} never ends`,
    cure: `end it with a line that holds only @${excerpt(tag)}`,
  });
}

interface ConditionContext {
  readonly macros: Expander;
  /** Answers `if defined use CATEGORY:NAME`. */
  hasTemplate?(category: string, name: string | undefined): boolean;
}

interface OpenIf {
  readonly at: SourcePosition;
  /** "waiting" until a branch is taken, and "done" after it. */
  state: "waiting" | "taken" | "done";
  hasElse: boolean;
}

const KEYWORD = /^(if|elif|else\s+if|else|endif)(?:\s+(.*))?$/is;
const NUMBER = /^[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?$/i;

/** Follows the `if`, `elif`, `else` and `endif` lines of one file. */
export class Conditionals {
  readonly #open: OpenIf[] = [];

  constructor(private readonly context: ConditionContext) {}

  get isSkipping(): boolean {
    return this.#open.some(({ state }) => state !== "taken");
  }

  /** Acts on the line if it is one of the four, and says whether it was. */
  take(text: string, at: SourcePosition): boolean {
    const [, word, condition = ""] = KEYWORD.exec(text) ?? [];
    if (word === undefined) return false;
    const keyword = word.toLowerCase().replace(/^else\s+if/, "elif");
    if (keyword === "if") this.#begin(condition, at);
    else this.#continue(keyword, condition);
    return true;
  }

  end(): void {
    const unclosed = this.#open.pop();
    if (!unclosed) return;
    throw new UserError({
      code: "syntax",
      problem: "this if has no endif",
      cure: "add one in the same file",
      at: unclosed.at,
    });
  }

  #begin(condition: string, at: SourcePosition): void {
    if (this.#open.length >= MACRO_LIMITS.conditionDepth) {
      throw pastLimit(`ifs are nested more than ${MACRO_LIMITS.conditionDepth} deep`, "look for a missing endif");
    }
    const opened: OpenIf = { at, state: this.isSkipping ? "done" : "waiting", hasElse: false };
    this.#open.push(opened);
    if (opened.state === "waiting" && holds(condition, this.context)) opened.state = "taken";
  }

  #continue(keyword: string, condition: string): void {
    const current = this.#open.at(-1);
    if (!current) {
      throw new UserError({
        code: "syntax",
        problem: `${keyword} has no matching if`,
        cure: "remove it, or add the if",
      });
    }
    if (keyword === "endif") {
      this.#open.pop();
      return;
    }
    if (current.hasElse) {
      throw new UserError({
        code: "syntax",
        problem: `${keyword} follows an else`,
        cure: "put else last, and only once",
      });
    }
    current.hasElse = keyword === "else";
    if (current.state !== "waiting") current.state = "done";
    else if (keyword === "else" || holds(condition, this.context)) current.state = "taken";
  }
}

function holds(condition: string, context: ConditionContext): boolean {
  const expanded = plainSpaces(context.macros.expand(condition)).trim();
  const isNegated = expanded.startsWith("!");
  const truth = condition === "" ? undefined : truthOf(expanded.slice(isNegated ? 1 : 0).trim(), context);
  if (truth !== undefined) return truth !== isNegated;
  throw new UserError({
    code: "bad-condition",
    problem: `"${excerpt(expanded)}" is not a valid if condition`,
    cure: 'use true, false, a number, "defined NAME" or "version >= X.Y"; for more, set T = EXPRESSION and write if $INT(T)',
  });
}

function truthOf(text: string, context: ConditionContext): boolean | undefined {
  if (text === "") return false;
  const [, keyword, rest = ""] = /^(defined|version)(?:\s+(.*))?$/is.exec(text) ?? [];
  if (keyword === undefined) return literalTruthOf(text);
  return keyword.toLowerCase() === "defined" ? isDefined(rest, context) : versionHolds(rest);
}

function literalTruthOf(text: string): boolean | undefined {
  if (/^(true|yes|t)$/i.test(text)) return true;
  if (/^(false|no|f)$/i.test(text)) return false;
  return NUMBER.test(text) ? Number(text) !== 0 : undefined;
}

function isDefined(text: string, context: ConditionContext): boolean | undefined {
  const [, category, name] = /^use\s+(\w+)(?:\s*:\s*(\w+))?$/i.exec(text) ?? [];
  if (category !== undefined) return context.hasTemplate?.(category, name) ?? false;
  if (text === "") return false;
  if (NUMBER.test(text) || /^(true|false|yes|no)$/i.test(text)) return true;
  return /^[\w./]+$/.test(text) ? Boolean(context.macros.scope.lookup(text.toLowerCase())) : undefined;
}

/** A version of two numbers equals every release in its series. What follows the version is passed over. */
function versionHolds(text: string): boolean | undefined {
  const [, operator, version] = /^([<>=!]=|[<>=])\s*v?(\d+\.\d+(?:\.\d+)?)(?!\w)/i.exec(text) ?? [];
  if (operator === undefined || version === undefined) return undefined;
  const own = CONDOR_VERSION.split(".");
  const differences = version.split(".").map((number, index) => Number(own[index]) - Number(number));
  const order = differences.find((difference) => difference !== 0) ?? 0;
  if (operator === "!=") return order !== 0;
  return operator.includes(order === 0 ? "=" : order < 0 ? "<" : ">");
}

export interface Source {
  readonly file: string;
  /** As `decodeUserText` returns it: lines end in "\n". */
  readonly text: string;
}

export interface Line {
  readonly text: string;
  /** Where the line starts. */
  readonly at: SourcePosition;
}

export class LineReader {
  #offset = 0;
  #number = 0;

  constructor(readonly source: Source) {}

  /** The next line that is neither blank nor a comment, trimmed and joined with those that continue it. */
  next(): Line | undefined {
    let text = this.#nextUncommented();
    while (text === "") text = this.#nextUncommented();
    if (text === undefined) return undefined;
    const at = this.#position();
    let joined = "";
    while (text.endsWith("\\")) {
      joined += text.slice(0, -1);
      text = this.#nextUncommented() ?? "";
    }
    return { text: joined + text, at };
  }

  /** The next line exactly as written. */
  nextPhysical(): Line | undefined {
    const text = this.#advance();
    return text === undefined ? undefined : { text, at: this.#position() };
  }

  #position(): SourcePosition {
    return { file: this.source.file, line: this.#number };
  }

  #nextUncommented(): string | undefined {
    let text = this.#advance()?.trim();
    while (text?.startsWith("#")) text = this.#advance()?.trim();
    return text;
  }

  #advance(): string | undefined {
    const { text } = this.source;
    if (this.#offset >= text.length) return undefined;
    const newline = text.indexOf("\n", this.#offset);
    const end = newline < 0 ? text.length : newline;
    const line = text.slice(this.#offset, end);
    this.#offset = end + 1;
    this.#number++;
    return line;
  }
}

/** What `include` needs of the outside world. Each function throws a `UserError` if it fails. */
export interface IncludeHost {
  /** Undefined if there is no such file. */
  read(path: string): Uint8Array | undefined;
  /** The standard output of a command line. */
  run(commandLine: string): Uint8Array;
  write(path: string, bytes: Uint8Array): void;
}

const OPTIONS = /^(ifexists?\b)?\s*(?:(command|output)\b\s*(?:into\s+(.+))?)?$/is;

/** Fetches what `include OPTIONS : TARGET` names, once both are expanded. */
function fetchInclude(options: string, target: string, host: IncludeHost): Source | undefined {
  const found = OPTIONS.exec(options);
  if (!found || target === "") {
    throw new UserError({
      code: "syntax",
      problem: found ? "include names no file" : `include does not know "${excerpt(options)}"`,
      cure: "write include [ifexist] [command [into CACHE]] : FILE-OR-COMMAND",
    });
  }
  const [, optional, command, cache] = found;
  if (command || target.endsWith("|")) {
    try {
      return outputOf(target.replace(/\|$/, "").trim(), cache, host);
    } catch (error) {
      if (optional && error instanceof UserError) return undefined;
      throw error;
    }
  }
  const bytes = host.read(target);
  if (bytes) return { file: target, text: decodeUserText(bytes, target) };
  if (optional) return undefined;
  throw new UserError({
    code: "missing-include",
    problem: `the included file ${target} does not exist`,
    cure: "correct its name, or write include ifexist if it may be absent",
  });
}

function outputOf(commandLine: string, cache: string | undefined, host: IncludeHost): Source {
  const cached = cache === undefined ? undefined : host.read(cache);
  const bytes = cached ?? host.run(commandLine);
  if (cache !== undefined && !cached) host.write(cache, bytes);
  const file = cache ?? `${commandLine} |`;
  return { file, text: decodeUserText(bytes, file) };
}
