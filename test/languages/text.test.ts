import fc from "fast-check";
import { expect, test } from "vitest";
import { decodeUserText, plainExpression } from "../../src/languages/text.ts";

const utf16 = (text: string) => Buffer.from(text, "utf16le");
const SAVINGS = [
  (text: string) => Buffer.from(text),
  (text: string) => Buffer.from(`\ufeff${text}`),
  (text: string) => Buffer.from(text.replaceAll("\n", "\r\n")),
  (text: string) => Buffer.from(text.replaceAll("\n", "\r")),
  (text: string) => utf16(`\ufeff${text.replaceAll("\n", "\r\n")}`),
  (text: string) => utf16(`\ufeff${text}`).swap16(),
];

test("a text reads the same however it was saved", () => {
  const texts = fc.string({ unit: fc.constantFrom("a", " ", "\n", "=", "ñ", "日", "🦅") });
  fc.assert(
    fc.property(texts, fc.constantFrom(...SAVINGS), (text, save) => {
      expect(decodeUserText(save(text), "f")).toBe(text);
    }),
    { seed: 1 },
  );
});

test("UTF-16 without a mark is refused, with the way to convert it", () => {
  for (const bytes of [utf16("A = año\n"), utf16("A = año\n").swap16()])
    expect(() => decodeUserText(bytes, "f")).toThrow(/NUL bytes.*without a byte order mark.*iconv/s);
});

test("Latin-1 passes in a comment, and elsewhere is refused with its line", () => {
  expect(decodeUserText(Buffer.from("# José\nA = 1", "latin1"), "f")).toContain("A = 1");
  expect(() => decodeUserText(Buffer.from("A = 1\nB = José", "latin1"), "f")).toThrow(/^f:2: .*UTF-8/);
});

test("a binary file is refused", () => {
  expect(() => decodeUserText(Buffer.from([0x7f, 0x45, 0, 0, 0, 0, 0, 0]), "f")).toThrow("not a text file");
});

test("an expression's typography is mended, except within straight quotes", () => {
  expect(plainExpression('A\u00a0== “x” && B == "it’s\u00a0so"')).toBe('A == "x" && B == "it’s\u00a0so"');
  expect(plainExpression('A == "half”')).toBe('A == "half"');
});
