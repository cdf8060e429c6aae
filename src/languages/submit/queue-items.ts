import { type SourcePosition, UserError } from "../../base/errors.ts";
import { excerpt, type IncludeHost, type LineReader } from "../macros/index.ts";
import { decodeUserText } from "../text.ts";
import { matchingPaths } from "./glob.ts";
import type { Submitter } from "./job.ts";
import { badQueue, type ItemClause, type Slice, variablesIn } from "./queue-statement.ts";
import { wordList } from "./values.ts";
import type { Warnings } from "./warnings.ts";

const UP_TO_COMMA = /^([^,]*),?\s*/;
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

/** The variables of a queue statement, and all its items, before any slice. */
export function readItems(clause: ItemClause, context: ItemContext): { variables: readonly string[]; items: string[] } {
  const items = listedItems(clause, context);
  const heading = clause.isTable ? items.shift() : undefined;
  return { variables: heading === undefined ? clause.variables : variablesIn(heading), items };
}

function listedItems(clause: ItemClause, context: ItemContext): string[] {
  const lines = clause.form === "open" ? [clause.text, ...linesUpToClosing(context.lines)] : [clause.text];
  switch (clause.keyword) {
    case "in":
      return lines.flatMap(wordList);
    case "matching":
      return matchingItems(lines.flatMap(wordList), clause.only, context);
    case "from":
      return (clause.form === "bare" ? rowsFrom(clause.text, context.host) : lines).filter((row) => /[^\s,]/.test(row));
  }
}

/** The positions that a slice selects. */
export function sliceRange({ start = 0, end, step }: Slice, length: number): { first: number; count: number } {
  const clamp = (index: number): number => (index < 0 ? Math.max(0, length + index) : Math.min(index, length));
  return { first: clamp(start), count: Math.max(0, Math.ceil((clamp(end ?? length) - clamp(start)) / step)) };
}

/** Cuts a row into one value for each variable. The last variable takes what remains. */
export function splitRow(row: string, variableCount: number, { isTable }: ItemClause): string[] {
  if (variableCount === 1) return [row];
  // Programs that write rows use the ASCII unit separator, so that values may hold both.
  if (row.includes("\x1f")) return row.split("\x1f").map((value) => value.trim());
  const values: string[] = [];
  let rest = row;
  while (values.length < variableCount - 1 && rest !== "") {
    const [taken = "", value = ""] = (isTable ? UP_TO_COMMA : UP_TO_COMMA_OR_SPACE).exec(rest) ?? [];
    values.push(value.trimEnd());
    rest = rest.slice(taken.length);
  }
  return rest === "" ? values : [...values, rest];
}

/** Spots the rows that a spreadsheet has cut in another way than `splitRow`. */
export function checkRow(
  row: string,
  values: readonly string[],
  variables: readonly string[],
  { warnings, at }: ItemContext,
): void {
  const missing = variables[values.length];
  const cure = "separate the values with commas or spaces";
  if (missing !== undefined) {
    const problem = `the row "${excerpt(row)}" has no value for ${missing}`;
    if (row.includes(";")) throw new UserError({ code: "short-row", problem, cure: `${cure}, not semicolons` });
    warnings.add({ code: "short-row", problem: `${problem}, which stays empty`, cure, at });
  } else if (values.length > 1 && /^"|;$/.test(values[0] ?? "")) {
    const problem = `in the row ${excerpt(row)}, quotes and semicolons are part of the values`;
    warnings.add({ code: "odd-row", problem, cure: `${cure} alone; only the last value may hold either`, at });
  }
}

function linesUpToClosing(lines: LineReader): string[] {
  const found: string[] = [];
  for (let line = lines.next(); line; line = lines.next()) {
    if (line.text.startsWith(")")) return found;
    found.push(line.text);
  }
  throw badQueue("the list is never closed", "end the statement with ), or put ) at the start of a later line");
}

function rowsFrom(source: string, host: IncludeHost): string[] {
  const bytes = source.endsWith("|") ? host.run(source.slice(0, -1).trim()) : host.read(source);
  if (!bytes) {
    const cure = "name it without quotes, relative to the folder that you submit from";
    throw new UserError({ code: "missing-items", problem: `the item file ${source} does not exist`, cure });
  }
  return decodeUserText(bytes, source)
    .split("\n")
    .map((row) => row.trim());
}

function matchingItems(patterns: readonly string[], only: ItemClause["only"], context: ItemContext): string[] {
  const { submitter, warnings, at } = context;
  const items = patterns.flatMap((pattern) => {
    const paths = matchingPaths(pattern, submitter.folder, submitter.files).filter(
      (path) => only === undefined || path.endsWith("/") === (only === "dirs"),
    );
    if (paths.length === 0) warnings.add({ code: `no match: ${pattern}`, problem: `nothing matches ${pattern}`, at });
    return paths;
  });
  return [...new Set(items)];
}
