import { expect, test } from "vitest";
import { configFromText } from "../../../src/languages/config/index.ts";
import { dump } from "../../../src/languages/config/listing.ts";

const config = configFromText(`RACK_A = 1\nRACK_B = 2\n${"X".repeat(60)} = 3`);
const list = (...patterns: string[]) => dump(config, patterns, "raw", false);

test("a listing takes patterns in PCRE's syntax, and ignores case", () => {
  expect(list("^rack_(?!b)[[:alpha:]]\\z").match(/^RACK_\w/gm)).toEqual(["RACK_A"]);
  expect(() => list("(")).toThrow('"(" is not a valid regular expression');
});

test("no pattern, and no number of them, keeps a daemon busy", () => {
  expect(list("^(x+x+)+y")).not.toContain("XXX");
  expect(() => list("^(x+x+)+\\1y")).toThrow("takes too long");
  expect(() => list(...Array(100).fill("^(x+x+)+y"))).toThrow("takes too long");
});
