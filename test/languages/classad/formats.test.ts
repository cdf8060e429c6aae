import { expect, test } from "vitest";
import { type AdFormat, adWriter, type ClassAd, parseAds } from "../../../src/languages/classad/index.ts";

const ads = parseAds('[s = "<é\\""; B = {2.0, [u = undefined]}; a = x is 9007199254740993] [T = true]', "new");

function write(format: AdFormat, written: ClassAd[]): string {
  const writer = adWriter(format);
  return writer.begin + written.map((ad) => writer.ad(ad)).join("") + writer.end;
}

const FORMS: Record<AdFormat, string> = {
  long: String.raw`a = x =?= 9007199254740993
B = { 2.0,[ u = undefined ] }
s = "<é\""

T = true

`,
  new: String.raw`{
[ a = x is 9007199254740993; B = { 2.000000000000000E+00,[ u = undefined ] }; s = "<\303\251\"" ]
,
[ T = true ]
}
`,
  json: String.raw`[
{
  "a": "\/Expr(x is 9007199254740993)\/",
  "B": [
    2.0,
    {
      "u": null
    }
  ],
  "s": "<é\""
}
,
{
  "T": true
}
]
`,
  xml: String.raw`<?xml version="1.0"?>
<!DOCTYPE classads SYSTEM "classads.dtd">
<classads>
<c>
    <a n="a"><e>x is 9007199254740993</e></a>
    <a n="B"><l><r>2.000000000000000E+00</r><c>
        <a n="u"><un/></a>
    </c></l></a>
    <a n="s"><s>&lt;\303\251"</s></a>
</c>

<c>
    <a n="T"><b v="t"/></a>
</c>

</classads>
`,
};
const FORMATS = Object.keys(FORMS) as AdFormat[];

test.each(FORMATS)("the %s form is written as HTCondor writes it", (format) => {
  expect(write(format, ads)).toBe(FORMS[format]);
});

test.each(FORMATS)("the %s form is recognised and read back", (format) => {
  expect(parseAds(FORMS[format], "auto").map((ad) => ad.toRecord())).toEqual(ads.map((ad) => ad.toRecord()));
  expect(parseAds(write(format, []), "auto")).toEqual([]);
});

test("the long form may have comments, banners, CRLF and no final newline", () => {
  const read = parseAds('# saved\r\n\r\n-- Schedd: ap\r\nA=1\r\n*** done\r\n  Dir = "C:\\x\\"', "long");
  expect(read.map((ad) => ad.toRecord())).toEqual([{ A: 1 }, { Dir: "C:\\x\\" }]);
});

test.each<[AdFormat, string]>([
  ["long", "A = 1\n\nB = (2\n"],
  ["long", "A = 1\n\njust words\n"],
  ["new", "[A = 1;\nB = 2\nC = 3]"],
  ["json", '[{"A": 1,\n"B": 2,\n"C" 3}]'],
  ["xml", '<c>\n<a n="A">\n<i>one</i></a></c>'],
])("a mistake in the %s form names its file and line", (format, text) => {
  expect(() => parseAds(text, format, "pool.ads")).toThrow(/^pool\.ads:3: expected/);
});

test("a JSON string is an expression only if its slash is escaped", () => {
  const [ad] = parseAds(String.raw`{"Text": "/Expr(1+1)/", "Sum": "\/Expr(1+1)\/"}`, "json");
  expect([ad?.evaluate("Text"), ad?.evaluate("Sum")]).toEqual(["/Expr(1+1)/", 2]);
});

test("endless nesting is refused", () => {
  expect(() => parseAds(`{"a":${"[".repeat(50_000)}`, "json")).toThrow("levels of nesting");
  expect(() => parseAds(`<c><a n="a">${"<l>".repeat(50_000)}`, "xml")).toThrow("levels of nesting");
});
