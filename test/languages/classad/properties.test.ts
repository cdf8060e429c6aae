import fc from "fast-check";
import { expect, test } from "vitest";
import {
  adWriter,
  ClassAd,
  evaluate,
  literal,
  parseAds,
  parseExpr,
  printExpr,
  Real,
} from "../../../src/languages/classad/index.ts";
import { adOf } from "./helpers.ts";
import { toPlain, walk } from "./plain-evaluator.ts";

const RUNS = { seed: 2026, numRuns: 500 };
const OPERATORS = "+ - * / % < <= > >= == != is isnt & | ^ << && || && || ?:".split(" ");

const wideInteger = fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n);
const leaf = fc.oneof(
  fc.integer({ min: -4, max: 4 }).map(String),
  fc.oneof(wideInteger, fc.bigInt(2n ** 53n - 3n, 2n ** 53n + 3n), fc.bigInt(2n ** 26n, 2n ** 33n)).map(String),
  fc.constantFrom("0.0", "2.5", "-0.25", "1e300", "true", "false", "undefined", "error", '"a"', '"A"', '"ab"'),
  fc.tuple(fc.constantFrom("", "MY.", "target."), fc.constantFrom("a", "B", "c", "d", "none")).map((p) => p.join("")),
);

function expressions(withComposites: boolean): fc.Arbitrary<string> {
  return fc.letrec<{ text: string }>((tie) => {
    const part = tie("text");
    const composites = [
      fc.array(part, { maxLength: 3 }).map((items) => `{${items.join()}}`),
      fc.tuple(part, part).map(([a, b]) => `[k = ${a}; 'a b' = ${b}].k`),
      fc.tuple(part, part).map(([a, b]) => `f(${a})[${b}]`),
    ];
    const binary = fc.tuple(part, fc.constantFrom(...OPERATORS), part).map((parts) => parts.join(" "));
    return {
      text: fc.oneof(
        { maxDepth: 4 },
        leaf,
        { arbitrary: binary, weight: 4 },
        fc.tuple(fc.constantFrom("-", "+", "!", "~", ""), part).map(([prefix, inner]) => `${prefix}(${inner})`),
        fc.tuple(part, part, part).map(([a, b, c]) => `(${a} ? ${b} : ${c})`),
        ...(withComposites ? composites : []),
      ),
    };
  }).text;
}

const trees = expressions(true).map((text) => parseExpr(text));
const strings = fc
  .oneof(fc.string({ unit: "binary" }), fc.string({ unit: fc.constantFrom("\\", '"', "'", "\n", "<", "&", "é", "0") }))
  .map(literal);

test.each(["old", "new"] as const)("printing in the %s syntax and parsing gives the same tree", (syntax) => {
  const property = fc.property(trees, (expr) => {
    expect(parseExpr(printExpr(expr, syntax), syntax)).toEqual(expr);
  });
  fc.assert(property, RUNS);
});

test("an ad comes back from JSON text exactly", () => {
  const reals = fc.double({ noNaN: true }).map((real) => literal(new Real(real)));
  const scalars = fc.oneof(strings, reals, wideInteger.map(literal));
  const values = fc.oneof(
    trees,
    scalars,
    fc.array(scalars).map((items) => literal({ items })),
  );
  const property = fc.property(fc.array(fc.tuple(fc.stringMatching(/^[a-cA-C_]{1,2}$/), values)), (entries) => {
    const ad = new ClassAd();
    for (const [name, expr] of entries) ad.set(name, expr);
    expect(ClassAd.fromRecord(JSON.parse(JSON.stringify(ad.toRecord()))).entries()).toEqual(ad.entries());
  });
  fc.assert(property, { ...RUNS, numRuns: 200 });
});

test.each(["new", "json", "xml"] as const)("any string or expression survives the %s form", (format) => {
  const property = fc.property(fc.oneof(trees, strings), (expr) => {
    const ad = new ClassAd();
    ad.set("A", expr);
    expect(parseAds(adWriter(format).ad(ad), format)[0]?.get("A")).toEqual(expr);
  });
  fc.assert(property, RUNS);
});

test("compiled evaluation agrees with a plain walk of the tree", () => {
  const pairs = [
    [adOf("[a = 3; b = a * TARGET.c]"), adOf('[a = "x"; c = 2.0; d = TARGET.b + c]')],
    [ClassAd.fromRecord({ c: true }, adOf("[d = c + a; c = 9]")), adOf("[b = undefined; a = 4611686018427387904]")],
  ] as const;
  const property = fc.property(expressions(false), (text) => {
    const expr = parseExpr(text);
    for (const [my, target] of pairs) expect(toPlain(evaluate(expr, my, target))).toBe(walk(expr, my, target));
  });
  fc.assert(property, { ...RUNS, numRuns: 5000 });
});
