import { type Complaint, type SourcePosition, UserError } from "../../base/errors.ts";
import { plainSpaces } from "../text.ts";
import { Conditionals, type ConditionContext } from "./conditions.ts";
import { fetchInclude, type IncludeHost } from "./includes.ts";
import { checkLength, MACRO_LIMITS, pastLimit } from "./limits.ts";
import { type Line, LineReader, type Source } from "./lines.ts";
import { excerpt, located } from "./mistakes.ts";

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
  onMistake?(complaint: Complaint): void;
}

interface Reading {
  readonly context: ReadingContext;
  includes: number;
}

const QUEUE = /^queue(?:\s+(?![\s=])|$)/i;
const DIRECTIVE = /^@?(include|use|error|warning)(\s[^:=]*)?:(.*)$/is;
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
  const value = checkLength(isBlock ? readBlock(right.trim(), lines) : right);
  const [name = "", ...stray] = macros
    .expand(isBlock ? left.slice(0, -1) : left)
    .trim()
    .split(/\s+/);
  if (!NAME[dialect].test(name)) {
    throw new UserError({
      code: "syntax",
      problem: `"${excerpt(name)}" is not a valid name`,
      cure: "use only letters, digits, _ and . in a name; if the line continues the one above, end that one with \\",
    });
  }
  return { kind: "assignment", name, value, at, ...(stray.length > 0 && { stray: stray.join(" ") }) };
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
