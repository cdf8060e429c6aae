import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { commandReference } from "../../src/cli/reference.ts";
import { knobReference } from "../../src/languages/config/reference.ts";
import { catalog } from "../../src/main/catalog.ts";
import { countsTable } from "./counts.ts";

// `npm run docs` rewrites these pages.

test("the command reference says what the commands' tables say", async () => {
  await expect(await commandReference(catalog)).toMatchFileSnapshot("../../docs/commands.md");
});

test("the knob reference says what the knob table says", async () => {
  await expect(knobReference()).toMatchFileSnapshot("../../docs/knobs.md");
});

test("the counts of submit commands and job events are those of the code", async () => {
  const page = readFileSync(new URL("../../docs/compatibility.md", import.meta.url), "utf8");
  const table = /^\| In HTCondor 25's manual \|.*\n(\|.*\n)+/m;
  expect(page).toMatch(table);
  await expect(page.replace(table, countsTable)).toMatchFileSnapshot("../../docs/compatibility.md");
});
