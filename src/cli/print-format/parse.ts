// HTCondor's print format language. This file reads one, `functions.ts` has the names that may follow PRINTAS, and
// `layout.ts` prints ads by it.
import { type ErrorInfo, UserError } from "../../base/errors.ts";
import { nearestName } from "../../base/names.ts";
import { plainExpression } from "../../languages/text.ts";
import { parseGiven } from "../listing/expressions.ts";
import { unescaped } from "../listing/fields.ts";
import { PRINT_FUNCTIONS, type PrintFunction } from "./functions.ts";

export interface FormatColumn {
  expression: string;
  heading: string;
  /** Negative for text at the left. Without it, the column starts as wide as its heading. */
  width?: number;
  /** What becomes of a value that is wider than `width`. By default text is cut, and a number overflows. */
  excess?: "widens" | "overflows" | "is cut";
  align?: "LEFT" | "RIGHT";
  printf?: string;
  printAs?: PrintFunction;
  /** Stands for a missing value. Doubled, it fills the column. */
  filler?: string;
  hasPrefix: boolean;
  hasSuffix: boolean;
}

export interface PrintFormat {
  /** `AUTOCLUSTER`, or a type of ad. */
  from?: string;
  isUnique: boolean;
  hasTitle: boolean;
  hasHeadings: boolean;
  hasSummary: boolean;
  /** Present if each value follows its label, and there are no headings. */
  labelSeparator?: string;
  readonly separators: Record<Separator, string>;
  readonly columns: FormatColumn[];
  /** Replace the standard summary. */
  readonly summaryColumns: FormatColumn[];
  readonly constraints: string[];
  readonly sortKeys: { readonly expression: string; readonly descends: boolean }[];
  readonly warnings: ErrorInfo[];
}

type Separator = "RECORDPREFIX" | "RECORDSUFFIX" | "FIELDPREFIX" | "FIELDSUFFIX";

const SECTION = /^(SELECT|WHERE|AND|GROUP(?:\s+BY)?|SUMMARY|JOIN)(?:\s+|$)/;
const LOWER_CASE_SECTION = /^(?:select(?:\s+\w+)*|group\s+by\b.*|(?:where|summary)\s+\w.*)$/i;
const COLUMN_KEYWORDS = "ALWAYS AS AUTO FIT LEFT NOPREFIX NOSUFFIX OR PRINTAS PRINTF RENDERAS RIGHT TRUNCATE WIDTH";
const SORT_KEYWORDS = "AS ASCENDING DESCENDING";
const MAX_WIDTH = 9999;

export function parsePrintFormat(text: string, file: string): PrintFormat {
  const format: PrintFormat = {
    isUnique: false,
    hasTitle: true,
    hasHeadings: true,
    hasSummary: false,
    separators: { RECORDPREFIX: "", RECORDSUFFIX: "\n", FIELDPREFIX: " ", FIELDSUFFIX: "" },
    columns: [],
    summaryColumns: [],
    constraints: [],
    sortKeys: [],
    warnings: [],
  };
  let section = "SELECT";
  for (const { line, statement } of statementsOf(text)) {
    const at = { file, line };
    const [opening = "", keyword] = SECTION.exec(statement) ?? [];
    section = keyword ?? section;
    const rest = statement.slice(opening.length);
    try {
      for (const word of readStatement(format, section, rest, keyword !== undefined)) {
        const cure = "write keywords in capitals, and put text with spaces in quotes";
        format.warnings.push({ code: "print-format", problem: `"${word}" is not a keyword here`, cure, at });
      }
    } catch (error) {
      throw error instanceof UserError ? new UserError({ ...error.complaint, at }) : error;
    }
  }
  if (format.columns.length > 0 || format.hasSummary) return format;
  const cure = "write SELECT, and below it an attribute on each line";
  throw new UserError({ code: "print-format", problem: "the print format has no columns", cure, at: { file } });
}

/** A line that ends in a backslash goes on in the next one, and so does a condition. */
function statementsOf(text: string): { line: number; statement: string }[] {
  const statements: { line: number; statement: string }[] = [];
  for (const [index, written] of text.split("\n").entries()) {
    const line = plainExpression(written).trim();
    if (line === "" || line.startsWith("#")) continue;
    const last = statements.at(-1);
    if (last && (last.statement.endsWith("\\") || (/^(WHERE|AND)\b/.test(last.statement) && !SECTION.test(line))))
      last.statement = `${last.statement.replace(/\\$/, "")} ${line}`;
    else statements.push({ line: index + 1, statement: line });
  }
  return statements;
}

/** Returns the words that mean nothing. HTCondor passes over them, so files in use have some. */
function readStatement(format: PrintFormat, section: string, text: string, isOpening: boolean): string[] {
  if (section === "JOIN") throw mistake("JOIN is not part of the language", "remove the line");
  if (section === "SELECT" && isOpening) return readSelect(format, new Words(text));
  if (section === "SUMMARY" && isOpening) {
    const words = [...new Words(text)];
    format.hasSummary = !words.includes("NONE");
    return words.filter((word) => word !== "NONE" && word !== "STANDARD");
  }
  if (text === "") return [];
  if (section === "WHERE" || section === "AND") {
    format.constraints.push(splitExpression(text, "#")[0]);
    return [];
  }
  if (LOWER_CASE_SECTION.test(text) && !isOpening)
    throw mistake(`"${text}" is not understood`, "write keywords in capitals");
  if (section.startsWith("GROUP")) {
    const [expression, rest] = splitExpression(text, SORT_KEYWORDS);
    format.sortKeys.push({ expression, descends: [...rest].includes("DESCENDING") });
    return [];
  }
  const [expression, words] = splitExpression(text, COLUMN_KEYWORDS);
  const column = { expression, heading: expression, hasPrefix: true, hasSuffix: true };
  (section === "SUMMARY" ? format.summaryColumns : format.columns).push(column);
  return readColumn(column, words);
}

function readSelect(format: PrintFormat, words: Words): string[] {
  const unknown: string[] = [];
  for (const word of words) {
    if (word === "FROM") format.from = words.after(word);
    else if (word === "UNIQUE") format.isUnique = true;
    else if (word === "BARE") format.hasTitle = format.hasHeadings = false;
    else if (word === "NOTITLE") format.hasTitle = false;
    else if (word === "NOHEADER") format.hasHeadings = false;
    else if (word === "NOSUMMARY") format.hasSummary = false;
    else if (word === "LABEL") format.labelSeparator = " = ";
    else if (word === "SEPARATOR") format.labelSeparator = unescaped(words.after(word));
    else if (Object.hasOwn(format.separators, word))
      format.separators[word as Separator] = unescaped(words.after(word));
    else unknown.push(word);
  }
  return unknown;
}

function readColumn(column: FormatColumn, words: Words): string[] {
  const unknown: string[] = [];
  for (const word of words) {
    if (word === "AS") column.heading = words.after(word).replace(/\\[nrt]/g, unescaped);
    else if (word === "WIDTH") Object.assign(column, widthOf(words.after(word)));
    else if (word === "AUTO") column.excess = "widens";
    else if (word === "FIT") column.excess ??= "overflows";
    else if (word === "TRUNCATE") column.excess = "is cut";
    else if (word === "LEFT" || word === "RIGHT") column.align = word;
    else if (word === "NOPREFIX") column.hasPrefix = false;
    else if (word === "NOSUFFIX") column.hasSuffix = false;
    else if (word === "PRINTF") column.printf = words.after(word);
    else if (word === "PRINTAS" || word === "RENDERAS") column.printAs = functionNamed(words.after(word));
    else if (word === "OR") column.filler = fillerOf(words.after(word));
    else if (word !== "ALWAYS") unknown.push(word);
  }
  return unknown;
}

function widthOf(word: string): Pick<FormatColumn, "width" | "excess"> {
  if (word === "AUTO") return { excess: "widens" };
  if (/^[-+]?\d+$/.test(word) && Math.abs(Number(word)) <= MAX_WIDTH) return { width: Number(word) };
  throw mistake(`WIDTH cannot be "${word}"`, `write AUTO, or a whole number up to ${MAX_WIDTH}`);
}

function fillerOf(word: string): string {
  if (/^([ ?*._#0-])\1*$/.test(word)) return word;
  throw mistake(`OR cannot print "${word}"`, 'write one of ?*.-_#0, or use an expression such as Name ?: "text"');
}

function functionNamed(name: string): PrintFunction {
  const found = PRINT_FUNCTIONS.get(name.toUpperCase());
  if (found) return found;
  const names = [...PRINT_FUNCTIONS.keys()];
  const nearest = nearestName(name.toUpperCase(), names);
  throw mistake(`PRINTAS has no function ${name}`, nearest ? `did you mean ${nearest}?` : `use ${names.join(", ")}`);
}

/** The first keyword or comment outside a string ends the expression. */
function splitExpression(text: string, keywords: string): [expression: string, rest: Words] {
  const ends = new RegExp(`"(?:\\\\.|[^"\\\\])*"|(\\s)(?:#|(?:${keywords.replaceAll(" ", "|")})(?!\\S))`, "g");
  const end = [...text.matchAll(ends)].find(([, space]) => space)?.index ?? text.length;
  const expression = text.slice(0, end).trim();
  const miswritten = expression
    .split(/\s+/)
    .find((word, at) => at > 0 && keywords.split(" ").includes(word.toUpperCase()));
  try {
    parseGiven(expression, "an expression");
  } catch (error) {
    throw miswritten ? mistake(`"${miswritten}" is not a keyword`, "write keywords in capitals") : error;
  }
  return [expression, new Words(text.slice(end))];
}

/** The words of a line, up to a comment. One that starts with a quote runs to the next such quote. */
class Words {
  private readonly left: string[];

  constructor(text: string) {
    this.left = text.match(/'[^']*'|"[^"]*"|\S+/g) ?? [];
  }

  *[Symbol.iterator](): Generator<string> {
    for (let word = this.left.shift(); word !== undefined && !word.startsWith("#"); word = this.left.shift())
      yield word;
  }

  after(keyword: string): string {
    const word = this.left.shift();
    if (word === undefined) throw mistake(`nothing follows ${keyword}`, "give its value on the same line");
    if (!/^['"]/.test(word)) return word;
    if (word.length > 1 && word.endsWith(word.charAt(0))) return word.slice(1, -1);
    throw mistake(`the quote after ${keyword} is not closed`, "close it on the same line");
  }
}

function mistake(problem: string, cure: string): UserError {
  return new UserError({ code: "print-format", problem, cure });
}
