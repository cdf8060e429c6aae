import fc from "fast-check";
import { expect, test } from "vitest";
import { ClassAd, evaluate, formulaOf, inputFrom, parseExpr } from "../../../src/languages/classad/index.ts";

const NAMES = ["a", "b", "c", "currenttime"];
const adOf = (texts) =>
  Object.entries(texts).reduce((ad, [name, text]) => (ad.set(name, parseExpr(text)), ad), new ClassAd());

function resultOf(text, my, target) {
  const formula = formulaOf(parseExpr(text), my, (name) => NAMES.indexOf(name));
  return formula?.(NAMES.map((name) => inputFrom(target, name)));
}

test("arithmetic on whole numbers has a formula, which leaves all else to evaluation", () => {
  const [my, target] = [adOf({ a: "7" }), adOf({ a: "-20", b: "2.0", c: "3" })];
  expect(resultOf("TARGET.a / a - (-c) * 2", my, target)).toBe(4);
  for (const text of ["c / b", "c / 0", "c * 9007199254740991"]) expect(resultOf(text, my, target)).toBeNaN();
  for (const text of ["c / 2.0", "c > 1", "MY.c", "CurrentTime"]) expect(resultOf(text, my, target)).toBeUndefined();
});

test("a formula gives what evaluation does, or nothing", () => {
  const whole = fc.oneof(fc.integer({ min: -9, max: 9 }), fc.maxSafeInteger()).map(String);
  const value = fc.oneof({ arbitrary: whole, weight: 8 }, fc.constantFrom("2.0", "true", '"x"', "undefined", "1 + 1"));
  const ad = fc.dictionary(fc.constantFrom(...NAMES), value).map(adOf);
  const name = fc
    .tuple(fc.constantFrom("", "MY.", "TARGET."), fc.constantFrom(...NAMES))
    .map((parts) => parts.join(""));
  const { text } = fc.letrec((tie) => ({
    text: fc.oneof(
      { depthSize: "small" },
      value,
      name,
      fc.tuple(tie("text"), fc.constantFrom("+", "-", "*", "/"), tie("text")).map((parts) => `-(${parts.join(" ")})`),
    ),
  }));
  let answered = 0;
  const agrees = (written, my, target) => {
    const result = resultOf(written, my, target);
    if (result === undefined || Number.isNaN(result)) return;
    answered++;
    expect(result + 0).toBe(evaluate(parseExpr(written), my, target));
  };
  fc.assert(fc.property(text, ad, ad, agrees), { seed: 1, numRuns: 5000 });
  expect(answered).toBeGreaterThan(1000);
});
