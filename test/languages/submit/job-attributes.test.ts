import fc from "fast-check";
import { expect, test } from "vitest";
import { ClassAd } from "../../../src/languages/classad/index.ts";
import {
  argumentsOf,
  environmentOf,
  expandMatchMacros,
  joinQuotedWords,
  parseRemaps,
} from "../../../src/languages/submit/index.ts";
import { submit } from "./fixture.ts";

test("any words survive the trip through a submit file", () => {
  const piece = fc.constantFrom(..."a ñ\t'\"\\#$()=;*".split(""), "$(Process)", "$ENV(HOME)");
  fc.assert(
    fc.property(fc.array(fc.string({ unit: piece })), (words) => {
      const quoted = joinQuotedWords(words).replaceAll('"', '""').replaceAll("$", "$(DOLLAR)");
      expect(argumentsOf(submit(`arguments = "${quoted}"\nqueue`).ads[0])).toEqual(words);
    }),
    { seed: 25 },
  );
});

test("the quoted attributes take precedence over the plain ones", () => {
  const plain = { Args: "a 'b", Env: "A=1|B=2;3", EnvDelim: "|" };
  const both = ClassAd.fromRecord({ ...plain, Arguments: "'c d'", Environment: "C=x' 'y" });
  expect([argumentsOf(both), [...environmentOf(both)]]).toEqual([["c d"], [["C", "x y"]]]);
  expect(argumentsOf(ClassAd.fromRecord(plain))).toEqual(["a", "'b"]);
  expect(Object.fromEntries(environmentOf(ClassAd.fromRecord(plain)))).toEqual({ A: "1", B: "2;3" });
});

test("match macros read the slot, then the job, then their default", () => {
  const job = ClassAd.fromRecord({ Name: "job", Share: 4 });
  const slot = ClassAd.fromRecord({ Name: "slot1", Memory: 1000 });
  const text = "$$(Name) $$(Share) $$(Rack:none) $$([Memory / (Share + 1)]) $$(DOLLARDOLLAR) $$";
  expect(expandMatchMacros(text, job, slot)).toBe("slot1 4 none 200 $$ $$");
  expect(() => expandMatchMacros("$$(Rack)", job, slot)).toThrow("Cannot expand $$ expression (Rack)");
});

test("match macros cannot tie up the machine that fills them in", () => {
  const job = ClassAd.fromRecord({ Big: "x".repeat(100_000) });
  const expand = (text: string) => expandMatchMacros(text, job, new ClassAd());
  for (const unclosed of ["$$([".repeat(250_000), "$$(a:".repeat(250_000)]) expect(expand(unclosed)).toBe(unclosed);
  expect(expand("$$([1])".repeat(1000))).toBe("1".repeat(1000));
  expect(() => expand("$$(Big)".repeat(1000))).toThrow(/grow to/);
  expect(() => expand(Array.from({ length: 101 }, (_, n) => `$$([${n}])`).join())).toThrow(/100 different/);
});

test("a remap may escape its separators", () => {
  expect(parseRemaps(String.raw` a\=b = out/c\;d ; e=f g;`)).toEqual([
    ["a=b", "out/c;d"],
    ["e", "f g"],
  ]);
  expect(() => parseRemaps("a = b; c")).toThrow(/"c" is not of the form/);
});
