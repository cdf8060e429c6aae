import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { configFromText, readConfig } from "../../../src/languages/config/index.ts";
import { findKnob } from "../../../src/languages/config/knobs/lookup.ts";
import { allKnobs } from "../../../src/languages/config/knobs/table.ts";
import { knobReference } from "../../../src/languages/config/reference.ts";
import { configHost } from "../../../src/os/config.ts";

const SOURCE = join(import.meta.dirname, "../../../src");
const code = readdirSync(SOURCE, { recursive: true, encoding: "utf8" })
  .filter((file) => file.endsWith(".ts") && !/config\/(knobs|templates|check)\//.test(file))
  .map((file) => readFileSync(join(SOURCE, file), "utf8"))
  .join("\n");

test("every knob that the code reads by name is listed as acted on", () => {
  const { settings } = readConfig(configHost({ HOME: "/" }, "root"), { files: [] });
  const reads = code.matchAll(/[cC]onfig\.(?:get|string|integer|number|boolean|list|expr|isSet)\("(\w+)"/g);
  const knobs = Array.from(reads, ([, name]) => name).filter((name) => settings.find(name)?.source !== "detected");
  expect(knobs.filter((name) => findKnob(name)?.support !== "acted")).toEqual([]);
});

test("every knob that is listed as acted on is named in the code", () => {
  // The names of these are put together from parts, or are read through a default.
  const assembled =
    /<|^(ALLOW|DENY|SYSTEM_PERIODIC|MODIFY_REQUEST_EXPR|JOB_DEFAULT)_|_LOG$|_VANILLA$|^SYSTEM_\w+_JOB_ATTRS$|_CRON_(JOBLIST|CONFIG_VAL)$|^BENCHMARKS_JOBLIST$|^(CONDOR_HOST|GPU_DISCOVERY_EXTRA|GPU_MONITOR)$/;
  const acted = allKnobs().filter(({ name, support }) => support === "acted" && !assembled.test(name));
  expect(acted.map(({ name }) => name).filter((name) => !new RegExp(`["\`}]${name}["\`]`).test(code))).toEqual([]);
});

test("no knob is listed twice", () => {
  const names = allKnobs().map(({ name }) => name.toLowerCase());
  expect(names.filter((name, index) => names.indexOf(name) !== index)).toEqual([]);
});

test("every default is a value of its knob's type", () => {
  const config = configFromText("");
  const getters = { integer: "integer", number: "number", boolean: "boolean", expression: "expr" } as const;
  for (const { name, type } of allKnobs().filter((knob) => knob.default !== undefined)) {
    const getter = getters[type.replace(/^(slot|job) /, "") as keyof typeof getters] ?? "string";
    expect(config[getter](name)).toBeDefined();
  }
});

test("the reference page has every knob", () => {
  const page = knobReference();
  expect(allKnobs().filter(({ name }) => !page.includes(`\`${name}\``))).toEqual([]);
});
