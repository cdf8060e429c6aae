import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { evaluate, parseExpr, UserMap } from "../../../src/languages/classad/index.ts";
import { configFromText } from "../../../src/languages/config/index.ts";
import { classAdEnvironment } from "../../../src/os/config.ts";

const RULES = String.raw`# who belongs where
* ann optics,lasers
* /^visitor-(\w+)$/i guests.\1
* visitor-bo never
* "cy d" "two words"
Admins ann yes
`;

test("the first rule that fits counts", () => {
  const map = new UserMap(RULES, "groups");
  const outputs = ["ann", "Ann", "VISITOR-al", "visitor-bo", "cy d"].map((user) => map.lookUp("*", user));
  expect(outputs).toEqual(["optics,lasers", undefined, "guests.al", "guests.bo", "two words"]);
});

test("a faulty rule is reported with its line", () => {
  expect(() => new UserMap("* a b\n* /(/ c", "groups")).toThrow("groups:2: cannot read the rule");
});

test("userMap() reads the maps that the subsystem is configured with", () => {
  const folder = mkdtempSync(join(tmpdir(), "user-map-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "groups"), RULES);
  const config = configFromText(
    `SCHEDD_CLASSAD_USER_MAP_NAMES = Groups, Inline
    CLASSAD_USER_MAPFILE_Groups = ${folder}/groups
    CLASSAD_USER_MAPDATA_Inline = * bo acoustics`,
  );
  const valueFor = (subsystem: string, text: string) =>
    evaluate(parseExpr(text), undefined, undefined, classAdEnvironment(config, [subsystem]));

  expect(valueFor("SCHEDD", 'userMap("groups", "ann", "LASERS")')).toBe("lasers");
  expect(valueFor("SCHEDD", 'userMap("Groups", "ann", "art")')).toBe("optics");
  expect(valueFor("SCHEDD", 'userMap("Groups.admins", "ann")')).toBe("yes");
  expect(valueFor("SCHEDD", 'userMap("Inline", "bo")')).toBe("acoustics");
  expect(valueFor("TOOL", 'userMap("Inline", "bo")')).toBeUndefined();
});
