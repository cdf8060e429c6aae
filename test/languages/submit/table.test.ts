import fc from "fast-check";
import { expect, test } from "vitest";
import { readTable } from "../../../src/languages/submit/queue-statement.ts";
import { submit } from "./fixture.ts";

const queued = (table) => submit("batch_name = $(a)|$(b)\nqueue from table t.csv", { files: { "t.csv": table } });
const cellsOf = (table) => queued(table).column("JobBatchName");

test.each([
  ["a comma in quotes", 'a,b\r\n"Smith, J.",0.5\r\n', ["Smith, J.|0.5"]],
  ["doubled quotes", 'a,b\n"say ""hi""",2', ['say "hi"|2']],
  ["a quote within a bare cell", 'a\tb\n5" disk\t"x\ty"', ['5" disk|x\ty']],
  ["a line break in a cell", 'a,b\r\n"one\r\ntwo",2\r\n', ["one\ntwo|2"]],
  ["semicolons and decimal commas", "\ufeffa;b\r\nx y;0,5\r\n", ["x y|0,5"]],
  ["tabs and empty cells", "a\tb\n\t1, 2\nx\t\n", ["|1, 2", "x|"]],
  ["Excel's note of the separator", "sep=|\na|b\n1,1|2\n", ["1,1|2"]],
  ["a note that was saved again as a row", "sep=;;\na;b\n1,1;2\n", ["1,1|2"]],
  ["R's write.csv", '"","a","b"\n"1","x",NA\n"2","y",3\n', ["x|NA", "y|3"]],
  ["R's write.csv2", '"";"a";"b"\n"1";"x";0,5\n', ["x|0,5"]],
  ["R's write.table", '"a" "b"\n"1" "x y" 2\n', ["x y|2"]],
  ["R's write.table with tabs and one column", '"a"\n"1"\t"x"\n', ["x|"]],
  ["the index of pandas", ",a,b\n0,x,1\n", ["x|1"]],
  ["empty rows and columns", "\n;;\na;b;\n1;2;\n;;\n3;4;\n;;\n\n", ["1|2", "3|4"]],
  ["one column", 'a\n"x, y"\nz\n', ["x, y|", "z|"]],
  ["accents at the ends of cells", "a,b\nà,…\n", ["à|…"]],
  ["only a heading", "a,b\n", []],
])("a table with %s gives each job its cells", (_, table, cells) => {
  expect(cellsOf(table)).toEqual(cells);
});

test.each([
  ["a,b\n1,2\nSmith, J.,3\n", /t.csv:3: .*has 3 cells, but the heading has 2/],
  ["a,b\n1,Smith, J.\n2,Doe, K.\n", /t.csv:2: .*has 3 cells/],
  ['"a","b"\n"1","2"\n"3","4","5"\n', /t.csv:3: .*has 3 cells/],
  ["a;b\n\n1\n", /t.csv:3: the row "1" has 1 cell/],
  ["Samples\na;b\n1;2\n", /t.csv:2: .*has 2 cells, but the heading has 1/],
  ["Samples,\na,b\n1,2\n", /t.csv:2: column 2 holds "b", but has no name/],
  ['a,b\n"1,2\n3,4\n', /ends within a quoted cell/],
  ['a,b\n"x \\"y\\"",2\n', /t.csv:2: text follows the quote/],
  ["a,A\n1,2\n", /t.csv:1: two columns are named A/],
  ["a\n1,5\n", /t.csv:2: [^]*sep=;/],
  ["1,2\n3,4\n", /heading holds "1"/],
  ["\n", /the table is empty/],
])("the table %j is refused with its place", (table, message) => {
  expect(() => cellsOf(table)).toThrow(message);
});

test("a table in the description is read the same, and its mistakes have their lines", () => {
  const text = (row) => `batch_name = $(a)|$(b)\nqueue from table (\na,b\n# note\n${row}\n)`;
  expect(submit(text('"x, y",1')).column("JobBatchName")).toEqual(["x, y|1"]);
  expect(() => submit(text("x, y,1"))).toThrow(/job.sub:6: .*3 cells/);
});

test("bytes that are not UTF-8 stay as they are, with a warning", () => {
  const { column, warnings } = queued("a,b\ncaf\udce9,\udca0\n");
  expect(column("JobBatchName")).toEqual(["caf\udce9|\udca0"]);
  expect(warnings).toMatchObject([{ code: "not-utf8", at: { file: "t.csv", line: 2 } }]);
});

test("any cells come back from a table that quotes them", () => {
  const cell = fc.string({ unit: fc.constantFrom(...'ab,;\t"\n à東\\#'.split("")), maxLength: 5 });
  const row = fc.tuple(cell, cell, cell).filter((cells) => cells.join("").trim() !== "");
  const quoted = (text) => (/[\s,;"]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  fc.assert(
    fc.property(fc.array(row), fc.constantFrom(",", ";", "\t"), (rows, separator) => {
      const text = [["x", "y", "z"], ...rows].map((cells) => cells.map(quoted).join(separator)).join("\n");
      expect(readTable({ file: "t", text })).toEqual({ variables: ["x", "y", "z"], rows });
    }),
    { seed: 14, numRuns: 300 },
  );
});
