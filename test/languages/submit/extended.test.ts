import { expect, test } from "vitest";
import { describeCapabilities } from "../../../src/client/capabilities.ts";
import { configFromText } from "../../../src/languages/config/index.ts";
import { submit } from "./fixture.ts";

const config = `SCHEDD.EXTENDED_SUBMIT_COMMANDS @=end
  LongJob = true
  Project = "string"
  Fruit = "a,b"
  Notes = "filename"
  Count = 0
  Offset = -1
  When = a + b
  Gone = 1
  Gone = undefined
  accounting_group_user = error
@end`;

test("a site's submit commands give attributes of the types that its examples have", () => {
  const commands =
    'longjob = 1\nproject = "x y"\nfruit = fig , plum pear\nnotes = n.txt\ncount = 2 * $(Process)\noffset = -3\nwhen = Count + 1';
  const { column, warnings } = submit(`${commands}\ngone = 1\nqueue 2`, { config });
  expect(
    ["LongJob", "Project", "Fruit", "Notes", "Count", "Offset", "When", "Gone"].map((name) => column(name)[1]),
  ).toEqual([true, "x y", "fig,plum,pear", "/home/ana/n.txt", 2, -3, 3, undefined]);
  expect(warnings).toMatchObject([{ code: "unused-line", at: { line: 9 } }]);
});

test.each([
  ["accounting_group_user = ann", "disabled this command"],
  ["count = -1", "negative"],
  ["longjob = maybe", "boolean"],
])("%s is refused", (line, problem) => {
  expect(() => submit(`${line}\nqueue`, { config })).toThrow(problem);
});

test("-capabilities lists the commands and the help", () => {
  const text = describeCapabilities(configFromText(`${config}\nEXTENDED_SUBMIT_HELPFILE = ${import.meta.filename}`));
  expect(text).toMatch(/^\tFruit +value is stringlist$/m);
  expect(text).toContain("-capabilities lists the commands and the help");
});
