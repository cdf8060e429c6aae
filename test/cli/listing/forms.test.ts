import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { allOf } from "../../../src/cli/listing/expressions.ts";
import { LISTING_OPTIONS, scriptListingOf } from "../../../src/cli/listing/options.ts";
import { tableText } from "../../../src/cli/listing/table.ts";
import { parseArguments } from "../../../src/client/command.ts";
import { type ClassAd, parseAds, SYSTEM_ENVIRONMENT } from "../../../src/languages/classad/index.ts";
import { adsText } from "./offline.ts";

const ADS = parseAds(
  adsText([
    { ClusterId: 3, ProcId: 1, Tag: '"a b"', Rate: 1.5, Next: "ProcId + 1", Bins: "{1, 2}", Up: true, Age: 90061 },
    { ClusterId: 12, ProcId: 10, Tag: '"a longer one"', Rate: -7 },
  ]),
  "long",
);
const FIRST = ADS.slice(0, 1);

function listingOf(words: string[]) {
  const args = parseArguments({ summary: "", options: LISTING_OPTIONS, run: () => 0 }, words);
  return scriptListingOf(args, { environment: SYSTEM_ENVIRONMENT })!;
}

function printed(words: string[], ...pages: ClassAd[][]): string {
  const listing = listingOf(words);
  return pages.map((ads) => listing.page(ads)).join("") + listing.end();
}

describe("-autoformat", () => {
  test.each([
    ["-af", "a b 2 undefined\n"],
    ["-af:V", '"a b" 2 undefined\n'],
    ["-af:r", '"a b" ProcId + 1 undefined\n'],
    ["-af:j", "3.1 a b 2 undefined\n"],
    ["-af:t", "a b\t2\tundefined\n"],
    ["-af:,", "a b, 2, undefined\n"],
    ["-af:n", "a b\n 2\n undefined\n"],
    ["-af:jl", "ID = 3.1 Tag = a b Next = 2 Missing = undefined\n"],
    ["-autof:lrng", '\nTag = "a b"\nNext = ProcId + 1\nMissing = undefined\n'],
  ])("%s prints %j", (option, expected) => {
    expect(printed([option, "Tag", "Next", "Missing"], FIRST)).toBe(expected);
  });

  test("headings come once, over columns that fit the rows", () => {
    expect(printed(["-af:jh", "Tag", "Rate"], [], ADS, FIRST).split("\n")).toEqual([
      " ID      Tag          Rate",
      "   3.1   a b          1.5 ",
      "  12.10  a longer one -7  ",
      "   3.1   a b          1.5 ",
      "",
    ]);
    expect(printed(["-af:h", "Tag"])).toBe("Tag\n");
  });

  test("asks the pool only for what it reads, unless that cannot be known", () => {
    expect(listingOf(["-af:j", "Rate * MY.Next"]).projection).toEqual(["ClusterId", "ProcId", "next", "rate"]);
    expect(listingOf(["-af", 'eval("Tag")']).projection).toBeUndefined();
  });

  test.each([
    [["-af"], /at least one attribute/],
    [["-af:z", "Tag"], /no modifier "z"/],
    [["-af", "Rate +"], /parse error/],
    [["-format", "%d %d", "Rate"], /two conversions/],
    [["-long:yaml"], /no format "yaml"/],
  ])("%j is refused", (words, message) => {
    expect(() => listingOf(words)).toThrow(message);
  });
});

describe("-format", () => {
  test.each([
    ["%03d|", "ClusterId", "003|"],
    ["%d", "Rate", "1"],
    ["%ld", "9007199254740993", "9007199254740993"],
    ["%d", "Up", "1"],
    ["%#x", "255", "0xff"],
    ["%8.2f", "ClusterId", "    3.00"],
    ["%g%%", "Rate", "1.5%"],
    ["%-5s|", "Tag", "a b  |"],
    ["%.1s", "Tag", "a"],
    ["%s", "Next", "ProcId + 1"],
    ["%v", "Bins", "{ 1,2 }"],
    ["<%V>", "Missing", "<undefined>"],
    ["%T", "Age", "  1+01:01:01"],
    ["<%s>", "Missing", ""],
    ["<%d>", "Tag", ""],
    ["<%4d>", "Missing", "    "],
    ["plain\\t\\x41\\101\\n", "Missing", "plain\tAA\n"],
  ])("%j of %s is %j", (format, field, expected) => {
    expect(printed(["-format", format, field], FIRST)).toBe(expected);
  });
});

describe("whole ads", () => {
  test("-json is one list across pages, and nothing for no ads", () => {
    const words = ["-json", "-attributes", "ProcId,Next"];
    expect(JSON.parse(printed(words, [], FIRST, ADS.slice(1)))).toEqual([
      { ProcId: 1, Next: "/Expr(ProcId + 1)/" },
      { ProcId: 10 },
    ]);
    expect(printed(words, [])).toBe("");
  });

  test("-jsonl puts each ad on a line of its own", () => {
    const lines = printed(["-jsonl", "-attributes", "Bins Rate"], ADS).trimEnd().split("\n");
    expect(lines.map((line) => JSON.parse(line))).toEqual([{ Bins: [1, 2], Rate: 1.5 }, { Rate: -7 }]);
  });

  test("-long keeps only the attributes named, and yields to -xml", () => {
    expect(printed(["-l", "-attributes", "next"], FIRST)).toBe("Next = ProcId + 1\n\n");
    expect(printed(["-xml", "-long"])).toMatch(/<classads>\n<\/classads>\n$/);
  });
});

test("a constraint cannot escape the parentheses that join it to the others", () => {
  expect(() => allOf(["false) || (true", "ClusterId == 1"])).toThrow(/parse error in the constraint/);
});

describe("tables", () => {
  const columns = [
    { heading: "TEXT", yields: "text" as const, cell: (text: string) => text },
    { heading: "N", align: "right" as const, cell: (text: string) => String(text.length) },
  ];

  test("only free text is cut to fit the screen", () => {
    expect(tableText(columns, ["a", "abcdefghijkl"], 9)).toBe("TEXT   N\na       1\nabcdef 12\n");
  });

  test("no text adds a line or a control character", () => {
    const texts = fc.array(fc.string({ unit: fc.constantFrom("a", "\n", "\r", "\x1b", "\x9b", "\u202e", "ñ") }));
    fc.assert(
      fc.property(texts, (rows) => {
        const lines = tableText(columns, rows).split("\n");
        expect(lines).toHaveLength(rows.length + 2);
        expect(lines.join("")).not.toMatch(/\p{C}/u);
      }),
      { seed: 1 },
    );
  });
});
