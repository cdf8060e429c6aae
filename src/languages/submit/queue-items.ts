import { type SourcePosition, UserError } from "../../base/errors.ts";
import { excerpt, type IncludeHost, type Line, type LineReader } from "../macros/index.ts";
import { decodeKeepingBytes, encodingWarning } from "../text.ts";
import { type SubmitFiles, type Submitter, type Warnings, wordList } from "./job.ts";
import { fullPath, withoutMatchMacros } from "./paths.ts";
import { badQueue, type ItemClause, type Slice } from "./queue-statement.ts";
import { readTable, type Table } from "./table.ts";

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
