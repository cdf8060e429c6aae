import { expect, test } from "vitest";
import { Expander, readStatements } from "../../../src/languages/macros/index.ts";

/** Reads `text`, and gives each assignment as "NAME=VALUE" and each queue statement with its inline items. */
function read(text: string, dialect: "config" | "submit" = "config", files: Record<string, string> = {}): string[] {
  const values = new Map<string, string>();
  const macros = new Expander({ lookup: (key) => values.get(key), environment: () => undefined, random: () => 0 });
  const host = {
    read: (path: string) => (path in files ? Buffer.from(files[path]) : undefined),
    run: (command: string) => Buffer.from(`Ran = ${command}`),
    write: (path: string, bytes: Uint8Array) => {
      files[path] = Buffer.from(bytes).toString();
    },
  };
  const seen: string[] = [];
  for (const statement of readStatements({ file: "main", text }, { dialect, macros, host })) {
    if (statement.kind === "assignment") {
      values.set(statement.name.toLowerCase(), statement.value);
      seen.push(`${statement.name}=${statement.value}`);
    } else if (statement.kind === "queue") {
      const item = statement.text.endsWith("(")
        ? [statement.lines.nextPhysical()?.text, statement.lines.next()?.text]
        : [];
      seen.push(["queue", statement.text, ...item].join("|"));
    }
  }
  return seen;
}

test("a continued line skips comments, and ends at a blank line", () => {
  expect(read("A = 1 \\\n  # no \\\n  2\nB = 3 \\\n\nC = 4 # kept\n[section]")).toEqual([
    "A=1 2",
    "B=3 ",
    "C=4 # kept",
  ]);
});

test("a block keeps its lines as text, also where it is skipped", () => {
  expect(read("A @=x\n if a\n\n B = 2\n@x\nif false\nC @=y\nendif\n@y\nendif")).toEqual(["A=if a\nB = 2"]);
});

test.each([
  ["yes", true],
  ["0.0", false],
  ["! $(Off)", true],
  ["$(Absent)", false],
  ["defined Off", true],
  ["defined Empty", false],
  ["defined $(Absent)", false],
  ["version >= 9.0", true],
  ["version == 25.7", true],
  ["version > 25.7", false],
  ["version != 25.7.1", true],
  ["$INT(2 > 1)", true],
])("if %s is %s", (condition, truth) => {
  expect(read(`Off = false\nEmpty =\nif ${condition}\nR = true\nelse\nR = false\nendif`).at(-1)).toBe(`R=${truth}`);
});

test("only the first true branch is read, and the others are not even parsed", () => {
  expect(read("if no\nif junk\nnonsense\nendif\nelif yes\nA = 1\nelse if junk\nA = 2\nelse\nA = 3\nendif")).toEqual([
    "A=1",
  ]);
});

test("an include is read in place, and a command's output is cached if asked", () => {
  const files: Record<string, string> = { "part.1": "B = 2" };
  const text = "N = 1\ninclude : part.$(N)\ninclude ifexist : absent\ninclude command into cache : tool $(N)";
  expect(read(text, "config", files)).toEqual(["N=1", "B=2", "Ran=tool 1"]);
  expect(read("include command into cache : other", "config", files)).toEqual(["Ran=tool 1"]);
});

test("a submit file has queue statements, whose items the caller takes, and + names", () => {
  const text = "+Site = 1\nqueue = 2\nqueue\nQueue x from (\n a = b\n)\nB = 2";
  expect(read(text, "submit")).toEqual(["+Site=1", "queue=2", "queue|", "queue|x from (| a = b|)", "B=2"]);
});

test.each([
  ["A = 1\nstray words", "main:2: cannot make sense"],
  ["+A = 1", 'main:1: "+A" is not a valid name'],
  ["\nif true\nA = 1", "main:2: this if has no endif"],
  ["endif", "main:1: endif has no matching if"],
  ["if true\nelse\nelif true\nendif", "main:3: elif follows an else"],
  ["if 2 > 1\nendif", 'main:1: "2 > 1" is not a valid if condition'],
  ["A @=end\nx", "main:1: the value that starts with @=end never ends"],
  ["include absent", "add the colon"],
  ["include : absent", "main:1: the included file absent does not exist"],
  ["include : loop", "loop:1: includes are nested more than 20 deep"],
  ["A = 1\nerror : A is $(A)", "main:2: A is 1"],
  ["if true\n".repeat(101), "main:101: ifs are nested more than 100 deep"],
])("a mistake is refused with its line (%#)", (text, message) => {
  expect(() => read(text, "config", { loop: "include : loop" })).toThrow(message);
});
