import { type SourcePosition, UserError } from "../../base/errors.ts";
import { type Expr, parseExpr, printExpr } from "../classad/index.ts";
import { Conditionals, checkLength, Expander, excerpt, LineReader, located, type Source } from "../macros/index.ts";
import { NamePattern } from "./name-pattern.ts";

const VERBS = ["SET", "DEFAULT", "EVALSET", "EVALMACRO", "COPY", "RENAME", "DELETE"] as const;
type Verb = (typeof VERBS)[number];

export interface Command {
  readonly kind: Verb;
  /** A name or, after `COPY`, `RENAME` and `DELETE`, a pattern. Macros in this and in `operand` are unexpanded. */
  readonly subject: string;
  readonly operand: string;
}

export type Statement = { readonly at: SourcePosition } & (
  | Command
  | { readonly kind: "macro"; readonly name: string; readonly value: string }
  | { readonly kind: "branch" | "requirements"; readonly text: string }
);

export interface Transform {
  readonly file: string;
  /** Judged before any command, wherever it stands. */
  readonly requirements?: { readonly text: string; readonly at: SourcePosition };
  readonly statements: readonly Statement[];
}

const BRANCH = /^(if|elif|else\s+if|else|endif)(?:\s+(.*))?$/is;
const ASSIGNMENT = /^([\w.]+)\s*=\s*(.*)$/s;
const OPERANDS = /^(\/(?:\\.|[^\\/])*\/\w*|[^\s=,]+)\s*[=,]?\s*(.*)$/s;
const NO_MACROS = new Expander({ lookup: () => undefined, environment: () => undefined, random: () => 0 });

/** Finds every mistake that does not depend on a macro, also in branches that are not taken. */
export function parseTransform(source: Source): Transform {
  if (source.text.trimStart().startsWith("[")) return parseClassAdForm(source);
  const lines = new LineReader(source);
  const nesting = new Conditionals({ macros: NO_MACROS });
  const statements: Statement[] = [];
  let requirements: Transform["requirements"];
  for (let line = lines.next(); line; line = lines.next()) {
    try {
      const statement = parseStatement(line.text, line.at);
      if (statement?.kind === "branch") checkBranch(line.text, line.at, nesting);
      if (statement?.kind === "requirements") requirements = statement;
      else if (statement) statements.push(statement);
    } catch (error) {
      throw located(error, line.at);
    }
  }
  nesting.end();
  return { file: source.file, requirements, statements };
}

/** The commands of the ClassAd form, in the order in which they run. */
const PREFIXES: readonly (readonly [string, Verb])[] = [
  ["copy_", "COPY"],
  ["delete_", "DELETE"],
  ["set_", "SET"],
  ["eval_set_", "EVALSET"],
];
const STRING_OR_NAME = /"(?:\\.|[^"\\])*"|(?<![\w.])(?:(MY|TARGET)\.)?([A-Za-z_]\w*)\b(?!\()/gi;

/** The old form, as in `[ Requirements = RequestCpus > 8; copy_Rank = "OldRank"; set_Wide = true ]`. */
function parseClassAdForm({ file, text }: Source): Transform {
  const at = { file };
  const ad = parseExpr(text, "new");
  if (ad.kind !== "record") throw mistake("there is more after the closing ]", "write one ClassAd");
  const entries = new Map(ad.entries.map(([name, expr]) => [name.toLowerCase(), expr]));
  const escaped = (operand: string): string => operand.replaceAll("$", "$(DOLLAR)");
  const operandOf = (kind: Verb, name: string, expr: Expr): string => {
    if (kind === "DELETE") return "";
    if (kind !== "COPY") return escaped(kind === "SET" ? printExpr(expr) : withOwnAttributes(expr, entries));
    if (expr.kind === "literal" && typeof expr.value === "string") return requireName(expr.value);
    throw mistake(`${name} is not a string`, "give the new name in double quotes");
  };
  const sorted = ad.entries.toSorted(([left], [right]) => (left.toLowerCase() < right.toLowerCase() ? -1 : 1));
  const statements = PREFIXES.flatMap(([prefix, kind]) =>
    sorted
      .filter(([name]) => name.toLowerCase().startsWith(prefix))
      .map(([name, expr]) => ({
        kind,
        subject: requireName(name.slice(prefix.length)),
        operand: operandOf(kind, name, expr),
        at,
      })),
  );
  const test = entries.get("requirements");
  return { file, requirements: test && { text: escaped(withOwnAttributes(test, entries)), at }, statements };
}

/** In this form a name is the transform's own attribute if it has one, and otherwise the job's, as is `TARGET.Name`. */
function withOwnAttributes(expr: Expr, own: ReadonlyMap<string, Expr>, outer: readonly Expr[] = []): string {
  const inlined = printExpr(expr).replace(STRING_OR_NAME, (whole, scope?: string, name?: string) => {
    if (name === undefined) return whole;
    const value = scope?.toUpperCase() === "TARGET" ? undefined : own.get(name.toLowerCase());
    if (!value || value === expr || outer.includes(value)) return name;
    return `(${withOwnAttributes(value, own, [...outer, expr])})`;
  });
  return checkLength(inlined);
}

export function requireName(name: string): string {
  if (/^[A-Za-z_]\w{0,255}$/.test(name)) return name;
  throw mistake(`"${excerpt(name)}" is not an attribute name`, "use letters, digits and underscores");
}

function parseStatement(text: string, at: SourcePosition): Statement | undefined {
  if (BRANCH.test(text)) return { kind: "branch", text, at };
  const [, name, value = ""] = ASSIGNMENT.exec(text) ?? [];
  if (name !== undefined) return { kind: "macro", name, value, at };
  const [word = ""] = text.split(/\s/, 1);
  const [keyword, rest] = [word.toUpperCase(), text.slice(word.length).trim()];
  // Only a job router acts on `UNIVERSE`.
  if (keyword === "NAME" || keyword === "UNIVERSE" || (keyword === "TRANSFORM" && rest === "")) return undefined;
  if (keyword === "REQUIREMENTS") {
    ifPlain(rest, parseExpr);
    return { kind: "requirements", text: rest, at };
  }
  const kind = VERBS.find((verb) => verb === keyword);
  if (kind) return { ...parseCommand(kind, rest), at };
  throw mistake(
    `cannot make sense of "${excerpt(text)}"`,
    `start the line with REQUIREMENTS, ${VERBS.join(", ")} or if`,
  );
}

function parseCommand(kind: Verb, text: string): Command {
  const [, subject = "", operand = ""] = OPERANDS.exec(text) ?? [];
  const movesAttributes = kind === "COPY" || kind === "RENAME" || kind === "DELETE";
  if (subject === "" || (operand === "") !== (kind === "DELETE")) {
    const form = kind === "DELETE" ? "NAME" : movesAttributes ? "NAME NEW_NAME" : "NAME EXPRESSION";
    throw mistake(`${kind} has the wrong number of operands`, `write ${kind} ${form}`);
  }
  if (movesAttributes && subject.startsWith("/")) {
    ifPlain(subject, (pattern) => new NamePattern(pattern));
  } else {
    ifPlain(subject, requireName);
    if (operand) ifPlain(operand, movesAttributes ? requireName : parseExpr);
  }
  return { kind, subject, operand };
}

function checkBranch(text: string, at: SourcePosition, nesting: Conditionals): void {
  const [, keyword = "", condition = ""] = BRANCH.exec(text) ?? [];
  const hasCondition = !/^(else|endif)$/i.test(keyword);
  if (hasCondition) ifPlain(condition, () => new Conditionals({ macros: NO_MACROS }).take(`if ${condition}`, at));
  nesting.take(hasCondition ? `${keyword} true` : keyword, at);
}

function ifPlain(text: string, check: (text: string) => unknown): void {
  if (!/\$\w*\(/.test(text)) check(text);
}

function mistake(problem: string, cure: string): UserError {
  return new UserError({ code: "bad-transform", problem, cure });
}
