// `queue from table`: CSV as spreadsheets, R and pandas save it.
import type { CsvError, Options } from "csv-parse/sync";
import { type SourcePosition, UserError } from "../../base/errors.ts";
import { csv } from "../../base/libraries.ts";
import { excerpt, type Source } from "../macros/index.ts";
import { plainSpaces } from "../text.ts";
import { isVariableName } from "./queue-statement.ts";

export interface Table {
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
    if (!isVariableName(name)) {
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
