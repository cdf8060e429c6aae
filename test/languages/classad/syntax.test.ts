import { expect, test } from "vitest";
import {
  conjuncts,
  type Expr,
  evaluate,
  literal,
  parseExpr,
  printExpr,
  referencesOf,
} from "../../../src/languages/classad/index.ts";

test("expressions print in HTCondor's layout, with their own parentheses and spelling", () => {
  const expr = parseExpr('(my.A+1)*-b is F( x,"y" )?{1,[Zed=.5;k=!z]}:t[0].u /* gone */');
  expect(printExpr(expr)).toBe('(my.A + 1) *  -b =?= F(x,"y") ? { 1,[ k =  !z; Zed = 0.5 ] } : t[0].u');
  expect(printExpr(parseExpr('x =!= 0.5 || "é\\"'), "new")).toBe('x isnt 5.000000000000000E-01 || "\\303\\251\\\\"');
});

test("a tree that a program built gets the parentheses it needs", () => {
  const product: Expr = { kind: "binary", operator: "*", left: parseExpr("a + b"), right: parseExpr("c ? 1 : 2") };
  expect(printExpr(product)).toBe("(a + b) * (c ? 1 : 2)");
});

test("only the new syntax has escapes other than the quote", () => {
  expect(parseExpr(String.raw`"a\n\"b\"\"`)).toEqual(literal('a\\n"b"\\'));
  expect(parseExpr(String.raw`"a\n\"\303\261\\" "z"`, "new")).toEqual(literal('a\n"ñ\\z'));
  expect(evaluate(parseExpr("['two words' = 2].'two words'", "new"))).toBe(2);
});

test.each([
  ["", "expected a value but found the end"],
  ["(Cpus > 1", "add the missing ')'"],
  ["Cpus > 1)", "brackets pair up"],
  ['Arch = "X86_64"', "compare with =="],
  ["HasGpu and Big", "write && for and"],
  ["Site == “north”", "curly quote"],
  ["Cpus\u00a0> 1", "non-breaking space"],
  ['Site == "north', "never closed"],
  ["Memory > 4GB", "found 'GB'"],
  ["Mode == 0644", "starts with 0"],
  ["2. + 1", "incomplete"],
  ["{1,}", "expected a value"],
])("%j is refused with its cause", (text, cause) => {
  expect(() => parseExpr(text)).toThrow(cause);
  expect(() => parseExpr(text)).toThrow(expect.objectContaining({ code: "classad-syntax" }));
});

test("conjuncts are found through parentheses", () => {
  const clauses = conjuncts(parseExpr("((a && (b || c)) && (d && !(e && f)))"));
  expect(clauses.map((clause) => printExpr(clause).trim())).toEqual(["a", "b || c", "d", "!(e && f)"]);
});

test("references are listed by scope, in lower case", () => {
  expect(referencesOf(parseExpr("MY.A + TARGET.B + max({C, c}) + .D"))).toEqual({
    my: ["a", "d"],
    target: ["b"],
    bare: ["c"],
    volatile: false,
    opaque: false,
  });
});

test("references tell what a cache cannot rely on", () => {
  const having = (flag: "volatile" | "opaque", texts: string[]) =>
    texts.filter((text) => referencesOf(parseExpr(text))[flag]);
  const clocks = ["time()", "currentTime", "random(5)", "formatTime()", "absTime()"];
  expect(having("volatile", [...clocks, "formatTime(QDate)"])).toEqual(clocks);
  const readers = ['eval("a")', "TARGET[Name]", "size(MY)"];
  expect(having("opaque", [...readers, "Table[Name]"])).toEqual(readers);
});
