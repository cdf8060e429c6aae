import { expect, test } from "vitest";
import { commandReference } from "../../src/cli/reference.ts";
import { knobReference } from "../../src/languages/config/reference.ts";
import { catalog } from "../../src/main/catalog.ts";

// `npm run docs` rewrites these pages.

test("the command reference says what the commands' tables say", async () => {
  await expect(await commandReference(catalog)).toMatchFileSnapshot("../../docs/commands.md");
});

test("the knob reference says what the knob table says", async () => {
  await expect(knobReference()).toMatchFileSnapshot("../../docs/knobs.md");
});
