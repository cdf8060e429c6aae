import { expect, test } from "vitest";
import {
  ClassAd,
  type Environment,
  evaluate,
  parseAds,
  parseExpr,
  printValue,
} from "../../../src/languages/classad/index.ts";

export const environment: Environment = { nowSeconds: () => 1_700_000_000, random: () => 0.75 };

export function adOf(text: string): ClassAd {
  return parseAds(text, "new")[0] ?? new ClassAd();
}

export function valueOf(text: string, my?: ClassAd, target?: ClassAd): string {
  return printValue(evaluate(parseExpr(text), my, target, environment));
}

/** Each line of `table` is `EXPRESSION → VALUE`, in the old syntax. */
export function testValues(promise: string, table: string, my?: ClassAd, target?: ClassAd): void {
  const rows = table
    .trim()
    .split("\n")
    .map((row) => row.trim());
  const expressions = rows.map((row) => row.slice(0, row.indexOf(" → ")));
  test(`${promise}`, () => {
    expect(expressions.map((text) => `${text} → ${valueOf(text, my, target)}`)).toEqual(rows);
  });
}
