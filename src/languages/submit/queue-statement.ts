import type { CsvError, Options } from "csv-parse/sync";
import { type SourcePosition, UserError } from "../../base/errors.ts";
import { csv } from "../../base/libraries.ts";
import { excerpt, type IncludeHost, type Line, type LineReader, type Source } from "../macros/index.ts";
import { decodeKeepingBytes, encodingWarning, plainSpaces } from "../text.ts";
import { commentAdvice, constantNumber, type SubmitFiles, type Submitter, type Warnings, wordList } from "./job.ts";
import { fullPath, withoutMatchMacros } from "./paths.ts";

/** Python's `[start:end:step]`, except that `[n]` means `[n:]`. */
interface Slice {
  readonly start?: number;
  readonly end?: number;
  readonly step: number;
}

interface ItemClause {
  readonly keyword: "in" | "from" | "matching";
  readonly variables: readonly string[];
  readonly only?: "files" | "dirs";
  /** `from table`: the items are CSV, whose first row names the variables. */
  readonly isTable?: boolean;
  readonly slice: Slice;
  /** `text` is all there is, is all there is between parentheses, or is the start of a list that later lines continue. */
  readonly form: "bare" | "enclosed" | "open";
  readonly text: string;
}

export interface QueueStatement {
  /** Jobs for each item. */
  readonly count: number;
  readonly items?: ItemClause;
}

const KEYWORD = /(?<![^\s(])(in|from|matching)(?![^\s(])/i;
const VARIABLE = /^[A-Za-z_][\w.]*$/;
const SLICE = /^\[([-+]?\d+)?(?::([-+]?\d+)?)?(?::([-+]?\d+)?)?\]\s*/;
const TABLE = /^table\s+/i;
const KIND = /^(files|dirs|any)(?![^\s([])\s*/i;

/** Parses what follows the word `queue`, with its macros already expanded. */
export function parseQueueStatement(text: string): QueueStatement {
  const found = KEYWORD.exec(text);
  if (!found) return { count: parseCount(text.trim()) };
  const keyword = found[0].toLowerCase() as ItemClause["keyword"];
  const { countText, variables } = splitHead(text.slice(0, found.index));
  const { rest, ...selection } = takeSelection(keyword, text.slice(found.index + keyword.length).trim());
  if (rest === "")
    throw badQueue(`nothing follows "${keyword}"`, "add the items, or end the line with ( to open a list");
  return { count: parseCount(countText), items: { keyword, variables, ...selection, ...listOf(rest) } };
}

function badQueue(problem: string, cure: string): UserError {
  return new UserError({ code: "bad-queue", problem: `invalid queue statement: ${problem}`, cure });
}

function parseCount(text: string): number {
  const count = text === "" ? 1 : constantNumber(text);
  if (count !== undefined && count >= 0) return Math.trunc(count);
  const forms = "write queue N, queue NAME in (A, B), queue NAMES from FILE or queue NAME matching PATTERN";
  throw badQueue(`"${text}" is not a number of jobs`, commentAdvice({ text }) ?? forms);
}

/** The names at the end are the variables, and whatever precedes them is the count. */
function splitHead(head: string): { countText: string; variables: string[] } {
  const words = Array.from(head.matchAll(/[^\s,]+/g));
  const lastOfCount = words.findLast(([word]) => !VARIABLE.test(word));
  const countEnd = lastOfCount ? lastOfCount.index + lastOfCount[0].length : 0;
  const variables = wordList(head.slice(countEnd));
  return { countText: head.slice(0, countEnd).trim(), variables: variables.length > 0 ? variables : ["Item"] };
}

function takeSelection(
  keyword: string,
  text: string,
): Pick<ItemClause, "only" | "isTable" | "slice"> & { rest: string } {
  let rest = text;
  const take = (pattern: RegExp): string[] | undefined => {
    const found = pattern.exec(rest) ?? undefined;
    rest = rest.slice(found?.[0].length);
    return found;
  };
  if (keyword !== "matching") {
    const takeTable = (): boolean => keyword === "from" && take(TABLE) !== undefined;
    const isTableFirst = takeTable();
    const slice = take(SLICE);
    if (!slice && rest.startsWith("[")) throw badQueue(`"${rest}" starts with a bad slice`, "write [START:END:STEP]");
    return { isTable: isTableFirst || takeTable(), slice: sliceOf(slice), rest };
  }
  const kindFirst = take(KIND);
  // In `[12].dat` the brackets belong to the pattern.
  const slice = /^\[[^\]]*\][\s(]/.test(rest) ? take(SLICE) : undefined;
  const kind = (kindFirst ?? take(KIND))?.[1]?.toLowerCase();
  return { only: kind === "files" || kind === "dirs" ? kind : undefined, slice: sliceOf(slice), rest };
}

function sliceOf(parts: string[] = []): Slice {
  const [start, end, step = 1] = parts.slice(1).map((part) => (part ? Number(part) : undefined));
  if (step === 0) throw badQueue("a slice cannot have a step of 0", "use a step of 1 or more");
  // HTCondor does not reverse the items either.
  return { start, end, step: Math.abs(step) };
}

function listOf(text: string): Pick<ItemClause, "form" | "text"> {
  if (!text.startsWith("(")) return { form: "bare", text };
  if (text.endsWith(")")) return { form: "enclosed", text: text.slice(1, -1).trim() };
  return { form: "open", text: text.slice(1).trim() };
}

const UP_TO_COMMA_OR_SPACE = /^([^\s,]*)\s*,?\s*/;

export interface ItemContext {
  readonly submitter: Submitter;
  /** It reads standard input for the path `-`. */
  readonly host: IncludeHost;
  /** The lines after the queue statement. */
  readonly lines: LineReader;
  readonly warnings: Warnings;
  readonly at: SourcePosition;
}

/** All the items of a queue statement, before any slice. */
export interface Items {
  readonly variables: readonly string[];
  readonly count: number;
  valuesOf(index: number): readonly string[];
}

export function readItems(clause: ItemClause, context: ItemContext): Items {
  if (clause.isTable) {
    const { variables, rows } = tableOf(clause, context);
    return { variables, count: rows.length, valuesOf: (index) => rows[index] ?? [] };
  }
  const { variables, keyword } = clause;
  const items = listedItems(clause, context);
  return {
    variables,
    count: items.length,
    valuesOf(index) {
      const item = items[index] ?? "";
      const values = splitRow(item, variables.length);
      if (keyword === "from") checkRow(item, values, variables, context);
      return values;
    },
  };
}

function tableOf(clause: ItemClause, context: ItemContext): Table {
  if (clause.form === "bare") return readTable({ file: clause.text, text: textFrom(clause.text, context) });
  const { file, line = 1 } = context.at;
  const lines = [clause.text];
  // Each row keeps its line's number, for messages.
  if (clause.form === "open")
    for (const { text, at } of linesUpToClosing(context.lines)) lines[(at.line ?? 0) - line] = text;
  return readTable({ file, text: lines.join("\n") }, line - 1);
}

function listedItems(clause: ItemClause, context: ItemContext): string[] {
  const lines = [
    clause.text,
    ...(clause.form === "open" ? linesUpToClosing(context.lines) : []).map(({ text }) => text),
  ];
  switch (clause.keyword) {
    case "in":
      return lines.flatMap(wordList);
    case "matching":
      return matchingItems(lines.flatMap(wordList), clause.only, context);
    case "from":
      return (clause.form === "bare" ? textFrom(clause.text, context).split("\n") : lines)
        .map((row) => row.trim())
        .filter((row) => /[^\s,]/.test(row));
  }
}

/** The positions that a slice selects. */
export function sliceRange({ start = 0, end, step }: Slice, length: number): { first: number; count: number } {
  const clamp = (index: number): number => (index < 0 ? Math.max(0, length + index) : Math.min(index, length));
  return { first: clamp(start), count: Math.max(0, Math.ceil((clamp(end ?? length) - clamp(start)) / step)) };
}

/** Cuts a row into one value for each variable. The last variable takes what remains. */
function splitRow(row: string, variableCount: number): string[] {
  if (variableCount === 1) return [row];
  // Programs that write rows use the ASCII unit separator, so that values may hold both.
  if (row.includes("\x1f")) return row.split("\x1f").map((value) => value.trim());
  const values: string[] = [];
  let rest = row;
  while (values.length < variableCount - 1 && rest !== "") {
    const [taken = "", value = ""] = UP_TO_COMMA_OR_SPACE.exec(rest) ?? [];
    values.push(value);
    rest = rest.slice(taken.length);
  }
  return rest === "" ? values : [...values, rest];
}

/** Spots the rows that a spreadsheet has cut in another way than `splitRow`. */
function checkRow(
  row: string,
  values: readonly string[],
  variables: readonly string[],
  { warnings, at }: ItemContext,
): void {
  const missing = variables[values.length];
  const cure = "separate the values with commas or spaces";
  const orTable = "for a CSV file with a heading, write queue from table";
  if (missing !== undefined) {
    const problem = `the row "${excerpt(row)}" has no value for ${missing}`;
    if (row.includes(";"))
      throw new UserError({ code: "short-row", problem, cure: `${cure}, not semicolons; ${orTable}` });
    warnings.add({ code: "short-row", problem: `${problem}, which stays empty`, cure, at });
  } else if (!row.includes("\x1f") && values.slice(0, -1).some((value) => /^"|;$/.test(value))) {
    const problem = `in the row ${excerpt(row)}, quotes and semicolons are part of the values`;
    warnings.add({ code: "odd-row", problem, cure: `${cure} alone; ${orTable}`, at });
  }
}

function linesUpToClosing(lines: LineReader): Line[] {
  const found: Line[] = [];
  for (let line = lines.next(); line; line = lines.next()) {
    if (line.text.startsWith(")")) return found;
    found.push(line);
  }
  throw badQueue("the list is never closed", "end the statement with ), or put ) at the start of a later line");
}

function textFrom(source: string, { host, warnings }: ItemContext): string {
  const bytes = source.endsWith("|") ? host.run(source.slice(0, -1).trim()) : host.read(source);
  if (!bytes) {
    const cure = "name it without quotes, relative to the folder that you submit from";
    throw new UserError({ code: "missing-items", problem: `the item file ${source} does not exist`, cure });
  }
  const text = decodeKeepingBytes(bytes, source);
  warnings.add(encodingWarning(text, source));
  return text;
}

function matchingItems(patterns: readonly string[], only: ItemClause["only"], context: ItemContext): string[] {
  const { submitter, warnings, at } = context;
  const noteUnreadable = (folder: string): void => {
    const problem = `you may not read the folder ${folder}, so nothing in it is matched`;
    warnings.add({ code: "unreadable-folder", problem, cure: "check its permissions", at });
  };
  const items = patterns.flatMap((pattern) => {
    const paths = matchingPaths(pattern, submitter.folder, submitter.files, noteUnreadable).filter(
      (path) => only === undefined || path.endsWith("/") === (only === "dirs"),
    );
    if (paths.length === 0) warnings.add({ code: `no match: ${pattern}`, problem: `nothing matches ${pattern}`, at });
    return paths;
  });
  const padded = items.find((path) => path !== path.trim());
  if (padded !== undefined) {
    const problem = `the name "${padded}" starts or ends with white space, which a command's value loses`;
    warnings.add({ code: "padded-name", problem, cure: "rename the file", at });
  }
  // A file's name is no macro, whatever it looks like.
  return Array.from(new Set(items), (path) =>
    /\$\w*\(/.test(path) ? withoutMatchMacros(path).replaceAll("$", "$(DOLLAR)") : path,
  );
}

/** Stands for `*`; any other token is a test of one character. */
const ANY_RUN = "any run";
type Token = typeof ANY_RUN | ((character: string) => boolean);

const TOKEN = /\\.|\[[!^]?\]?(?:\[:\w+:\]|[^\]])*\]|./gsu;
const CLASSES = new Map([
  ["digit", "0-9"],
  ["lower", "a-z"],
  ["upper", "A-Z"],
  ["alpha", "a-zA-Z"],
  ["alnum", "a-zA-Z0-9"],
  ["xdigit", "a-fA-F0-9"],
]);

/** The paths that a shell pattern matches, sorted, with a slash after each folder. */
function matchingPaths(
  pattern: string,
  folder: string,
  files: SubmitFiles,
  noteUnreadable: (folder: string) => void,
): string[] {
  let paths = [pattern.startsWith("/") ? "/" : ""];
  const parts = pattern.split("/").filter((part) => part !== "");
  for (const [index, part] of parts.entries()) {
    const mustBeFolder = index < parts.length - 1 || pattern.endsWith("/");
    const matches = /[*?[\\]/.test(part) ? wildcardMatcher(part) : undefined;
    const namesIn = (parent: string): string[] => {
      if (!matches) return [part];
      const names = files.list(parent);
      if (names.length === 0 && !files.allows(parent, "read")) noteUnreadable(parent);
      return names.filter((name) => (!name.startsWith(".") || part.startsWith(".")) && matches(name));
    };
    paths = paths.flatMap((parent) =>
      namesIn(fullPath(folder, parent)).flatMap((name) => {
        const kind = files.kindOf(fullPath(folder, parent + name));
        if (kind === "folder") return [`${parent}${name}/`];
        // As in a shell, a wildcard also matches a link that leads nowhere.
        return (kind === "file" || matches) && !mustBeFolder ? [parent + name] : [];
      }),
    );
  }
  return paths.sort();
}

/** Matches `*`, `?` and `[a-z]`. It backs up only to the latest star, so no pattern takes exponential time. */
function wildcardMatcher(pattern: string): (name: string) => boolean {
  const tokens = (pattern.match(TOKEN) ?? []).map(tokenOf);
  return (name) => {
    const characters = Array.from(name);
    let [next, star, resume] = [0, -1, 0];
    for (let at = 0; at < characters.length; ) {
      const token = tokens[next];
      if (token === ANY_RUN) [star, resume] = [next++, at];
      else if (token?.(characters[at] ?? "")) [next, at] = [next + 1, at + 1];
      else if (star < 0) return false;
      else [next, at] = [star + 1, ++resume];
    }
    return tokens.slice(next).every((token) => token === ANY_RUN);
  };
}

function tokenOf(text: string): Token {
  if (text === "*") return ANY_RUN;
  if (text === "?") return () => true;
  if (text.length > 2 && text.startsWith("[")) return setToken(text.slice(1, -1));
  const literal = text.replace(/^\\(?=.)/s, "");
  return (character) => character === literal;
}

function setToken(body: string): Token {
  const negated = /^[!^]/.test(body);
  const members = body.slice(Number(negated)).replace(/\[:(\w+):\]/g, (_, name: string) => CLASSES.get(name) ?? "");
  const ranges = Array.from(members.matchAll(/(.)(?:-(.))?/gsu), ([, low = "", high = low]) => ({ low, high }));
  return (character) => ranges.some(({ low, high }) => low <= character && character <= high) !== negated;
}

// `queue from table`: CSV as spreadsheets, R and pandas save it.

interface Table {
  readonly variables: readonly string[];
  /** Each has one value for each variable. */
  readonly rows: readonly (readonly string[])[];
}

interface Row {
  readonly cells: readonly string[];
  /** Where it ends. */
  readonly at: SourcePosition;
}

/** Excel's note of the separator, above the heading. A program that takes it for a row pads it with empty cells. */
const SEPARATOR_NOTE = /^"?sep=(.)"?\1*\n/i;
/** A name holds none of these. R's `write.table` puts a space between quoted names. */
const SEPARATOR = /[,;\t]|(?<=") (?=")/;
const QUOTING_CURE = 'put a cell in double quotes as a whole, and write "" for a quote within it (in R, use write.csv)';

/** `linesAbove` counts the lines of the file that come before the text. */
export function readTable({ file, text }: Source, linesAbove = 0): Table {
  const noted = SEPARATOR_NOTE.exec(text)?.[1];
  const body = noted ? text.replace(SEPARATOR_NOTE, "\n") : text;
  const opening = /^.*[^\s,;"].*(?:\n.*)?/m.exec(body)?.[0] ?? "";
  const placeOf = (line: number): SourcePosition => ({ file, line: linesAbove + line });
  const [heading, ...rows] = rowsOf(body, noted ?? separatorIn(opening), placeOf);
  if (!heading) throw badTable("the table is empty", "start it with a row of names", { file });
  // R quotes names, and gives the column of row names no heading at all. Without quotes, this would be a guess.
  const lacksCorner = /^".*\n"/.test(opening) && rows.every(({ cells }) => cells.length === heading.cells.length + 1);
  const names = [...(lacksCorner ? [""] : []), ...heading.cells.map((name) => plainSpaces(name).trim())];
  checkNames(names, heading.at);
  for (const row of rows) checkCells(row, names);
  const named = (cells: readonly string[]): string[] => cells.filter((_, column) => names[column] !== "");
  return { variables: named(names), rows: rows.map(({ cells }) => named(cells)) };
}

/** If the heading has only one name, the row below shows whether the table has more columns than that. */
function separatorIn(opening: string): string {
  return SEPARATOR.exec(opening.replace(/"[^"]*"/g, '""'))?.[0] ?? ",";
}

function rowsOf(text: string, delimiter: string, placeOf: (line: number) => SourcePosition): Row[] {
  const { parse, CsvError } = csv();
  const attempt = (allowsBareQuotes: boolean): Row[] => {
    const rows: Row[] = [];
    const options: Options = {
      delimiter,
      record_delimiter: "\n",
      trim: delimiter !== " ",
      relax_column_count: true,
      relax_quotes: allowsBareQuotes,
      on_record(record, { lines }) {
        const cells = record.map(withStrayBytes);
        if (cells.some((cell) => cell.trim() !== "")) rows.push({ cells, at: placeOf(lines) });
        return null;
      },
    };
    try {
      parse(withoutStrayBytes(text), options);
      return rows;
    } catch (error) {
      if (!(error instanceof CsvError)) throw error;
      // As in 5" disk, which programs that write tabs do not quote.
      if (error.code === "INVALID_OPENING_QUOTE") return attempt(true);
      throw badQuotes(error, placeOf);
    }
  };
  return attempt(false);
}

/** The parser takes only UTF-8. No text holds a NUL, so one can mark where such a byte was. */
function withoutStrayBytes(text: string): string {
  return text.replace(/[\udc80-\udcff]/gu, (stray) => `\0${stray.charCodeAt(0).toString(16)}`);
}

function withStrayBytes(cell: string): string {
  const [first = "", ...rest] = cell.split("\0");
  return (
    first + rest.map((part) => String.fromCharCode(Number.parseInt(part.slice(0, 4), 16)) + part.slice(4)).join("")
  );
}

function badQuotes(error: CsvError, placeOf: (line: number) => SourcePosition): UserError {
  const problem =
    error.code === "CSV_QUOTE_NOT_CLOSED"
      ? "the table ends within a quoted cell"
      : "text follows the quote that closes a cell";
  return badTable(problem, QUOTING_CURE, placeOf(Number(error.lines)));
}

function checkNames(names: readonly string[], at: SourcePosition): void {
  const seen = new Set<string>();
  for (const name of names.filter(Boolean)) {
    if (!VARIABLE.test(name)) {
      const cure = "start the table with a row of names, made of letters, digits and underscores";
      throw badTable(`the table's heading holds "${excerpt(name)}", which cannot name a variable`, cure, at);
    }
    if (seen.has(name.toLowerCase())) throw badTable(`two columns are named ${name}`, "rename one", at);
    seen.add(name.toLowerCase());
  }
}

/** Only the first column, which then holds row names, may have cells but no name. */
function checkCells({ cells, at }: Row, names: readonly string[]): void {
  if (cells.length !== names.length) {
    const count = cells.length === 1 ? "1 cell" : `${cells.length} cells`;
    const problem = `the row "${excerpt(cells.join(", "))}" has ${count}, but the heading has ${names.length}`;
    const cure = "give each column a name and a cell, and quote a cell that holds the separator";
    // A spreadsheet saves one column with no separator at all.
    throw badTable(problem, names.length > 1 ? cure : `${cure}; for decimal commas, add a first line sep=;`, at);
  }
  const stray = cells.findIndex((cell, column) => column > 0 && cell !== "" && names[column] === "");
  if (stray < 0) return;
  const problem = `column ${stray + 1} holds "${excerpt(cells[stray] ?? "")}", but has no name`;
  throw badTable(problem, "name every column in the table's first row", at);
}

function badTable(problem: string, cure: string, at: SourcePosition): UserError {
  return new UserError({ code: "bad-table", problem, cure, at });
}
