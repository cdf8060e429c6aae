import fc from "fast-check";
import { expect, test } from "vitest";
import { fitsPattern } from "../../src/base/names.ts";

test("a wildcard pattern fits what the same regular expression does", () => {
  const word = (letters) => fc.string({ unit: fc.constantFrom(...letters), maxLength: 6 });
  const agrees = (pattern, text) => {
    expect(fitsPattern(pattern, text)).toBe(new RegExp(`^${pattern.replaceAll("*", ".*")}$`).test(text));
  };
  fc.assert(fc.property(word("ab*"), word("ab"), agrees), { seed: 1, numRuns: 2000 });
});
