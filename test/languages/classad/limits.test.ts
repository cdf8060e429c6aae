import { expect, test } from "vitest";
import { ClassAd, fromField, parseExpr, referencesOf, toField } from "../../../src/languages/classad/index.ts";
import { adOf, valueOf } from "./helpers.ts";

/** An ad in which `A<n>` is made of `A<n-1>`. */
function ladder(first: string, rung: (previous: string) => string, height: number): ClassAd {
  const ad = new ClassAd();
  ad.set("A0", parseExpr(first));
  for (let n = 1; n <= height; n++) ad.set(`A${n}`, parseExpr(rung(`A${n - 1}`)));
  return ad;
}

test("a list of ten thousand alternatives works", () => {
  const text = Array.from({ length: 10_000 }, (_, n) => `(Machine == "node${n}")`).join(" || ");
  expect(valueOf(text, adOf('[Machine = "node9999"]'))).toBe("true");
  expect(referencesOf(fromField(toField(parseExpr(text)))).bare).toEqual(["machine"]);
});

test("what is just within the limits works", () => {
  expect(valueOf(Array(990).fill("1").join(" + "))).toBe("990");
  expect(valueOf(`${"ifThenElse(false, 0, ".repeat(390)}7${")".repeat(390)}`)).toBe("7");
  expect(
    valueOf(
      "A300",
      ladder("0", (previous) => `${previous} + 1`, 300),
    ),
  ).toBe("300");
});

test.each([
  ["deeper than 400", "(".repeat(50_000)],
  ["deeper than 400", "!".repeat(50_000)],
  ["deeper than 400", "a ?: ".repeat(5000)],
  ["1000 operators", `1${"+1".repeat(40_000)}`],
  ["1000 operators", `a${".b".repeat(40_000)}`],
  ["100000 parts", `a${"||a".repeat(60_000)}`],
  ["the limit is 1048576", `"${"x".repeat(1 << 20)}"`],
])("an oversized expression is refused: %s", (cause, text) => {
  expect(() => parseExpr(text)).toThrow(cause);
});

test("a cycle makes the whole evaluation an error, and leaves the next one unharmed", () => {
  const ad = adOf('[Ping = Pong; Pong = Ping + 1; L = {L}; E = eval("E")]');
  const values = ["isError(Ping)", "L.x", "E", "true || Ping"].map((text) => valueOf(text, ad));
  expect(values).toEqual(["error", "error", "error", "true"]);
});

test.each<[string, string, (previous: string) => string]>([
  ["references", "1", (previous) => `${previous} + ${previous}`],
  ["strings", '"x"', (previous) => `strcat(${previous}, ${previous})`],
  ["substitutions", '"xx"', (previous) => `replaceall("x", ${previous}, "xxxx")`],
  ["lists", "{[a = 1]}", (previous) => `evalInEachContext(${previous} ?: 0, {MY, MY})`],
  ["eval", "1", (previous) => `eval("${previous}") + eval("${previous}")`],
])("exponential growth of %s ends in an error", (_, first, rung) => {
  const ad = ladder(first, rung, 64);
  expect(valueOf("isError(A2)", ad)).toBe("false");
  expect(valueOf("A64", ad)).toBe("error");
});

test.each<[string, (previous: string) => string]>([
  ["names", (previous) => previous],
  ["calls", (previous) => `sum({int(${previous})})`],
  ["contexts", (previous) => `countMatches(${previous} + 0, {MY})`],
])("a long chain of %s is an error, not a stack overflow", (_, rung) => {
  expect(valueOf("A5000", ladder("1", rung, 5000))).toBe("error");
});
