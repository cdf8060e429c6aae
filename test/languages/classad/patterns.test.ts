import fc from "fast-check";
import { expect, test } from "vitest";
import { ClassAd, evaluate, parseExpr } from "../../../src/languages/classad/index.ts";
import { Backtracker } from "../../../src/languages/classad/patterns/backtracker.ts";
import { compilePattern } from "../../../src/languages/classad/patterns/pattern.ts";
import { withBudget } from "../../../src/languages/classad/runtime.ts";
import { testValues } from "./helpers.ts";

testValues(
  "patterns have PCRE's syntax",
  String.raw`regexp("^wn\d{2,3}\.", "WN042.site", "i") → true
  regexp("(?x) g p u  # spaced", "gpu") → true
  regexp("x(?i)y", "XY") → false
  regexp("^[[:upper:]][^[:digit:]]+\z", "Node") → true
  regexp("\Q1+1\E", "11") → false
  regexp("^\d++5", "125") → false
  regexp("(?<!slot|s)1", "slot1") → false
  regexp("^(?=.*b)(?!.*c)a", "ab") → true
  regexp("^(?<word>\w+) \k<word>$", "go go") → true
  regexp("^(<)?x(?(1)>)$", "<x") → false
  regexp("^(\((?:[^()]|(?1))*\))$", "(a(b)c)") → true
  regexp("^.{2}$", "ß") → true
  regexp("x{", "x{") → true
  regexp("x)", "x") → error
  regexp("+x", "x") → error
  regexp("(?<=x*)y", "y") → error
  regexp("\3", "x") → error
  regexpMember("^g", {"cpu", "gpu"}) → true
  regexpMember("^g", {"cpu", Nope}) → undefined
  stringList_regexpMember("^G", "cpu;gpu", ";", "i") → true`,
);

testValues(
  "substitutions name groups with a backslash",
  String.raw`regexps("(\w+)@(\w+)", "<ann@lab>", "\2.\1") → "lab.ann"
  regexps("z", "abc", "y") → ""
  replace("o", "foo", "$0\0") → "f$0oo"
  replaceall("[aé]+", "café bar", "_") → "c_f_ b_r"
  replace("v\K\d", "v1", "2") → "v2"
  replace("(a)", "a", "\2") → error`,
);

testValues(
  "a pattern that would backtrack for ever gets its answer in linear time, or else is an error",
  String.raw`regexp("^(x+x+)+y", "${"x".repeat(60)}") → false
  regexps("^(?:(x+x+)+y|(x*))", "${"x".repeat(40)}", "\2") → "${"x".repeat(40)}"
  regexp("^(?=x)(x+x+)+y", "${"x".repeat(5000)}") → false
  regexp("^(x+x+)+\1y", "${"x".repeat(60)}") → error
  regexp("((x{999}){999}){999}", "x") → error`,
);

function firstMatch(pattern: string, subject: string, options = ""): unknown {
  const ad = ClassAd.fromRecord({ pattern, subject, options });
  return evaluate(parseExpr('replace(pattern, subject, "<\\0>", options)'), ad);
}

test("$ matches before a final newline, and the m and s options work by line", () => {
  expect(firstMatch("b$", "b\nb\n")).toBe("b\n<b>\n");
  expect(firstMatch("b$", "b\nb\n", "m")).toBe("<b>\nb\n");
  expect(firstMatch("b.", "b\nb", "s")).toBe("<b\n>b");
});

test("a long subject does not overflow the stack", () => {
  expect(firstMatch("^(?:a|b)*", "ab".repeat(10_000))).toHaveLength(20_002);
});

test("patterns that mean the same in JavaScript match the same text, with or without memoization", () => {
  const { pattern } = fc.letrec<{ atom: string; pattern: string }>((tie) => ({
    // Every atom takes at least a byte, since the two differ on loops that match nothing.
    atom: fc.oneof(
      { maxDepth: 2 },
      fc.constantFrom("a", "b", ".", "[ab]", "[^a]", "\\w", "\\bb", "a(?=b)", "(?<!a)c"),
      fc.tuple(tie("pattern"), tie("pattern")).map(([a, b]) => `(${a}|${b})`),
    ),
    pattern: fc
      .tuple(tie("atom"), fc.constantFrom("", "*", "+", "?", "*?", "+?", "{2}", "{0,2}"), tie("atom"))
      .map((parts) => parts.join("")),
  }));
  const subject = fc.string({ unit: fc.constantFrom("a", "b", "c", " "), maxLength: 10 });
  const property = fc.property(pattern, subject, (source, text) => {
    expect(firstMatch(source, text)).toBe(text.replace(new RegExp(source), "<$&>"));
    const { assembly } = withBudget(() => compilePattern(source, ""), undefined);
    const [plain, memoized] = [false, true].map((memoizes) => new Backtracker(assembly, text, 1e7, memoizes).search(0));
    expect(memoized).toEqual(plain);
  });
  fc.assert(property, { seed: 11, numRuns: 1000 });
});
